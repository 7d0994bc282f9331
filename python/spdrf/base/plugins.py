"""Finds the modules of a package, so that adding one needs no list to be edited."""

import importlib
import pkgutil
import sys
from typing import Any


def gather(package: str, attribute: str) -> dict[str, Any]:
    """That attribute of each module that has it, by the module's name."""
    names = (found.name for found in pkgutil.iter_modules(sys.modules[package].__path__))
    modules = {name: importlib.import_module(f"{package}.{name}") for name in names}
    return {name: getattr(x, attribute) for name, x in modules.items() if hasattr(x, attribute)}
