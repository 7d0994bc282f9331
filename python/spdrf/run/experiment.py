"""One run's data, recipe, starting weights and folds, loaded and checked."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import numpy as np

from spdrf.base.errors import SpdrfError
from spdrf.base.files import Json
from spdrf.base.progress import Progress
from spdrf.data.faces import Face, is_faces_file, read_faces, write_faces
from spdrf.data.groups import Groups, groups_of
from spdrf.data.identities import Identities, Seen, describe_known
from spdrf.data.preparation import DEFAULT_SIDE
from spdrf.net import backend, heads
from spdrf.net.learner import Learner
from spdrf.net.methods import Method
from spdrf.net.pretrained import Pretrained
from spdrf.net.recipe import digests, load_recipe
from spdrf.run import migration
from spdrf.run.inputs import Inputs
from spdrf.run.options import Options
from spdrf.run.paces import PaceLoop
from spdrf.run.run_folder import RunFolder
from spdrf.run.schedule import Schedule, plan
from spdrf.stats.selection import pace_shares
from spdrf.stats.splits import Fold


class Experiment:
    def __init__(self, options: Options, inputs: Inputs) -> None:
        self.options, self.inputs = options, inputs
        backend.log_to(os.devnull)
        options.hardware.activate()
        self.recipe = load_recipe(options.recipe, options.changes)
        if options.old_rules:
            self.recipe = migration.with_old_rules(self.recipe)
        self.methods = self._methods_with_their_pretraining()
        default = self.recipe.default_weights
        source = options.weights or default
        pretrained = inputs.weights(source, default) if source else None
        if options.data and not (is_faces_file(Path(options.data)) or inputs.has_data):
            self._check_net_and_weights(pretrained)
        self.start_card = pretrained.card if pretrained else None
        framing = self.start_card.framing if self.start_card else None
        # A model of drawn faces has no framing to hand on.
        like = framing if framing and framing.eyes and not options.old_rules else None
        self._split = inputs.split(options, self.recipe.face_size, like)
        self.faces, self.protocol = self._split.faces, self._split.protocol
        self.sides = self._split.sides
        self._settle_validation()

        self.weights_name = pretrained.name if pretrained else None
        self.weights_revision = pretrained.revision if pretrained else None
        self.weights_set_input = bool(pretrained and pretrained.preprocessing)
        self._weights_digest = pretrained and pretrained.digest
        # Each learner keeps only the layers that it uses.
        self._learners = {
            head: Learner(self.recipe, self.faces, pretrained, options.hardware, head)
            for head in {heads.DEFAULT, *(method.head for method in self.methods.values())}
        }
        self.learner = self._learners[heads.DEFAULT]

    def _methods_with_their_pretraining(self) -> dict[str, Method]:
        found = {}
        for name in self.options.methods or self.recipe.default_methods:
            method = self.recipe.method(name)
            found[method.pretrainer] = self.recipe.method(method.pretrainer)
            found[name] = method
        return found

    def _check_net_and_weights(self, pretrained: Pretrained | None) -> None:
        """On one blank face, since cutting the real ones can take hours."""
        side = self.recipe.face_size or DEFAULT_SIDE
        with tempfile.TemporaryDirectory() as scratch:
            blank = Path(scratch, "faces.h5")
            write_faces(blank, side, [Face(np.zeros((side, side, 3), np.uint8), 0)])
            Learner(self.recipe, read_faces(blank), pretrained, self.options.hardware)

    def _settle_validation(self) -> None:
        given = self.sides.validation.any()
        self.validation_share = self.options.validation
        if given and self.validation_share:
            raise SpdrfError("the data has validation rows of its own; leave out --validation")
        if self.validation_share is None and self.protocol != "none" and not given:
            self.validation_share = self.recipe.pace.validation_share
        self.validates = bool(given or self.validation_share)
        for method in self.methods.values():
            if method.stop_on_validation and not self.validates:
                raise SpdrfError(
                    f"method {method.name} stops on validation, so it needs --validation"
                )

    @cached_property
    def settings(self) -> Json:
        """What a rerun must match."""
        pace, options = self.recipe.pace, self.options
        return {
            "data": self.faces.digest,
            "splits": None if options.old_rules else self._split.digest(),
            "face_size": self.faces.side,
            "weights": self._weights_digest,
            **digests(self.learner.net, self.recipe.solver, pace),
            "paces": len(pace_shares(pace.first_share, pace.share_step)),
            "protocol": self.protocol,
            "folds": self.fold_count,
            "test_faces": len(self.sides.held_out[0]) if options.test_data else None,
            "seed": options.seed,
            "label_noise": float(options.label_noise),
            "validation": self.validation_share or None,
        }

    @property
    def facts(self) -> Json:
        """What a run records besides."""
        return {
            "weights_revision": self.weights_revision,
            "views": list(map(asdict, self.learner.views)),
            "labels_are_ages": self.faces.labels_are_ages,
            "old_rules": self.options.old_rules,
            "changes": dict(self.options.changes),
        }

    @cached_property
    def groups(self) -> Groups:
        options = self.options
        sources = [Path(source) for source in (options.data, options.test_data) if source]
        return groups_of(self.faces, sources, options.reading, options.by)

    def rest(self) -> None:
        """Free the nets' memory, since a command can have many runs."""
        for learner in self._learners.values():
            learner.rest()

    @property
    def fold_count(self) -> int:
        return len(self.sides.held_out)

    def default_folds(self) -> range:
        """All of them, unless each would train a whole net and none was asked for."""
        asked = self.options.protocol or self.options.folds or self.protocol == "given"
        return range(self.fold_count if asked or self.learner.trains_only_a_head else 1)

    def fold(self, number: int) -> Fold:
        if not 0 <= number < self.fold_count:
            raise SpdrfError(
                f"there is no fold {number}: they are numbered 0 to {self.fold_count - 1}"
            )
        share, options = self.validation_share or 0.0, self.options
        fold = self.sides.fold(number, self.faces.labels, options.seed, options.label_noise, share)
        if self.validates and not fold.validation.any():
            raise SpdrfError("validation needs two people to train on; use --validation 0")
        return fold

    @cached_property
    def _identities(self) -> Identities:
        return Identities(self.faces)

    def seen_in(self, fold: Fold) -> Seen:
        return self._identities.of(fold.training) | (
            self.start_card.seen if self.start_card else None
        )

    def refuse_weights_that_saw_the_test(self, folds: Sequence[int]) -> None:
        if not (self.start_card and self.start_card.seen):
            return
        tested = np.zeros(len(self.faces), bool)
        tested[np.concatenate([self.sides.held_out[number] for number in folds])] = True
        photos, people = (x & tested for x in self._identities.known_to(self.start_card.seen))
        if found := describe_known(self.faces, photos, people):
            raise SpdrfError(
                f"{self.weights_name} has trained on {found}, so the test would "
                "flatter it. Test on others, or use --protocol none. If other people merely have "
                "the same names, rename them in the label file"
            )

    def learner_of(self, method: Method) -> Learner:
        return self._learners[method.head]

    def schedule(self, run: RunFolder, method: str, fold: int) -> Schedule:
        return plan(self.recipe, run, self.methods[method], self.fold(fold))

    def carry_out(self, run: RunFolder, schedule: Schedule, progress: Progress) -> None:
        backend.log_to(run.path / "caffe.log")
        backend.set_shards(run.settings()["shards"])
        learner, seen = self.learner_of(schedule.method), self.seen_in(schedule.fold)
        PaceLoop(learner, self.recipe.pace, run, schedule, seen, progress).finish()
