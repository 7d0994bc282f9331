"""A method as plain data: its block of methods.prototxt or pace.prototxt, and its stages."""

from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Literal

Kind = Literal["pretraining", "anew", "pace", "last pace", "round"]


@dataclass(frozen=True)
class Stage:
    """One step of a method, whatever the fold: a selection, some training, and scores.

    Attributes:
        kind: "pretraining" trains on every sample without asking the rule, and can only come
            first. "anew" trains as long, from the starting weights, on what the rule selects. A
            "pace" or "last pace" goes on from the latest model. A "round" trains one new model
            for each part of the people, without that part, and scores each sample by the model
            that never saw its person. It keeps no model.
        share: The share of the samples that the rule is asked for.
    """

    kind: Kind
    share: float = 1.0

    @property
    def continues(self) -> bool:
        """Whether it goes on from an earlier stage's model."""
        return self.kind in ("pace", "last pace")


@dataclass(frozen=True)
class Trial:
    """Multiples of the solver's settings."""

    rate_share: float = 1.0
    decay_share: float = 1.0
    step_share: float = 1.0

    def steps(self, usual: int) -> int:
        return max(round(usual * self.step_share), 1)


@dataclass(frozen=True)
class Method:
    """Every field of a `method` block, which pace.proto explains, and three that follow from them.

    Attributes:
        stages: Those that its rule gives.
        code: A digest of the Python files that it takes from its recipe's folder, if any.
        model: A digest of the nets and the target that its head makes, once a run has planned it.
    """

    name: str
    selection: str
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
    setting: dict[str, float]
    trial_rate_share: tuple[float, ...] = ()
    trial_decay_share: tuple[float, ...] = ()
    any_error_scale: bool = False
    trial_step_share: tuple[float, ...] = ()
    last_round_step_share: float = 0.0
    stages: tuple[Stage, ...] = ()
    code: str = ""
    model: str = field(default="", compare=False)

    @property
    def numbered(self) -> dict[int, Stage]:
        """The stages by their paces' numbers. Pace 0 is always a model, so a round is never 0."""
        return dict(enumerate(self.stages, self.stages[0].kind == "round"))

    @property
    def pretrainer(self) -> str:
        """The method whose folder has its pace 0: drf, if its own would be the same."""
        goes_on = self.stages[0].kind == "pretraining" and len(self.stages) > 1
        model = self.head, self.square_root, self.rate_share, self.balance
        return "drf" if goes_on and model == ("FOREST", False, 1, 0) else self.name

    @property
    def own_paces(self) -> list[int]:
        """The numbers of the paces in its own folder."""
        return [number for number in self.numbered if number or self.pretrainer == self.name]

    @property
    def modelled(self) -> list[int]:
        """The numbers of the stages that yield a model, which a round does not."""
        return [number for number, stage in self.numbered.items() if stage.kind != "round"]

    @property
    def own_models(self) -> list[int]:
        """Those of them that are in its own folder."""
        return [number for number in self.own_paces if number in self.modelled]

    @property
    def trials(self) -> list[Trial]:
        """Those among which its last round chooses."""
        columns = self.trial_rate_share, self.trial_decay_share, self.trial_step_share
        return [Trial(*shares) for shares in zip_longest(*columns, fillvalue=1.0)]

    @property
    def cross_fits(self) -> bool:
        """Whether it has a round."""
        return any(stage.kind == "round" for stage in self.stages)

    @property
    def selects(self) -> bool:
        """Whether it chooses samples by an earlier stage's scores."""
        return len(self.stages) > 1 and (self.capped or self.selection != "ALL_IN_PACES")
