"""From --set to the runs that it asks for."""

import hashlib
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from urllib.parse import quote

import numpy as np

from spdrf.base.errors import SpdrfError
from spdrf.net.recipe import Changes

MOST_COMBINATIONS = 1000
LONGEST_NAME = 200

# As on the command line, or each name's value or values.
Sweep = Sequence[str] | Mapping[str, object]


def combinations(sweep: Sweep) -> list[Changes]:
    pairs = (
        [(name, _as_texts(values)) for name, values in sweep.items()]
        if isinstance(sweep, Mapping)
        else [_parsed(text) for text in ([sweep] if isinstance(sweep, str) else sweep)]
    )
    for name, values in pairs:
        if not values or not all(values):
            raise SpdrfError(f"--set takes NAME.FIELD=VALUE[,VALUE...], but {name} lacks a value")
    if (count := math.prod(len(values) for _, values in pairs)) > MOST_COMBINATIONS:
        raise SpdrfError(f"--set gives {count} combinations; the limit is {MOST_COMBINATIONS}")
    choices = ([(name, x) for x in dict.fromkeys(values)] for name, values in pairs)
    return list(itertools.product(*choices))


def folder_name(changes: Changes) -> str:
    name = ",".join(f"{quote(name, '')}={quote(value, '[],+')}" for name, value in changes)
    if len(name) <= LONGEST_NAME:
        return name
    return f"{name[: LONGEST_NAME - 12]}={hashlib.sha256(name.encode()).hexdigest()[:10]}"


def _parsed(text: str) -> tuple[str, list[str]]:
    name, _, values = text.partition("=")
    outside_brackets = r",(?![^\[]*\])"
    return name.strip(), [value.strip() for value in re.split(outside_brackets, values)]


def _as_texts(values: object) -> list[str]:
    def text(value: object) -> str:
        if isinstance(value, list | tuple):
            return f"[{','.join(map(text, value))}]"
        return str(value).lower() if isinstance(value, bool) else str(value)

    several = isinstance(values, list | tuple | range | np.ndarray)
    return list(map(text, values if several else [values]))  # type: ignore[call-overload]
