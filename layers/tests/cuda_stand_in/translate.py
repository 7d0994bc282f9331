"""Copies CUDA sources as plain C++, in which each launch is a call of stand_in::Launch.

translate.py SOURCE TARGET
"""

import re
import sys
from pathlib import Path

LAUNCH = re.compile(r"([\w#]+(?:<[^<>]*>)?)\s*(?://[^\n]*\s*)?<<<(.*?)>>>", re.DOTALL)
FOR_NVCC_ONLY = re.compile(r"#include .(thrust/|math_functions\.h).*")


def as_call(launch: re.Match[str]) -> str:
    kernel, shape = launch.groups()
    call = f'stand_in::Launch("{kernel}", [](auto&... values) {{ {kernel}(values...); }}, {shape})'
    return call + "\n" * (launch[0].count("\n") - shape.count("\n"))  # Lines keep their numbers.


def translated(text: str) -> str:
    # A launch's arguments pass through a template, in which NULL would become a number.
    return LAUNCH.sub(as_call, FOR_NVCC_ONLY.sub("", text)).replace(", NULL,", ", nullptr,")


if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(translated(source.read_text()))
