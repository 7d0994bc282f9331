"""One run's data, recipe, weights and folds, loaded and checked."""

import hashlib
import os
import tempfile
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from spdrf.base.errors import SpdrfError
from spdrf.base.files import Json
from spdrf.base.progress import Progress
from spdrf.data import synthetic
from spdrf.data.faces import Face, is_faces_file, read_faces, write_faces
from spdrf.data.preparation import DEFAULT_SIDE, faces_of_size, framing_of, joined
from spdrf.net import backend, methods
from spdrf.net.backend import Hardware, Message
from spdrf.net.learner import Learner
from spdrf.net.pretrained import Pretrained, read_pretrained
from spdrf.net.recipe import load_recipe
from spdrf.run.paces import PaceLoop
from spdrf.run.run_folder import RunFolder
from spdrf.run.schedule import Schedule, plan
from spdrf.stats import splits
from spdrf.stats.selection import pace_shares


@dataclass(frozen=True)
class Options:
    """Those of `spdrf train` that decide the results. Another process can load a run from them."""

    data: str | None
    recipe: str
    methods: tuple[str, ...]
    weights: str | None = None
    test_data: str | None = None
    protocol: str = "none"
    folds: int | None = None
    seed: int = 0
    label_noise: float = 0.0
    validation: float | None = None
    hardware: Hardware = Hardware()  # noqa: RUF009  It is frozen.

    def __post_init__(self) -> None:
        if not self.methods:
            raise SpdrfError("name at least one method")
        if not 0 <= self.seed < 2**32:
            raise SpdrfError("the seed must be at least 0 and below 2^32")
        if not 0 <= self.label_noise <= 1:
            raise SpdrfError("label noise is a share, from 0 to 1")
        if not 0 <= (self.validation or 0) < 1:
            raise SpdrfError("validation is a share, at least 0 and below 1")


class Experiment:
    def __init__(self, options: Options) -> None:
        self.options = options
        backend.log_to(os.devnull)
        options.hardware.activate()
        self.recipe = load_recipe(options.recipe)
        self.validation_share = options.validation
        if options.validation is None and options.protocol != "none":
            self.validation_share = self.recipe.pace.validation_share
        self.methods = self._methods_with_their_pretraining()
        source = options.weights or self.recipe.default_weights
        pretrained = read_pretrained(source) if source else None
        if options.data and not is_faces_file(Path(options.data)):
            self._check_net_and_weights(pretrained)
        self._load_data()

        self.weights_name = pretrained.name if pretrained else None
        self.weights_set_input = bool(pretrained and pretrained.mean)
        self._weights_digest = pretrained and pretrained.digest()
        # Each learner keeps only the layers that it uses.
        self._learners = {
            l1: Learner(self.recipe, self.faces, pretrained, options.hardware, l1)
            for l1 in {False, *(method.head == method.L1 for method in self.methods.values())}
        }
        self.learner = self._learners[False]

    def _methods_with_their_pretraining(self) -> dict[str, Message]:
        found = {}
        for name in self.options.methods:
            method = self.recipe.method(name)
            if method.stop_on_validation and not self.validation_share:
                raise SpdrfError(f"method {name} stops on validation, so it needs --validation")
            found[methods.pretrainer(method)] = self.recipe.method(methods.pretrainer(method))
            found[name] = method
        return found

    def _check_net_and_weights(self, pretrained: Pretrained | None) -> None:
        """On one blank face, since cutting the real ones can take hours."""
        side = self.recipe.face_size or DEFAULT_SIDE
        with tempfile.TemporaryDirectory() as scratch:
            blank = Path(scratch, "faces.h5")
            write_faces(blank, side, [Face(np.zeros((side, side, 3), np.uint8), 0)])
            Learner(self.recipe, read_faces(blank), pretrained, self.options.hardware)

    def _load_data(self) -> None:
        options, side = self.options, self.recipe.face_size
        if options.data is None:
            faces = synthetic.synthetic_faces(side or DEFAULT_SIDE, options.seed)
        else:
            faces = faces_of_size(Path(options.data), side)
        if options.test_data:
            first_test = len(faces)
            test = faces_of_size(Path(options.test_data), faces.side, framing_of(faces))
            faces = joined(faces, test)
            self.held_out = [np.arange(first_test, len(faces))]
        else:
            self.held_out = splits.held_out_rows(
                options.protocol, options.folds, faces.subjects, faces.photos, options.seed
            )
        self.faces = faces
        self.people = splits.linked_groups(faces.subjects, faces.photos)
        self._copies = splits.linked_groups(faces.photos)

    def settings(self) -> Json:
        """What a rerun must match."""
        pace = deepcopy(self.recipe.pace)
        for field in ("method", "snapshot_seconds", "validation_share"):
            pace.ClearField(field)
        return {
            "data": self.faces.digest,
            "face_size": self.faces.side,
            "weights": self._weights_digest,
            "net": _digest(self.learner.net),
            "solver": _digest(self.recipe.solver),
            "pace": _digest(pace),
            "paces": len(pace_shares(pace.first_share, pace.share_step)),
            "protocol": self.options.protocol,
            "folds": len(self.held_out),
            "test_faces": len(self.held_out[0]) if self.options.test_data else None,
            "seed": self.options.seed,
            "label_noise": float(self.options.label_noise),
            "validation": self.validation_share or None,
        }

    def fold(self, number: int) -> splits.Fold:
        if not 0 <= number < len(self.held_out):
            last = len(self.held_out) - 1
            raise SpdrfError(f"there is no fold {number}: they are numbered 0 to {last}")
        fold = splits.make_fold(
            number,
            self.held_out[number],
            self.faces.labels,
            self.people,
            self._copies,
            self.options.seed,
            self.options.label_noise,
            self.validation_share or 0.0,
        )
        if self.validation_share and not fold.validation.any():
            raise SpdrfError("validation needs two people to train on; use --validation 0")
        return fold

    def learner_of(self, method: Message) -> Learner:
        return self._learners[method.head == method.L1]

    def schedule(self, run: RunFolder, method: str, fold: int) -> Schedule:
        return plan(self.recipe, run, self.methods[method], self.fold(fold))

    def carry_out(self, run: RunFolder, schedule: Schedule, progress: Progress) -> None:
        backend.log_to(run.path / "caffe.log")
        backend.set_parts(run.settings()["parts"])
        PaceLoop(
            self.learner_of(schedule.method), self.recipe.pace, run, schedule, progress
        ).finish()

    def portable_options(self) -> Options:
        """For a process with another working folder."""
        options = self.options
        paths = {"data": options.data, "test_data": options.test_data, "weights": options.weights}
        absolute: Json = {
            name: str(Path(path).absolute())
            for name, path in paths.items()
            if path and not path.startswith("hf:")
        }
        return replace(options, recipe=str(self.recipe.folder.absolute()), **absolute)


def _digest(message: Message) -> str:
    return hashlib.sha256(message.SerializeToString(deterministic=True)).hexdigest()
