"""Reads prototxt files, and tells whether two say the same."""

import hashlib
from copy import deepcopy
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from spdrf.base.errors import SpdrfError
from spdrf.net import heads
from spdrf.net.backend import Message
from spdrf.net.pace_pb2 import DESCRIPTOR


def _pace_messages() -> list[Any]:
    """Those of pace.proto, with a value of Method.Head for each file in heads/."""
    file = descriptor_pb2.FileDescriptorProto.FromString(DESCRIPTOR.serialized_pb)
    [choices] = (x for kind in file.message_type for x in kind.enum_type if x.name == "Head")
    for name in sorted(heads.names() - {choices.value[0].name}):
        choices.value.add(name=name, number=len(choices.value))
    kinds = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    return [
        message_factory.GetMessageClass(kinds.message_types_by_name[name])
        for name in ("PaceParameter", "Method")
    ]


PaceParameter, MethodParameter = _pace_messages()


def parse_prototxt(path: Path, message: Message) -> Message:
    if not path.is_file():
        raise SpdrfError(f"{path}: no such file")
    try:
        return text_format.Parse(path.read_text(encoding="utf-8-sig"), message)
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
