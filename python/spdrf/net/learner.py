"""A recipe's net on one data set: the weights, and the solver runs that change them."""

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path

import numpy as np

from spdrf.base.errors import refuse_if_any
from spdrf.base.files import replacing, write_text
from spdrf.data.faces import Faces
from spdrf.net import backend, frozen, nets, scoring, solving
from spdrf.net.backend import Hardware, Message, Net, proto
from spdrf.net.pretrained import Pretrained, check_fit, check_label_scale, load_into
from spdrf.net.recipe import Recipe
from spdrf.stats.scores import Scores, Target, Values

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
        self,
        recipe: Recipe,
        faces: Faces,
        pretrained: Pretrained | None,
        hardware: Hardware,
        l1_head: bool = False,
    ) -> None:
        self._recipe, self._faces, self._hardware = recipe, faces, hardware
        self.net = nets.with_l1_head(recipe.net) if l1_head else deepcopy(recipe.net)
        hardware.configure(self.net)
        if pretrained:
            pretrained.set_input(self.net)
        self._whole = nets.in_phase(nets.reading(self.net, faces.file), "TRAIN")
        self._model: Net = backend.make_net(nets.without_fillers(self._whole))
        scorer = backend.make_net(nets.for_scoring(nets.reading(self.net, faces.file)))
        untrained = [name for name in scorer.params if name not in self._model.params]
        refuse_if_any(untrained, "layers that have weights, but exist only in TEST")
        self.loaded = check_fit(pretrained, self._whole, self._model)
        if pretrained and not l1_head:
            check_label_scale(pretrained, self._whole, faces.labels)
        not_new = [*self.loaded, *(loss.name for loss in nets.layers_of(self._whole, nets.LOSS))]
        self.new = [name for name in self._model.params if name not in not_new]
        self._start = {name: pretrained.layers[name] for name in self.loaded} if pretrained else {}
        load_into(self._model, self._start)
        # The same in every model of a run.
        self.constant = [
            layer.name
            for layer in self._whole.layer
            if layer.name in self._start and nets.is_frozen(layer, len(self._start[layer.name]))
        ]

        self.cut = frozen.find_cut(self.net, self._model)
        self.view_gb = self.cut.row_length * 4 * len(faces) / 1e9 if self.cut else 0
        self.views = recipe.pace.cached_views if self.cut else 0
        if self.views * self.view_gb > recipe.pace.cache_limit_gb:
            self.views = int(recipe.pace.cache_limit_gb / self.view_gb)
            self.views *= self.views >= 2
        self._trained_part: Message = None

    def bytes_of(self, whole: bool) -> int:
        return sum(
            4 * blob.count for name in self._layers(whole) for blob in self._model.params[name]
        )

    def start(self, seed: int, target: Target) -> None:
        """Take the pre-trained weights, and draw the others."""
        start = dict(self._start)
        if target != Target():
            for forest in nets.layers_of(self._whole, nets.ROUTING):
                start.pop(forest.name, None)  # Its leaves are on another scale.
        definition = deepcopy(self._whole)
        for layer, unfilled in zip(
            definition.layer, nets.without_fillers(definition).layer, strict=True
        ):
            if layer.name in start:
                layer.CopyFrom(unfilled)
        self._model = None
        self._model = backend.make_net(definition, seed)
        load_into(self._model, start)
        self._forget_a_drawn_trunk()

    def load(self, path: Path) -> None:
        backend.load_caffemodel(self._model, path)
        self._forget_a_drawn_trunk()

    def save(self, path: Path, whole: bool) -> None:
        """Unless `whole`, without the constant layers."""
        with replacing(path) as scratch:
            backend.save_layers(self._model, self._layers(whole), scratch)

    def save_constant_layers(self, path: Path) -> None:
        backend.save_layers(self._model, self.constant, path)

    @property
    def trunk_is_constant(self) -> bool:
        trunk = self.cut.trunk if self.cut else []
        return all(x.name in self.constant for x in trunk if x.name in self._model.params)

    def warm_cache(self) -> tuple[Message, Path]:
        """The layers that run at each step, and the file that feeds them."""
        if not self._trained_part and self.cut and self.views:
            features = frozen.cached_features(
                self.net, self.cut, self._model, self._faces, self.views, self._hardware
            )
            self._trained_part = frozen.head_net(self.net, self.cut), features
        return self._trained_part or (self.net, self._faces.file)

    def solver_settings(self) -> Message:
        settings = deepcopy(self._recipe.solver)
        for field in (*UNUSED_SOLVER_FIELDS, "net"):
            settings.ClearField(field)
        settings.solver_mode = "CPU" if self._hardware.gpu is None else "GPU"
        return settings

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
        settings = self.solver_settings()
        settings.MergeFrom(
            proto.SolverParameter(
                net=str(folder / "net.prototxt"),
                max_iter=steps,
                base_lr=settings.base_lr * rate_share,
                random_seed=seed,
            )
        )
        write_text(folder / "net.prototxt", str(net))
        write_text(folder / "solver.prototxt", str(settings))

        solver = backend.make_solver(folder / "solver.prototxt")
        solver.net.share_with(self._model)
        watched = next((x.top[0] for x in nets.layers_of(self._whole, nets.ROUTING)), nets.AGE)
        solving.solve(solver, folder, watched, self._recipe.pace.snapshot_seconds, on_steps)

    def score(self, labels: Values, method: Message, target: Target) -> Scores:
        scores = scoring.score(
            *self.warm_cache(), labels, method, target, lambda net: net.share_with(self._model)
        )
        of_forest = [scores.variance, scores.log_likelihood] if method.head == method.FOREST else []
        if not np.isfinite([scores.age, *of_forest]).all():
            raise solving.diverged("in its last steps")
        return scores

    def _layers(self, whole: bool) -> list[str]:
        return [name for name in self._model.params if whole or name not in self.constant]

    def _forget_a_drawn_trunk(self) -> None:
        if not self.trunk_is_constant:
            self._trained_part = None
