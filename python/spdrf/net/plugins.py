"""Finds a method's rule and head: among ours, or as a file in its recipe's folder."""

import difflib
import functools
import importlib
from dataclasses import dataclass
from pathlib import Path

from spdrf import rules
from spdrf.base.errors import SpdrfError
from spdrf.base.plugins import gather
from spdrf.net import heads
from spdrf.net.heads import Head
from spdrf.rules import Method, Rule

LIKE_A_SLIP = 0.9


@dataclass(frozen=True)
class Plugins[Kind: (Rule, Head)]:
    """All the rules, or all the heads."""

    kind: type[Kind]
    package: str  # Ours. A recipe's folder has its last name.
    field: str  # By which a method names one.

    @property
    def folder(self) -> str:
        return self.package.rpartition(".")[2]

    @functools.cached_property
    def ours(self) -> dict[str, Kind]:
        found = gather(self.package, self.kind.__name__.upper())
        return {name.upper(): plugin for name, plugin in found.items()}

    def modules_in(self, recipe: Path) -> dict[str, str]:
        """By the names that methods give them."""
        found: dict[str, str] = {}
        for file in sorted((recipe / self.folder).glob("[!._]*.py")):
            if (name := file.stem.upper()) in found or name in self.ours:
                raise SpdrfError(f"{file}: the name {name} is taken; rename the file")
            found[name] = f"{self.folder}.{file.stem}"
        return found

    def of(self, method: Method, modules: dict[str, str]) -> Kind:
        """A new one, with the method's settings. The recipe's code must be importable."""
        name: str = getattr(method, self.field)
        attribute = self.kind.__name__.upper()
        if name in self.ours:
            found: object = self.ours[name]
        else:
            module = importlib.import_module(modules[name])
            found = getattr(module, attribute, None)
        if not isinstance(found, self.kind):
            raise SpdrfError(
                f"{module.__file__} must set {attribute} to an instance of "
                f"{self.package}.{self.kind.__name__}, as in {attribute} = Mine()"
            )
        asked = [name for name in vars(self.kind) if not name.startswith("_")] + ["settings"]
        own_names = (x for x in vars(type(found)) if x not in asked and not x.startswith("_"))
        for own in own_names:
            if near := difflib.get_close_matches(own, asked, 1, LIKE_A_SLIP):
                raise SpdrfError(f"{name} has '{own}', which nothing reads; is it '{near[0]}'?")
        return found.with_settings(method.setting)


RULES = Plugins(Rule, rules.__name__, "selection")  # type: ignore[type-abstract]
HEADS = Plugins(Head, heads.__name__, "head")  # type: ignore[type-abstract]
