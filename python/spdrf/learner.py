"""A recipe's net on one data set: the weights, and the solver runs that change them."""

import tempfile
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import astuple
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from spdrf import backend, frozen, nets, scoring
from spdrf.backend import Hardware, Message, Net, proto
from spdrf.errors import SpdrfError, refuse_if_any
from spdrf.faces import Faces
from spdrf.files import replacing, write_text
from spdrf.pretrained import Pretrained, check_fit, check_label_scale, load_into
from spdrf.recipe import Recipe
from spdrf.selection import Scores

SECONDS_BETWEEN_CHECKS = 0.5
# Routing saturates long before this, and then a diverged net's loss stays finite.
LARGEST_SANE_FEATURE = 1e5
# The driver tests and saves by itself.
UNUSED_SOLVER_FIELDS = (
    "test_net",
    "test_net_param",
    "test_state",
    "test_iter",
    "test_interval",
    "snapshot",
)


class Learner:
    """Holds the whole net's weights; the solver's and the scoring nets share them."""

    def __init__(
        self, recipe: Recipe, faces: Faces, pretrained: Pretrained | None, hardware: Hardware
    ) -> None:
        self._recipe, self._faces, self._hardware = recipe, faces, hardware
        self.net = deepcopy(recipe.net)
        hardware.configure(self.net)
        if pretrained:
            pretrained.set_input(self.net)
        self._whole = nets.in_phase(nets.reading(self.net, faces.file), "TRAIN")
        self._model: Net = backend.make_net(nets.without_fillers(self._whole))
        scorer = backend.make_net(nets.for_scoring(nets.reading(self.net, faces.file)))
        untrained = [name for name in scorer.params if name not in self._model.params]
        refuse_if_any(untrained, "layers that have weights, but exist only in TEST")
        self.loaded = check_fit(pretrained, self._whole, self._model)
        if pretrained:
            check_label_scale(pretrained, self._whole, faces.labels)
        not_new = [*self.loaded, nets.layers_of(self._whole, nets.LOSS)[0].name]
        self.new = [name for name in self._model.params if name not in not_new]
        self._start = {name: pretrained.layers[name] for name in self.loaded} if pretrained else {}

        self.cut = frozen.find_cut(self.net, self._model)
        views = recipe.pace.cached_views
        self.cache_gb = self.cut.row_length * 4 * views * len(faces) / 1e9 if self.cut else 0
        self.caches = 0 < self.cache_gb <= recipe.pace.cache_limit_gb
        self._trained_part: Message = None

    def start(self, seed: int) -> None:
        """Take the pre-trained weights, and draw the others."""
        definition = deepcopy(self._whole)
        for layer, unfilled in zip(
            definition.layer, nets.without_fillers(definition).layer, strict=True
        ):
            if layer.name in self._start:
                layer.CopyFrom(unfilled)
        self._model = None
        self._model = backend.make_net(definition, seed)
        load_into(self._model, self._start)
        self._trained_part = None

    def load(self, path: Path) -> None:
        load_into(self._model, backend.read_caffemodel(path))
        self._trained_part = None

    def save(self, path: Path) -> None:
        with replacing(path) as scratch, backend.caffe_errors(f"writing {path}"):
            self._model.save(str(scratch))

    def warm_cache(self) -> tuple[Message, Path]:
        """The layers that run at each step, and the file that feeds them."""
        if not self._trained_part and self.cut and self.caches:
            views = self._recipe.pace.cached_views
            features = frozen.cached_features(
                self.net, self.cut, self._model, self._faces, views, self._hardware
            )
            self._trained_part = frozen.head_net(self.net, self.cut), features
        return self._trained_part or (self.net, self._faces.file)

    def train(
        self,
        weights_file: Path,
        epsilon: float,
        steps: int,
        rate_share: float,
        seed: int,
        on_steps: Callable[[int], None],
    ) -> None:
        """Run the solver, from prototxts that are left beside `weights_file`."""
        folder = weights_file.parent.absolute()
        net = nets.without_fillers(nets.reading(*self.warm_cache(), weights_file))
        for layer in nets.layers_of(net, nets.LOSS):
            layer.capped_likelihood_param.epsilon = epsilon
        settings = deepcopy(self._recipe.solver)
        for field in UNUSED_SOLVER_FIELDS:
            settings.ClearField(field)
        settings.MergeFrom(
            proto.SolverParameter(
                net=str(folder / "net.prototxt"),
                max_iter=steps,
                base_lr=settings.base_lr * rate_share,
                random_seed=seed,
                solver_mode="CPU" if self._hardware.gpu is None else "GPU",
            )
        )
        write_text(folder / "net.prototxt", str(net))
        write_text(folder / "solver.prototxt", str(settings))

        solver = backend.make_solver(folder / "solver.prototxt")
        solver.net.share_with(self._model)
        routing = solver.net.blobs[nets.layers_of(self._whole, nets.ROUTING)[0].top[0]]
        chunk = 1
        while solver.iter < steps:
            count, started = min(chunk, steps - solver.iter), time.perf_counter()
            with backend.caffe_errors("in the solver"):
                solver.step(count)
            if not routing.data.min() > -LARGEST_SANE_FEATURE:
                raise _diverged(f"by step {solver.iter} of {folder}")
            on_steps(count)
            if time.perf_counter() - started < SECONDS_BETWEEN_CHECKS / 2:
                chunk *= 2

    def score(self, labels: NDArray[np.float64]) -> Scores:
        with tempfile.TemporaryDirectory() as scratch:
            every_face = Path(scratch, "weights.h5")
            with h5py.File(every_face, "w") as file:
                file["weight"], file["label"] = np.ones(len(labels), np.float32), labels
            scorer = backend.make_net(
                nets.for_scoring(nets.reading(*self.warm_cache(), every_face))
            )
        scorer.share_with(self._model)
        scores = scoring.score(scorer, len(labels))
        if not np.isfinite(astuple(scores)).all():
            raise _diverged("in its last steps")
        return scores


def _diverged(when: str) -> SpdrfError:
    return SpdrfError(
        f"training diverged {when}; lower base_lr in solver.prototxt. Finished paces are kept"
    )
