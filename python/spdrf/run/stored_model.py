"""A trained model on disk: in a run, in a folder from `spdrf export --caffe`, or in the package."""

from dataclasses import dataclass, replace
from pathlib import Path

from spdrf.base.errors import SpdrfError
from spdrf.base.files import read_json
from spdrf.data.identities import Seen
from spdrf.net import backend, hub, nets, scoring_net
from spdrf.net.backend import Message, Net, Parameters
from spdrf.net.model_card import ModelCard
from spdrf.net.recipe import read_net
from spdrf.net.views import Preprocessing
from spdrf.rules import Method
from spdrf.run import migration
from spdrf.run.pace_folder import PaceFolder
from spdrf.run.run_folder import SCORING_NET, RunFolder

# With no method named, the first of these that the run has answers. Test errors have no say.
PREFERRED_METHODS = ("sp-crossfit", "drf-median", "drf")
# An exported folder.
CARD, NET, DEPLOY, CAFFEMODEL = "model.json", "net.prototxt", "deploy.prototxt", "model.caffemodel"
# A ready model's folder has its NET, its head, the hub's address of its trunk, and a page about it.
BUILT_IN, READY_MODELS = "builtin:", Path(__file__).resolve().parents[1] / "builtin"
HEAD, TRUNK, PAGE = "head.caffemodel", "trunk.txt", "README.md"


@dataclass(frozen=True)
class StoredModel:
    files: list[Path]  # The .caffemodel, then any that has its frozen layers.
    net: Message  # As its recipe has it, before the method's head is attached.
    scoring_net: Message
    card: ModelCard  # Without `seen`, which is long and seldom needed.
    origin: tuple[RunFolder, PaceFolder] | None = None
    trunk: str | None = None  # For a ready model, the hub's address of its frozen layers.

    @property
    def address(self) -> str:
        """At which it is found as starting weights."""
        return BUILT_IN + self.files[0].parent.name if self.trunk else str(self.files[0].absolute())

    def read_whole(self) -> tuple[Parameters, ModelCard]:
        own, *frozen = map(backend.read_caffemodel, self.files)
        parameters = (frozen[0].parameters if frozen else self._from_hub()) | own.parameters
        return parameters, replace(self.card, seen=self._seen_by(own.note))

    def load_into(self, net: Net) -> list[str]:
        """Returns the layers that it has."""
        backend.set_parameters(net, trunk := self._from_hub())
        # Its own file comes last, since a head may have trained a layer that the run froze.
        files = reversed(self.files)
        return [*trunk, *(name for file in files for name in backend.load_caffemodel(net, file))]

    def _from_hub(self) -> Parameters:
        return hub.download(self.trunk).parameters if self.trunk else {}

    def seen(self) -> Seen | None:
        return self._seen_by(backend.read_caffemodel(self.files[0]).note)

    def _seen_by(self, note: str | None) -> Seen | None:
        seen = ModelCard.from_json(note, self.files[0]).seen if note else None
        if not seen and self.origin:
            seen = migration.seen_by(self.origin[0], self.card.fold, self.origin[1])
        return seen


def open_model(path: Path, method: str | None = None, fold: int | None = None) -> StoredModel:
    """Without a method or a fold, it takes what the folder has."""
    if str(path).startswith(BUILT_IN):
        return _ready(str(path), method, fold)
    if (path / CARD).is_file() and not RunFolder(path).exists:
        return _exported(path, method, fold)
    run = migration.open_run(path)
    chosen, fold = _choose(run, path, method, fold)
    return _of_pace(run, chosen, fold, run.outcome(chosen, fold))


def model_at(caffemodel: Path) -> StoredModel | None:
    """If that file lies where its run or export put it."""
    folder = caffemodel.resolve().parent
    if caffemodel.resolve().name == CAFFEMODEL and (folder / CARD).is_file():
        return _exported(folder, None, None)
    pace = PaceFolder(folder)
    if not (
        folder.match("*/*/fold-*/pace-*") and pace.finished and pace.model == caffemodel.resolve()
    ):
        return None
    if not RunFolder(folder.parents[2]).exists:
        return None
    run, name, fold = (
        migration.open_run(folder.parents[2]),
        folder.parents[1].name,
        folder.parent.name,
    )
    pace = PaceFolder(run.path / name / fold / folder.name)
    return _of_pace(run, run.methods()[name], int(fold.removeprefix("fold-")), pace)


def _exported(path: Path, method: str | None, fold: int | None) -> StoredModel:
    card = ModelCard.from_json((path / CARD).read_bytes(), path / CARD)
    _refuse_another(card, path, method, fold)
    net = read_net(path / NET)
    if not nets.can_train(net):
        raise SpdrfError(f"{path / NET} is damaged; export the model again")
    if read_json(path / CARD)["format"] == 1:
        scoring = migration.scoring_net_of(card.method, net)
    elif not scoring_net.is_whole(scoring := read_net(path / SCORING_NET)):
        raise SpdrfError(f"{path / SCORING_NET} is damaged; export the model again")
    return StoredModel([path / CAFFEMODEL], net, scoring, card)


def _ready(name: str, method: str | None, fold: int | None) -> StoredModel:
    folders = {BUILT_IN + head.parent.name: head.parent for head in READY_MODELS.glob(f"*/{HEAD}")}
    if not (folder := folders.get(name)):
        raise SpdrfError(f"there is no {name}; the ready models are {', '.join(sorted(folders))}")
    card = ModelCard.from_json(backend.read_caffemodel(folder / HEAD).note or "", folder / HEAD)
    _refuse_another(card, name, method, fold)
    card.preprocessing.apply(net := read_net(folder / NET))
    return StoredModel(
        [folder / HEAD],
        net,
        migration.scoring_net_of(card.method, net),
        replace(card, seen=None, lacks_frozen_layers=False),
        trunk=(folder / TRUNK).read_text().strip(),
    )


def _refuse_another(card: ModelCard, source: object, method: str | None, fold: int | None) -> None:
    if method not in (None, card.method.name) or fold not in (None, card.fold):
        raise SpdrfError(f"{source} holds only method {card.method.name}, fold {card.fold}")


def _of_pace(run: RunFolder, method: Method, fold: int, pace: PaceFolder) -> StoredModel:
    if not pace.model.exists():
        place = pace.path.resolve()
        raise SpdrfError(
            f"the model in {place} is gone; to train it again, remove its fold's folder"
        )
    pace.check_model()
    files = [pace.model]
    if pace.model != pace.model_file(whole=True):
        files.append(run.constant_layers())
    net, row, scoring = run.net(), pace.row(), run.scoring_net(method.name)
    if scoring.precision == scoring.INT8 and row.get("precision") == "fp32":  # As on a GPU.
        scoring.ClearField("precision")
    card = run.card(method, fold, pace, row, Preprocessing.of(net))
    real = [file.resolve() if run.lease else file for file in files]
    return StoredModel(real, net, scoring, card, (run, pace))


def _choose(run: RunFolder, path: Path, name: str | None, fold: int | None) -> tuple[Method, int]:
    methods = run.methods()
    finished = {x: folds for x, method in methods.items() if (folds := run.finished_folds(method))}
    if not finished and (path / "audit.json").exists():
        raise SpdrfError(f"{path} is an audit, which keeps no model; use `spdrf train`")
    if not finished:
        raise SpdrfError(f"{path} has no finished model; its command goes on training")
    offered = [x for x in (*PREFERRED_METHODS, *finished) if x in finished]
    name = name or next((x for x in offered if fold is None or fold in finished[x]), offered[0])
    if name not in finished:
        raise SpdrfError(f"{path} has not finished method '{name}', only {', '.join(finished)}")
    if fold is not None and fold not in finished[name]:
        raise SpdrfError(f"{path} has not finished fold {fold} of method '{name}'")
    return methods[name], finished[name][0] if fold is None else fold
