"""What rules and heads have in common, and the search for them among a package's modules."""

import copy
import importlib
import pkgutil
import sys
from collections.abc import Mapping
from typing import Any, Self


def gather(package: str, attribute: str) -> dict[str, Any]:
    """That attribute of each module that has it, by the module's name."""
    names = (found.name for found in pkgutil.iter_modules(sys.modules[package].__path__))
    modules = {name: importlib.import_module(f"{package}.{name}") for name in names}
    return {name: getattr(x, attribute) for name, x in modules.items() if hasattr(x, attribute)}


class Plugin:
    settings: Mapping[str, float] = {}
    _made_with: tuple[tuple[object, ...], dict[str, object]]

    def __new__(cls, *arguments: object, **named: object) -> Self:
        plugin = super().__new__(cls)
        vars(plugin)["_made_with"] = arguments, named
        return plugin

    def with_settings(self, changes: Mapping[str, float]) -> Self:
        """A new one. Its __init__ runs again, since that may read the settings."""
        plugin, (arguments, named) = copy.copy(self), self._made_with
        settings = {name: _like(x, changes.get(name, x)) for name, x in self.settings.items()}
        vars(plugin)["settings"] = settings  # Even in a frozen dataclass.
        type(plugin).__init__(plugin, *arguments, **named)
        vars(plugin)["settings"] = settings
        return plugin


def _like(default: float, value: float) -> float:
    """A prototxt has only real numbers, where a rule may need a count."""
    return int(value) if isinstance(default, int) and value % 1 == 0 else value
