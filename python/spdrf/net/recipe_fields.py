"""The fields of a recipe's three prototxts, under the names that --set gives them."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from google.protobuf import text_format

from spdrf.base.errors import SpdrfError
from spdrf.net.backend import Message


@dataclass(frozen=True)
class Field:
    name: str  # In full, as in forest.forest_param.trees.
    holders: list[Message]  # Several, where it is a field of each of a repeated message.
    descriptor: Any

    def get(self) -> str:
        own, message = self.descriptor, self.holders[0]
        value = getattr(message, own.name)

        def shown(each: Any) -> str:
            if own.enum_type:
                return str(own.enum_type.values_by_number[each].name)
            return (
                f"{each:g}"
                if isinstance(each, float)
                else str(each).lower()
                if isinstance(each, bool)
                else str(each)
            )

        if _is_repeated(message, own):
            return shown(value[0]) if len(value) == 1 else f"[{','.join(map(shown, value))}]"
        return shown(value) if own.has_default_value or message.HasField(own.name) else ""

    def set(self, value: str) -> None:
        own = self.descriptor
        if own.type == own.TYPE_STRING and not value.startswith(("[", '"', "'")):
            value = '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
        for message in self.holders:
            alone = type(message)()
            try:
                text_format.Parse(f"{own.name}: {value}", alone)
            except text_format.ParseError as error:
                choices = own.enum_type and ", ".join(own.enum_type.values_by_name)
                cause = (
                    f"it takes {choices}"
                    if choices
                    else re.sub(r"^[\d: ]*('.*?': )?", "", str(error))
                )
                raise SpdrfError(f"{self.name} cannot be '{value}': {cause}") from error
            if any(other is not own for other, _ in alone.ListFields()):
                raise SpdrfError(f"{self.name} cannot be '{value}', which is more than one value")
            message.ClearField(own.name)
            message.MergeFrom(alone)


@dataclass(frozen=True)
class RecipeFields:
    net: Message  # As written, with any Backbone layer.
    solver: Message
    pace: Message

    def _owners(self) -> dict[str, list[Message]]:
        owners: dict[str, list[Message]] = {}
        for each in (*self.net.layer, *self.pace.method):
            owners.setdefault(each.name, []).append(each)
        return {"net": [self.net]} | owners | {"solver": [self.solver], "pace": [self.pace]}

    def find(self, name: str) -> Field:
        """OWNER.FIELD. A layer's own `..._param` may be left out."""
        owners = self._owners()
        owner = max((x for x in owners if name.startswith(f"{x}.")), key=len, default=None)
        if not owner:
            hint = _hint(name.partition(".")[0], list(owners))
            raise SpdrfError(f"'{name}' starts with no layer or method, nor solver or pace{hint}")
        holders, steps = owners[owner], name.removeprefix(f"{owner}.").split(".")
        if field := _setting(name, holders, steps):
            return field
        places = [[], *([x] for x in _parameters_of(holders[0]))]
        for start in places:
            if field := _follow(owner, holders, [*start, *steps]):
                return field
        known = [
            x.removeprefix("".join(start) + ".")
            for start in places
            for x in _leaves(holders[0].DESCRIPTOR, start)
        ]
        raise SpdrfError(f"{owner} has no field '{'.'.join(steps)}'{_hint('.'.join(steps), known)}")

    def names(self) -> list[str]:
        """Of all fields that are spelt out, in full."""
        owners = self._owners()
        return [x for name, own in owners.items() for x in _spelt_out(name, own[0])]


def short(name: str) -> str:
    return re.sub(r"\.\w+_param\.", ".", name)


def _setting(name: str, holders: list[Message], steps: list[str]) -> Field | None:
    """A method's own setting goes by its name, as its fields do."""
    own = [x for holder in holders for x in getattr(holder, "setting", []) if [x.name] == steps]
    return Field(name, own, own[0].DESCRIPTOR.fields_by_name["value"]) if own else None


def _is_repeated(message: Message, field: Any) -> bool:
    return hasattr(getattr(message, field.name), "extend")


def _parameters_of(layer: Message) -> list[str]:
    """Those that it spells out, then its type's own, then its rates."""
    if "bottom" not in layer.DESCRIPTOR.fields_by_name:
        return []
    usual = {"ForestRouting": "forest", "CappedLikelihoodLoss": "cappedlikelihood"}
    own = usual.get(layer.type, layer.type.lower()) + "param"
    spelt = [x.name for x, _ in layer.ListFields() if x.name.endswith("_param")]
    typed = [x for x in layer.DESCRIPTOR.fields_by_name if x.replace("_", "") == own]
    return [*spelt, *typed, "param"]


def _follow(name: str, holders: list[Message], steps: list[str]) -> Field | None:
    field, rest = holders[0].DESCRIPTOR.fields_by_name.get(steps[0]), steps[1:]
    if not field or bool(field.message_type) != bool(rest):
        return None
    name = f"{name}.{field.name}"
    if not rest:
        return Field(name, holders, field)
    inner = [getattr(holder, field.name) for holder in holders]
    if not _is_repeated(holders[0], field):
        return _follow(name, inner, rest)
    if rest[0].isdecimal() and len(rest) > 1:
        place = int(rest[0])
        fits = all(place < len(each) for each in inner)
        return _follow(f"{name}.{place}", [x[place] for x in inner], rest[1:]) if fits else None
    if field.name == "param" and rest[0] in field.message_type.fields_by_name:
        _spell_out_rates(holders)
    each = [message for several in inner for message in several]
    return _follow(name, each, rest) if each else None


def _spell_out_rates(layers: list[Message]) -> None:
    """One `param` for the weights, and one for any bias."""
    for layer in layers:
        biased = {
            "Convolution": layer.convolution_param,
            "InnerProduct": layer.inner_product_param,
            "Scale": layer.scale_param,
        }.get(layer.type)
        while biased is not None and len(layer.param) < 1 + biased.bias_term:
            layer.param.add()


def _leaves(kind: Any, start: list[str]) -> list[str]:
    kind = kind.fields_by_name[start[0]].message_type if start else kind
    return [
        ".".join([*start, field.name, *inner])
        for field in kind.fields
        if start or not field.message_type
        for inner in ([[x.name] for x in field.message_type.fields] if field.message_type else [[]])
    ]


def _spelt_out(name: str, message: Message) -> Iterator[str]:
    for field, value in message.ListFields():
        if not field.message_type:
            yield f"{name}.{field.name}"
        elif not _is_repeated(message, field):
            yield from _spelt_out(f"{name}.{field.name}", value)
        elif field.name == "setting":
            yield from (f"{name}.{each.name}" for each in value)
        elif field.name not in ("layer", "method"):  # Those go by their own names.
            for place, each in enumerate(value):
                yield from _spelt_out(f"{name}.{field.name}.{place}", each)


def _hint(word: str, known: list[str]) -> str:
    return "".join(f"; did you mean '{x}'?" for x in difflib.get_close_matches(word, known, 1, 0.5))
