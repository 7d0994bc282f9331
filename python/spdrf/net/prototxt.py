"""Reads prototxt files, and tells whether two say the same."""

import hashlib
import re
from copy import deepcopy
from pathlib import Path

from google.protobuf import text_format

from spdrf.base.errors import SpdrfError
from spdrf.net.backend import Message
from spdrf.net.pace_pb2 import Method as MethodParameter
from spdrf.net.pace_pb2 import PaceParameter

__all__ = ["MethodParameter", "PaceParameter"]

# A rule or a head is named without quotes, as Caffe's own choices are. The first three
# alternatives pass over strings and comments.
BARE_NAME = re.compile(
    r""" "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*' | \#.*
    | \b((?:selection|head)\s*:\s*)([\w-]+) """,
    re.VERBOSE,
)


def parse_prototxt(path: Path, message: Message) -> Message:
    if not path.is_file():
        raise SpdrfError(f"{path}: no such file")
    try:
        text = path.read_text(encoding="utf-8-sig")
        if isinstance(message, PaceParameter | MethodParameter):
            text = BARE_NAME.sub(lambda x: f'{x[1]}"{x[2]}"' if x[2] else x[0], text)
        return text_format.Parse(text, message)
    except UnicodeDecodeError as error:
        raise SpdrfError(f"{path} is not UTF-8 text; is it a .caffemodel?") from error
    except text_format.ParseError as error:
        raise SpdrfError(f"{path}:{error}") from error


def digest(message: Message) -> str:
    """The same whether or not defaults are spelt out."""
    plain = deepcopy(message)
    _clear_defaults(plain)
    return hashlib.sha256(plain.SerializeToString(deterministic=True)).hexdigest()


def _clear_defaults(message: Message) -> None:
    for field, value in message.ListFields():
        if field.message_type is None:
            if field.has_default_value and value == field.default_value:
                message.ClearField(field.name)
        elif hasattr(value, "ListFields"):
            _clear_defaults(value)
            if not value.ListFields():
                message.ClearField(field.name)
        else:
            for each in value:
                _clear_defaults(each)
