"""From a command's options to a Plan. It refuses what it can, and writes nothing in the run."""

import hashlib
import itertools
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from spdrf.base.errors import SpdrfError
from spdrf.data.faces import Face, is_faces_file, read_faces, write_faces
from spdrf.data.groups import groups_of
from spdrf.data.intake import DEFAULT_SIDE
from spdrf.data.loading import AsFaces, AsFeatures, Loader
from spdrf.data.samples import Samples
from spdrf.net import backend, nets
from spdrf.net.heads import Head, Target, forest
from spdrf.net.network import Network
from spdrf.net.pretrained import Pretrained
from spdrf.net.prototxt import digest
from spdrf.net.recipe import Recipe, load_recipe
from spdrf.net.scoring_net import scoring_net
from spdrf.net.views import Preprocessing
from spdrf.rules import Method
from spdrf.run import migration
from spdrf.run.data_split import DataSplit
from spdrf.run.inputs import Inputs
from spdrf.run.options import Options
from spdrf.run.plan import Plan, PlannedMethod
from spdrf.run.run_folder import RunFolder, refusal
from spdrf.run.unseen import seen_before

SOME_LABELS = np.arange(1.0, 71)  # To try a head's target on.


def resolve(options: Options, out: Path | None, inputs: Inputs) -> Plan:
    """Without `out`, the run's folder is the first under `runs` that is free or is this run's."""
    if out and (problem := _unusable(out)):
        raise refusal(out, problem)
    recipe = load_recipe(options.recipe, options.changes)
    with backend.running(options.hardware), recipe.code.importable():
        plan = _plan(options, recipe, inputs)
    if not out:
        out = _default_folder(plan)
    elif conflict := _conflict(out, plan):
        raise refusal(out, conflict)
    return replace(plan, folder=RunFolder(out))


def _plan(options: Options, recipe: Recipe, inputs: Inputs) -> Plan:
    methods = _with_their_pretraining(options.methods or recipe.default_methods, recipe)
    source = options.weights or recipe.default_weights
    start = inputs.weights(source, recipe.default_weights) if source else None
    data = inputs.split(options, _loader(options, recipe, start, inputs.has_data))
    tested = data.tested_in(range(data.fold_count))
    source = options.test_data or options.data or "the synthetic data"
    groups = groups_of(data.samples, options.reading.by, tested, source)
    share = _validation_share(options, recipe, data, methods)
    network, planned = _networks(options, recipe, data.samples, start, methods)
    folds = _folds(options, data, network)
    seen = seen_before(options, data, folds, methods, start)
    return Plan(
        options,
        recipe,
        data,
        groups,
        start,
        network,
        planned,
        share,
        folds,
        *seen,
        RunFolder(Path()),
    )


def _loader(options: Options, recipe: Recipe, start: Pretrained | None, has_data: bool) -> Loader:
    """Samples are loaded as those of the starting weights were, if those say."""
    if nets.reads_features(recipe.net):
        return AsFeatures(start.space if start else None)
    own = Preprocessing.of(recipe.net)
    if start and not (start.preprocessing or own.mean or own.scale):
        raise SpdrfError(
            f"{start.name} does not say how its input was scaled, and neither does the recipe; "
            "give the data layer its mean_value and scale, which are 0 and 1 for raw pixels"
        )
    if options.data and not (is_faces_file(Path(options.data)) or has_data):
        _check_on_a_blank_face(options, recipe, start)
    # A model of drawn faces has no framing to hand on.
    like = start.framing if start and start.framing and start.framing.eyes else None
    return AsFaces(recipe.face_size, like)


def _with_their_pretraining(names: Sequence[str], recipe: Recipe) -> list[Method]:
    needed = (each for name in names for each in (recipe.method(name).pretrainer, name))
    return list(map(recipe.method, dict.fromkeys(needed)))


def _check_on_a_blank_face(options: Options, recipe: Recipe, start: Pretrained | None) -> None:
    """The net and the weights, since cutting the real faces can take hours."""
    side = recipe.face_size or DEFAULT_SIDE
    with tempfile.TemporaryDirectory() as scratch:
        blank = Path(scratch, "faces.h5")
        write_faces(blank, side, [Face(np.zeros((side, side, 3), np.uint8), 0)])
        Network.of(recipe, forest.HEAD, read_faces(blank), start, options.hardware)


def _validation_share(
    options: Options, recipe: Recipe, data: DataSplit, methods: list[Method]
) -> float:
    given, share = data.sides.validation.any(), options.validation
    if given and share:
        raise SpdrfError("the data has validation rows of its own; leave out --validation")
    if share is None and data.protocol != "none" and not given:
        share = recipe.pace.validation_share
    for method in methods:
        if method.stop_on_validation and not (given or share):
            raise SpdrfError(f"method {method.name} stops on validation, so it needs --validation")
    return share or 0.0


def _networks(
    options: Options,
    recipe: Recipe,
    faces: Samples,
    start: Pretrained | None,
    methods: list[Method],
) -> tuple[Network, dict[str, PlannedMethod]]:
    own = Network.of(recipe, forest.HEAD, faces, start, options.hardware)
    networks, planned = {repr(("FOREST", {})): own}, {}
    for method in methods:
        head = recipe.head(method)
        if (key := repr((method.head, head.settings))) not in networks:
            networks[key] = Network.of(recipe, head, faces, start, options.hardware)
        planned[method.name] = _planned(method, head, networks[key])
    return own, planned


def _planned(method: Method, head: Head, network: Network) -> PlannedMethod:
    """It refuses a setting that the head would pass over."""
    scoring = scoring_net(network.net, network.features, head, method.median)
    if method.median and scoring == scoring_net(network.net, network.features, head, False):
        raise SpdrfError(f"method {method.name}: head {method.head} has no median; remove `median`")
    target = head.target(SOME_LABELS, method.square_root)
    if type(target) is not Target:
        raise SpdrfError(
            f"the target of head {method.head} must be a plain Target, which is stored"
        )
    if method.square_root and not target.root:
        raise SpdrfError(
            f"method {method.name}: the target of head {method.head} takes no root; remove "
            "`square_root`"
        )
    made = f"{digest(network.net)} {digest(scoring)} {target.origin:.6g} {target.unit:.6g}"
    model = hashlib.sha256(made.encode()).hexdigest()
    return PlannedMethod(replace(method, model=model), network, scoring)


def _folds(options: Options, data: DataSplit, network: Network) -> Sequence[int]:
    """All of them, unless each would train a whole net and none was asked for."""
    if options.fold is None:
        asked = options.protocol or options.folds or data.protocol == "given"
        return range(data.fold_count if asked or network.trains_only_a_head else 1)
    if not 0 <= options.fold < data.fold_count:
        raise SpdrfError(
            f"there is no fold {options.fold}: they are numbered 0 to {data.fold_count - 1}"
        )
    return [int(options.fold)]


def _default_folder(plan: Plan) -> Path:
    """runs/RECIPE, or runs/RECIPE-2 and so on if that holds anything but this run."""
    name = plan.recipe.folder.resolve().name
    for number in itertools.count(1):
        out = Path("runs", name if number == 1 else f"{name}-{number}")
        with suppress(SpdrfError):  # It may be no run at all.
            if not (_unusable(out) or _conflict(out, plan)):
                break
    return out


def _unusable(out: Path) -> str | None:
    """Why no run at all can use that folder."""
    folder = RunFolder(out)
    return migration.why_closed(folder) if folder.exists else folder.conflict({}, [])


def _conflict(out: Path, plan: Plan) -> str | None:
    stored = migration.open_run(out) if RunFolder(out).exists else RunFolder(out)
    return stored.conflict(plan.settings, plan.definitions)
