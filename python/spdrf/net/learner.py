"""A recipe's net on one data set: its parameters, and the solver runs that change them."""

import math
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path

import numpy as np

from spdrf.base.errors import refuse_if_any
from spdrf.base.files import replacing, write_text
from spdrf.data.faces import Faces
from spdrf.net import backend, heads, nets, solving
from spdrf.net.backend import Hardware, Message, Net, proto
from spdrf.net.feature_store import FeatureStore
from spdrf.net.methods import Method
from spdrf.net.pretrained import Pretrained, check_fit
from spdrf.net.recipe import Recipe
from spdrf.net.scoring import Scorer, sample_file
from spdrf.net.trunk import find_trunk
from spdrf.net.views import Preprocessing, View, scoring_views
from spdrf.stats.scores import Scores, Target, Values
from spdrf.stats.splits import Mask

# The driver tests and saves by itself.
UNUSED_SOLVER_FIELDS = (
    "test_net",
    "test_net_param",
    "test_state",
    "test_iter",
    "test_interval",
    "snapshot",
)
MOST_FACES_STANDARDISED = 4096
# A feature that hardly varies in training must not be blown up when it does in a test.
LEAST_DEVIATION_SHARE = 0.01


class Learner:
    """Holds the whole net's parameters; the solver's and the scoring nets share them."""

    def __init__(
        self,
        recipe: Recipe,
        faces: Faces,
        pretrained: Pretrained | None,
        hardware: Hardware,
        head: str = heads.DEFAULT,
    ) -> None:
        self._recipe, self._faces, self.hardware = recipe, faces, hardware
        self._head = heads.named(head)
        self.net = self._head.attach(recipe.net)
        hardware.configure(self.net)
        if pretrained and pretrained.preprocessing:
            pretrained.preprocessing.apply(self.net)
        for layer in nets.layers_of(self.net, nets.FACE_DATA):
            # A mirror would change a label such as yaw.
            if not (faces.labels_are_ages or layer.face_param.HasField("mirror")):
                layer.face_param.mirror = False
        self.preprocessing = Preprocessing.of(self.net)
        self._whole = nets.in_phase(nets.reading(self.net, faces.file), "TRAIN")
        self._start: backend.Parameters = {}
        self._instance: Net = None
        tested = backend.make_net(nets.for_testing(nets.reading(self.net, faces.file)))
        untrained = [name for name in tested.params if name not in self._model.params]
        refuse_if_any(untrained, "layers that have weights, but exist only in TEST")
        self._sizes = {
            x: sum(4 * blob.count for blob in blobs) for x, blobs in self._model.params.items()
        }
        self._take(pretrained)
        self._plan_views()
        self._trainable: tuple[Message, Path] | None = None

    @property
    def _model(self) -> Net:
        if not self._instance:
            self._instance = backend.make_net(nets.without_fillers(self._whole))
            backend.set_parameters(self._instance, self._start)
        return self._instance

    def rest(self) -> None:
        """Forget any training, and free the net until it is next needed."""
        self._instance = None

    def _take(self, pretrained: Pretrained | None) -> None:
        self.loaded = check_fit(pretrained, self._whole, self._model)
        not_new = [*self.loaded, *(loss.name for loss in nets.layers_of(self._whole, nets.LOSS))]
        self.new = [name for name in self._model.params if name not in not_new]
        self._start = {x: pretrained.parameters[x] for x in self.loaded} if pretrained else {}
        self._start_target = pretrained.card.target if pretrained and pretrained.card else Target()
        # Refuses, before any work, a head that cannot suit these labels.
        self._start_on(self._start_target, self._faces.labels)
        backend.set_parameters(self._model, self._start)
        # The same in every model of a run.
        self.constant = [
            layer.name
            for layer in self._whole.layer
            if layer.name in self._start and nets.is_frozen(layer, len(self._start[layer.name]))
        ]

    def _plan_views(self) -> None:
        pace, faces = self._recipe.pace, len(self._faces)
        self.trunk = find_trunk(self.net, self._model)
        self.view_gb = self.trunk.row_length * 4 * faces / 1e9 if self.trunk else 0
        count = pace.cached_views if self.trunk else 0
        if 0 < pace.views_suit_faces < faces:
            count = min(max(round(count * pace.views_suit_faces / faces), 2), count)
        if count * self.view_gb > pace.cache_limit_gb:
            count = int(pace.cache_limit_gb / self.view_gb)
            count *= count >= 2
        self.cached_views: int = count
        mirror = nets.face_settings(self.net, "TRAIN").mirror
        self.views = scoring_views(pace.scoring_zoom, mirror, count or None)

    def views_of(self, method: Method) -> list[View]:
        return self.views if method.average_mirror else self.views[:1]

    def bytes_of(self, whole: bool) -> int:
        return sum(self._sizes[name] for name in self._layers(whole))

    def start(self, seed: int, target: Target, labels: Values, training: Mask) -> None:
        """Take the pre-trained parameters, draw the others, and measure the training faces."""
        start = self._start_on(target, labels[training])
        # A constant trunk is most of the net, and is not built and filled again.
        kept = self.trunk if self.trunk_is_constant else None
        definition = kept.left_out_of(self._whole) if kept else deepcopy(self._whole)
        for layer in nets.layers_of(definition, *nets.FILLED):
            if layer.name in start:
                nets.remove_filler(layer)
        if not kept:
            self.rest()
        drawn = backend.make_net(definition, seed)
        backend.set_parameters(drawn, start)
        if kept:
            backend.share(self._model, drawn)
        else:
            self._instance = drawn
        self._forget_a_drawn_trunk()
        for layer in nets.layers_of(self._whole, nets.STANDARDISE):
            if layer.name not in start:
                self._standardise(layer, training)

    def _start_on(self, target: Target, labels: Values) -> backend.Parameters:
        return self._head.carry_over(self._whole, self._start, self._start_target, target, labels)

    def _standardise(self, layer: Message, training: Mask) -> None:
        rows = np.flatnonzero(training)
        rows = rows[:: math.ceil(len(rows) / MOST_FACES_STANDARDISED)]
        weight = np.zeros(len(training))
        weight[rows] = 1
        constants = self._model.params[layer.name][0].data
        with sample_file(weight=weight) as chosen:
            net = nets.for_testing(nets.reading(*self.warm_cache(), chosen))
            net = nets.with_layers(net, nets.layers_behind(net, layer.top, []))
            del net.layer[[x.name for x in net.layer].index(layer.name) + 1 :]
            instance = backend.make_net(net)
        backend.share(instance, self._model)  # In which the layer still changes nothing.
        batches = math.ceil(len(rows) / instance.blobs[layer.top[0]].shape[0])
        values = backend.collect_outputs(instance, list(layer.top), batches)
        values = values.reshape(-1, constants.shape[1])[: len(rows)]
        deviation = values.std(0)
        deviation = np.maximum(deviation, LEAST_DEVIATION_SHARE * deviation.mean() or 1)
        self._model.params[layer.name][0].data[...] = values.mean(0), 1 / deviation

    def load(self, path: Path) -> None:
        backend.load_caffemodel(self._model, path)
        self._forget_a_drawn_trunk()

    def save(self, path: Path, whole: bool, note: str | None) -> None:
        """Unless `whole`, without the constant layers."""
        with replacing(path) as scratch:
            backend.save_layers(self._model, self._layers(whole), scratch)
            if note:
                backend.add_note(scratch, note)

    def save_constant_layers(self, path: Path) -> None:
        backend.save_layers(self._model, self.constant, path)

    @property
    def trunk_is_constant(self) -> bool:
        layers = self.trunk.layers if self.trunk else []
        return all(x.name in self.constant for x in layers if x.name in self._sizes)

    @property
    def trains_only_a_head(self) -> bool:
        """On features that every fold shares."""
        return bool(self.cached_views) and self.trunk_is_constant

    def feature_store(self) -> FeatureStore | None:
        if not (self.trunk and self.cached_views):
            return None
        return FeatureStore(self.net, self.trunk, self._model, self.views, self.cached_views)

    def warm_cache(self) -> tuple[Message, Path]:
        """The layers that run at each step, and the file that feeds them."""
        if not self._trainable and self.trunk and (store := self.feature_store()):
            self._trainable = self.trunk.rest_of(self.net), store.file_for(self._faces)
        return self._trainable or (self.net, self._faces.file)

    def solver_settings(self) -> Message:
        settings = deepcopy(self._recipe.solver)
        for field in (*UNUSED_SOLVER_FIELDS, "net"):
            settings.ClearField(field)
        settings.solver_mode = "CPU" if self.hardware.gpu is None else "GPU"
        return settings

    def train(
        self,
        sample_weights: Path,
        log_epsilon: float,
        steps: int,
        rate_share: float,
        seed: int,
        on_steps: Callable[[int], None],
    ) -> None:
        """Run the solver, from prototxts that are left beside `sample_weights`."""
        folder = sample_weights.parent.absolute()
        net = nets.without_fillers(nets.reading(*self.warm_cache(), sample_weights))
        for layer in nets.layers_of(net, nets.LOSS) if log_epsilon > -math.inf else []:
            layer.capped_likelihood_param.log_epsilon = log_epsilon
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
        backend.share(solver.net, self._model)
        features = nets.features_of(self._recipe.net)
        solving.solve(solver, folder, features, self._recipe.pace.snapshot_seconds, on_steps)

    def scorer(self, method: Method, target: Target) -> tuple[Scorer, Path]:
        """And the file that feeds it."""
        net, source = self.warm_cache()
        return Scorer(net, method, self.views_of(method), target, self._share), source

    def score(self, labels: Values, method: Method, target: Target) -> Scores:
        scorer, source = self.scorer(method, target)
        scores = scorer.score(source, labels)
        spread = [scores.variance, scores.log_likelihood] if self._head.has_distribution else []
        if not np.isfinite([scores.age, *spread]).all():
            raise solving.diverged("in its last steps")
        return scores

    def _share(self, net: Net) -> None:
        backend.share(net, self._model)

    def _layers(self, whole: bool) -> list[str]:
        return [name for name in self._sizes if whole or name not in self.constant]

    def _forget_a_drawn_trunk(self) -> None:
        if not self.trunk_is_constant:
            self._trainable = None
