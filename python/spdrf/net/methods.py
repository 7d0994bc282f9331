"""A method: one `method` block of methods.prototxt or pace.prototxt, and the paces it implies."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, Literal

from spdrf.base.errors import SpdrfError
from spdrf.net import heads
from spdrf.net.backend import Message
from spdrf.net.heads.interface import Head
from spdrf.net.prototxt import MethodParameter
from spdrf.stats.selection import pace_shares

PAPERS = ("drf", "sp", "sp-capped")
MOST_PACES = 100
RUN_SUBFOLDERS = ("recipe", "figures")


class Rule(StrEnum):
    """How a method selects samples."""

    ALL = "ALL"
    UNCORRUPTED = "UNCORRUPTED"
    LIKELIHOOD = "LIKELIHOOD"
    ABSOLUTE_ERROR = "ABSOLUTE_ERROR"
    CROSSFIT = "CROSSFIT"
    ALL_IN_PACES = "ALL_IN_PACES"


@dataclass(frozen=True)
class Stage:
    """One pace of a method, whatever the fold and the recipe."""

    method: str  # Whose folder it is in.
    number: int  # 0 is pre-training.
    # "full" starts anew, for pre-training's steps. A "round" does so once for each part of the
    # people, and keeps no model. The other two go on from the stage before.
    kind: Literal["full", "round", "pace", "last pace"] = "full"
    share: float = 1.0
    after: "Stage | None" = None  # Whose scores it selects by.


@dataclass(frozen=True)
class Method:
    """pace.proto explains each field, and has its default."""

    name: str
    selection: Rule
    first_share: float
    share_step: float
    capped: bool
    restart: bool
    keep_selected: bool
    entropy_weight: float
    soft_share: float
    repeat_share: float
    stop_on_validation: bool
    crossfit_rounds: int
    crossfit_parts: int
    crossfit_step_share: float
    head: str
    rate_share: float
    square_root: bool
    median: bool
    average_mirror: bool
    balance: float

    @staticmethod
    def of(block: Message) -> "Method":
        values: dict[str, Any] = {}
        for field in block.DESCRIPTOR.fields:
            value, choices = getattr(block, field.name), field.enum_type
            values[field.name] = choices.values_by_number[value].name if choices else value
        values["selection"] = Rule(values["selection"])
        return Method(**values)

    def to_prototxt(self) -> str:
        return str(MethodParameter(**asdict(self)))

    @property
    def model_head(self) -> Head:
        return heads.named(self.head)

    @property
    def is_ranked(self) -> bool:
        return self.selection in (Rule.LIKELIHOOD, Rule.ABSOLUTE_ERROR)

    @property
    def is_paced(self) -> bool:
        return self.is_ranked or self.selection == Rule.ALL_IN_PACES

    @property
    def pretrainer(self) -> str:
        """Whose pace 0 the method goes on from: drf's, if its own would be the same."""
        drf = Method.of(MethodParameter())
        fields = "head", "square_root", "rate_share", "balance"
        like_drf = all(getattr(self, field) == getattr(drf, field) for field in fields)
        return "drf" if self.is_paced and like_drf else self.name

    @cached_property
    def stages(self) -> list[Stage]:
        """Its own, in order. A borrowed pre-training is only the first one's `after`."""
        if self.selection == Rule.CROSSFIT:
            rounds = range(1, self.crossfit_rounds + 1)
            chain = [Stage(self.name, number, "round") for number in rounds]
            chain.append(Stage(self.name, len(chain) + 1))
        else:
            chain = [Stage(self.pretrainer, 0)]
            shares = pace_shares(self.first_share, self.share_step) if self.is_paced else []
            for number, share in enumerate(shares, 1):
                stage = Stage(self.name, number, "last pace" if share == 1 else "pace", share)
                chain.append(replace(stage, kind="full") if self.restart and number == 1 else stage)
        for place in range(1, len(chain)):
            chain[place] = replace(chain[place], after=chain[place - 1])
        return [stage for stage in chain if stage.method == self.name]


def resolve(name: str, built_in: Sequence[Message], pace: Message, can_average: bool) -> Method:
    blocks = [*built_in, *pace.method]
    names = list(dict.fromkeys(block.name for block in blocks))
    if name not in names:
        raise SpdrfError(f"methods must be among {', '.join(names)}, not '{name}'")
    merged = MethodParameter(first_share=pace.first_share, share_step=pace.share_step)
    for block in blocks:
        if block.name == name:
            merged.MergeFrom(block)
    merged.average_mirror &= can_average
    return Method.of(merged)


def schedule_problem(first_share: float, share_step: float) -> str | None:
    if not (0 < first_share <= 1 and 0 < share_step <= 1):
        return "first_share and share_step must be above 0 and at most 1"
    if round((1 - first_share) / share_step, 3) > MOST_PACES - 1:
        return f"share_step gives more than {MOST_PACES} paces"
    return None


def problem(method: Method) -> str | None:
    """What is wrong with a method that a recipe defines or changes."""
    if method.name in PAPERS:
        return "the paper's methods stay as published; give yours another name"
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", method.name) or method.name in RUN_SUBFOLDERS:
        return "a name is up to 40 of a-z, 0-9, - and _, and not " + " or ".join(RUN_SUBFOLDERS)
    if not all(0 <= x <= 1 for x in (method.soft_share, method.repeat_share, method.balance)):
        return "soft_share, repeat_share and balance must be 0 to 1"
    if not (method.rate_share > 0 and 0 < method.crossfit_step_share <= 100):
        return "rate_share and crossfit_step_share must be above 0"
    if not (1 <= method.crossfit_rounds < MOST_PACES and 2 <= method.crossfit_parts <= 100):
        return f"crossfit_rounds must be 1 to {MOST_PACES - 1}, and crossfit_parts 2 to 100"
    by_entropy = method.entropy_weight or method.repeat_share
    of_ranks = by_entropy, method.soft_share, method.capped, method.keep_selected
    of_paces = method.restart, method.stop_on_validation
    if (any(of_ranks) and not method.is_ranked) or (any(of_paces) and not method.is_paced):
        return "its settings for paces need the selection LIKELIHOOD or ABSOLUTE_ERROR"
    by_likelihood = method.capped or method.selection == Rule.LIKELIHOOD
    if (by_entropy or by_likelihood) and not method.model_head.has_distribution:
        return f"head {method.head} has no likelihood or entropy to rank or cap by"
    if method.capped and method.square_root:
        return "the cap is a density of labels, so it cannot go with square_root"
    return schedule_problem(method.first_share, method.share_step)
