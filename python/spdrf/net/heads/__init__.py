"""What turns a net's features into a label. Each file here with a HEAD is one.

A method names it by the file's name in capitals, as in `head: L1`.
"""

import functools

from spdrf.base.plugins import gather
from spdrf.net.heads.interface import Head

DEFAULT = "FOREST"  # The one that recipes are written with.


@functools.cache
def _all() -> dict[str, Head]:
    return {name.upper(): head for name, head in gather(__name__, "HEAD").items()}


def names() -> set[str]:
    return set(_all())


def named(name: str) -> Head:
    return _all()[name]
