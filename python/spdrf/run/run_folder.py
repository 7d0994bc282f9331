"""What a run keeps on disk, and where."""

import fcntl
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from spdrf.base import files
from spdrf.base.code import Code
from spdrf.base.errors import DamagedError, SpdrfError
from spdrf.base.files import Json, is_intact, locked, remove_scratch, write_text
from spdrf.data.features import FeatureSpace
from spdrf.data.framing import Framing
from spdrf.net import backend, methods, nets, scoring_net
from spdrf.net.backend import Message
from spdrf.net.model_card import ModelCard
from spdrf.net.prototxt import MethodParameter, parse_prototxt
from spdrf.net.recipe import read_net
from spdrf.net.solving import snapshots
from spdrf.net.views import Preprocessing, View
from spdrf.rules import Method, Stage
from spdrf.run.pace_folder import PaceFolder, calibration_in, target_in

FORMAT = 4
CONSTANT_LAYERS = "frozen.caffemodel"
# In each method's folder.
BLOCK, STAGES, SCORING_NET, CODE = "method.prototxt", "stages.json", "scoring.prototxt", "code"


@dataclass(frozen=True)
class RunFolder:
    """A folder of today's format, or one that has no run yet. migration.py opens the others."""

    path: Path
    lease: object = field(default=None, compare=False)  # Keeps a temporary `path` in being.

    @property
    def net_file(self) -> Path:
        """The whole net, with the preprocessing that its models were trained with."""
        return self.path / "net.prototxt"

    def net(self) -> Message:
        net = read_net(self.net_file) if self.net_file.exists() else None
        if not (net and nets.can_train(net)):
            raise DamagedError(self.net_file)
        return net

    def constant_layers(self) -> Path:
        """What each head.caffemodel lacks."""
        if not is_intact(self.path / CONSTANT_LAYERS):
            raise DamagedError(self.path / CONSTANT_LAYERS)
        return self.path / CONSTANT_LAYERS

    def has_frozen_layers_of(self, settings: Json) -> bool:
        own = self.read_json("settings.json")
        return all(
            own.get(name) == settings[name] for name in ("weights", "frozen_layers", "frozen_card")
        )

    def scoring_net(self, method: str) -> Message:
        file = self.path / method / SCORING_NET
        with suppress(SpdrfError):
            if scoring_net.is_whole(net := read_net(file)):
                return net
        raise DamagedError(file)

    def framing(self) -> Framing | None:
        """None in a run that does not record how its faces were cut."""
        recorded = (self.path / "framing.json").exists()
        return Framing.of(self.read_json("framing.json")) if recorded else None

    def card(
        self,
        method: Method,
        fold: int,
        pace: PaceFolder,
        row: Json,
        preprocessing: Preprocessing,
    ) -> ModelCard:
        """Of the model of that pace, whose row may not be on disk yet."""
        settings = self.settings()
        views = tuple(View(**view) for view in settings["views"])
        return ModelCard(
            method,
            fold,
            settings["face_size"],
            self.framing(),
            preprocessing,
            views if method.average_mirror else views[:1],
            target_in(row),
            calibration_in(row),
            pace.label_range(),
            settings["labels_are_ages"],
            space=FeatureSpace.from_json(settings.get("features")),
            farthest_familiar=row.get("farthest_familiar"),
        )

    def inner_runs(self) -> list[Path]:
        """Those inside, if this is the folder of a sweep or of a command with several seeds."""
        places = ("seed-*", "*=*", "*=*/seed-*")
        found = [file.parent for x in places for file in self.path.glob(f"{x}/settings.json")]

        def by_number(path: Path) -> list[object]:
            pieces = re.split(r"(\d+(?:\.\d+)?(?:e-?\d+)?)", str(path))
            return [float(x) if place % 2 else x for place, x in enumerate(pieces)]

        return [] if self.exists else sorted(found, key=by_number)

    def fold(self, method: str, fold: int) -> Path:
        return self.path / method / f"fold-{fold}"

    def pace(self, method: str, fold: int, pace: int) -> PaceFolder:
        return PaceFolder(self.fold(method, fold) / f"pace-{pace:02d}")

    def folder_of(self, method: Method, fold: int, pace: int) -> PaceFolder:
        return self.pace(method.name if pace else method.pretrainer, fold, pace)

    def paces(self, method: Method, fold: int) -> list[PaceFolder]:
        """Its own."""
        return [self.pace(method.name, fold, number) for number in method.own_paces]

    def outcome(self, method: Method, fold: int) -> PaceFolder:
        """The pace that is the method's result, on a fold that it has finished."""
        paces = [self.pace(method.name, fold, number) for number in method.own_models]
        if method.stop_on_validation:
            return min(paces, key=lambda pace: pace.row()["validation_mae"])
        return paces[-1]

    def methods(self) -> dict[str, Method]:
        """Those that the run has begun, the paper's first."""
        names = {fold.parent.name for fold in self.path.glob("*/fold-*[0-9]")}
        ordered = sorted(names, key=lambda name: (name not in methods.PAPERS, name))
        return {name: self._method(name) for name in ordered}

    def block(self, name: str) -> Method:
        """That method, without its stages."""
        with suppress(SpdrfError):
            block = parse_prototxt(self.path / name / BLOCK, MethodParameter())
            if block.name == name and block.HasField("average_mirror"):  # Among the last fields.
                return methods.from_block(block)
        raise DamagedError(self.path / name / BLOCK)

    def _method(self, name: str) -> Method:
        method = self.block(name)
        with suppress(SpdrfError, KeyError, TypeError):
            stored = self.read_json(f"{name}/{STAGES}")
            if stages := tuple(Stage(**stage) for stage in stored["stages"]):
                return replace(method, stages=stages, code=stored["code"], model=stored["model"])
        raise DamagedError(self.path / name / STAGES)

    def write_method(self, method: Method) -> None:
        stages = {
            "stages": list(map(asdict, method.stages)),
            "code": method.code,
            "model": method.model,
        }
        self.write_json(f"{method.name}/{STAGES}", stages)
        write_text(
            self.path / method.name / BLOCK, str(MethodParameter(**methods.to_block(method)))
        )

    def write_method_files(self, method: str, scoring: Message, code: Code) -> None:
        write_text(self.path / method / SCORING_NET, str(scoring))
        copy = self.path / method / CODE
        code.write(copy)
        for file in list(copy.rglob("*.py")):  # Of an attempt that saved nothing.
            if file.relative_to(copy).as_posix() not in code.files:
                file.unlink()

    def finished_folds(self, method: Method) -> list[int]:
        folds = (int(path.name[5:]) for path in self.path.glob(f"{method.name}/fold-*[0-9]"))
        last = method.own_paces[-1]
        return sorted(fold for fold in folds if self.pace(method.name, fold, last).finished)

    def read_json(self, name: str) -> Json:
        return files.read_json(self.path / name)

    def write_json(self, name: str, contents: Json) -> None:
        files.write_json(self.path / name, contents)

    @property
    def exists(self) -> bool:
        return (self.path / "settings.json").is_file()

    def settings(self) -> Json:
        if not self.exists:
            hint = "".join(
                f"; each seed or setting has its own, such as {x}" for x in self.inner_runs()[:1]
            )
            raise SpdrfError(f"{self.path} is not the folder of a run{hint}")
        settings = self.read_json("settings.json")
        if not {"format", "face_size", "protocol"} <= set(settings):
            raise SpdrfError(
                f"{self.path} is not the folder of a run: its settings.json is not ours"
            )
        if settings["format"] not in range(1, FORMAT + 1):
            raise SpdrfError(f"{self.path} is not a run that this version of spdrf can read")
        return settings

    def conflict(self, settings: Json, wanted: Sequence[Method]) -> str | None:
        """Why a run with these settings and methods may not use this folder."""
        if not self.exists:
            taken = self.path.is_file() or any(self.path.glob("[!.]*"))
            return "it holds something else" if taken else None
        changed = self.changes(settings, wanted)
        # An attempt that saved nothing has nothing to lose.
        places = (
            pace for place in changed.values() for pace in self.path.glob(f"{place}/fold-*/**")
        )
        if any(PaceFolder(place).finished or snapshots(place) for place in places):
            return f"its run has {'; '.join(changed)}"
        return None

    @contextmanager
    def claimed(self, settings: Json, facts: Json, wanted: Sequence[Method]) -> Iterator[None]:
        """Processes with the same settings may share a run, each with its own folds.

        `facts` are recorded beside the settings, but a rerun need not match them.
        """
        with ExitStack() as held:
            with self.writing_summaries():
                if conflict := self.conflict(settings, wanted):
                    raise refusal(self.path, conflict)
                stored = self.settings() if self.exists else {}
                if stored and self.changes(settings, wanted):
                    with self._alone(self.path):
                        pass
                held.enter_context(locked(self.path / ".lock", fcntl.LOCK_SH))
                if stored and not self.has_frozen_layers_of(settings | facts):
                    (self.path / CONSTANT_LAYERS).unlink(missing_ok=True)
                # Every process that joins or resumes the run then rounds as this one does.
                shards = stored.get("shards") or max(backend.thread_count(), 2)
                self.write_json(
                    "settings.json", {"format": FORMAT, "shards": shards} | settings | facts
                )
                for method in wanted:
                    self.write_method(method)
            yield

    @contextmanager
    def joined(self, settings: Json, wanted: Sequence[Method]) -> Iterator[None]:
        """Hold a claim that was made before. A sweep has too many runs to hold them all."""
        with locked(self.path / ".lock", fcntl.LOCK_SH):
            if changed := self.changes(settings, wanted):
                raise SpdrfError(f"another command has given {self.path} {'; '.join(changed)}")
            yield

    @contextmanager
    def writing_summaries(self) -> Iterator[None]:
        with locked(self.path / ".summaries.lock"):
            yield

    @contextmanager
    def writing_fold(self, method: str, fold: int) -> Iterator[None]:
        with self._alone(self.fold(method, fold)):
            remove_scratch(self.fold(method, fold))
            yield

    @contextmanager
    def _alone(self, folder: Path) -> Iterator[None]:
        with ExitStack() as held:
            try:
                held.enter_context(locked(folder / ".lock", fcntl.LOCK_EX | fcntl.LOCK_NB))
            except BlockingIOError as error:
                raise SpdrfError(f"another process is writing to {folder}") from error
            yield

    def changes(self, settings: Json, wanted: Sequence[Method]) -> dict[str, str]:
        """Each change, with the pattern of the method folders that it bears on."""
        stored = self.settings()
        changes = {
            _change(name, stored, value): "*"
            for name, value in settings.items()
            # Before format 4, a run did not record its Python layers.
            if stored.get(name, value if name == "code" else None) != value
        }
        for method in [] if changes else wanted:
            if change := self._change_of(method):
                changes[change] = method.name
        return changes

    def _change_of(self, method: Method) -> str | None:
        copy = Code.whole(self.path / method.name / CODE)
        try:
            own = self._method(method.name)
        except DamagedError:  # It is written anew, so only the copy of its code can still tell.
            own = replace(method, code=copy.digest if copy.files else method.code)
        if own.code != method.code:
            return f"other code for method {method.name} (its own is in {copy.folder})"
        if own != method:
            return f"another method {method.name}"
        if own.model not in ("", method.model):
            return f"another head for method {method.name}"
        return None


def refusal(path: Path, conflict: str) -> SpdrfError:
    return SpdrfError(f"cannot use {path}: {conflict}. Choose another --out")


def _change(name: str, stored: Json, wanted: object) -> str:
    revision = stored.get("weights_revision")
    digests = {
        "data": "other data",
        "features": "other data",
        "splits": "other splits",
        "weights": "other weights" + (f" (hf:REPO@{revision})" if revision else ""),
        "net": "another net, engine or precision",
        "code": "other code for its Python layers",
        "seen_before": "other faces left out as seen by its starting weights",
        "solver": "another solver",
        "pace": "another pace.prototxt",
    }
    return digests.get(name, f"{name} {stored.get(name) or 0}, not {wanted or 0}")
