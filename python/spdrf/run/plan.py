"""All that is settled before a run trains. A worker gets this, and nothing else."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property

from spdrf.base.errors import SpdrfError
from spdrf.base.files import Json
from spdrf.data.groups import Groups
from spdrf.data.identities import Identities, Seen
from spdrf.net.backend import Message
from spdrf.net.network import Network
from spdrf.net.pretrained import Pretrained
from spdrf.net.recipe import Recipe, digests
from spdrf.net.trainer import Trainer
from spdrf.rules import Method
from spdrf.run.data_split import DataSplit
from spdrf.run.options import Options
from spdrf.run.run_folder import RunFolder
from spdrf.run.schedule import Schedule, schedule_of
from spdrf.stats.selection import pace_shares
from spdrf.stats.splits import Fold


@dataclass(frozen=True)
class PlannedMethod:
    method: Method
    network: Network  # One object for all methods that have the same head.
    scoring_net: Message


@dataclass(frozen=True)
class Plan:
    options: Options
    recipe: Recipe
    data: DataSplit
    groups: Groups
    start: Pretrained | None
    network: Network  # With the recipe's own forest.
    methods: dict[str, PlannedMethod]  # Each after the one whose pre-training it borrows.
    validation_share: float
    folds: Sequence[int]
    folder: RunFolder

    @cached_property
    def settings(self) -> Json:
        """What a rerun must match."""
        options, recipe, data = self.options, self.recipe, self.data
        return {
            "data": data.faces.digest,
            "splits": data.digest(),
            "face_size": data.faces.side,
            "weights": self.start and self.start.digest,
            **digests(self.network.net, recipe.solver, recipe.pace),
            "code": recipe.net_code.digest or None,
            "paces": len(pace_shares(recipe.pace.first_share, recipe.pace.share_step)),
            "protocol": data.protocol,
            "folds": data.fold_count,
            "test_faces": len(data.sides.held_out[0]) if options.test_data else None,
            "seed": options.seed,
            "label_noise": float(options.label_noise),
            "validation": self.validation_share or None,
        }

    @property
    def facts(self) -> Json:
        """What a run records besides."""
        return {
            "weights_revision": self.start and self.start.revision,
            "frozen_layers": self.network.constant,
            "views": list(map(asdict, self.network.views)),
            "labels_are_ages": self.data.faces.labels_are_ages,
            "changes": dict(self.options.changes),
        }

    @property
    def definitions(self) -> list[Method]:
        return [planned.method for planned in self.methods.values()]

    @property
    def validates(self) -> bool:
        return bool(self.validation_share or self.data.sides.validation.any())

    def fold(self, number: int) -> Fold:
        labels, options = self.data.faces.labels, self.options
        fold = self.data.sides.fold(
            number, labels, options.seed, options.label_noise, self.validation_share
        )
        if self.validates and not fold.validation.any():
            raise SpdrfError("validation needs two people to train on; use --validation 0")
        return fold

    def schedule(self, method: str, fold: int) -> Schedule:
        whole = schedule_of(self.recipe, self.folder, self.methods[method].method, self.fold(fold))
        return replace(whole, paces=whole.paces[:-1]) if self.options.scores_only else whole

    def schedules(self) -> Iterator[Schedule]:
        """Made as they are needed, since each holds a few values for every face."""
        return (self.schedule(method, fold) for fold in self.folds for method in self.methods)

    def trainer(self, network: Network) -> Trainer:
        return Trainer(self.recipe, network, self.data.faces, self.start)

    def stored_once(self, network: Network) -> list[str]:
        """The layers that its models leave to the run's one file. A head may unfreeze some."""
        return [name for name in network.constant if name in self.network.constant]

    @cached_property
    def identities(self) -> Identities:
        return Identities(self.data.faces)

    @property
    def seen_before(self) -> Seen | None:
        """What the starting weights trained on, where they say."""
        return self.start.card.seen if self.start and self.start.card else None
