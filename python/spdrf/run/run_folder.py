"""What a run keeps on disk, and where."""

import fcntl
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from spdrf.base.errors import SpdrfError
from spdrf.base.files import (
    Json,
    is_intact,
    locked,
    remove_scratch,
    write_text,
    write_with_checksum,
)
from spdrf.data.framing import Framing
from spdrf.net import backend, methods
from spdrf.net.backend import Message
from spdrf.net.pace_pb2 import Method, PaceParameter
from spdrf.net.recipe import define_method, parse_prototxt
from spdrf.net.solving import snapshots
from spdrf.run.pace_folder import PaceFolder

FORMAT = 2
CONSTANT_LAYERS = "frozen.caffemodel"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def net(self) -> Path:
        """The whole net, with the preprocessing that its models were trained with."""
        return self.path / "net.prototxt"

    def constant_layers(self) -> Path:
        """What each head.caffemodel lacks."""
        if not is_intact(self.path / CONSTANT_LAYERS):
            raise SpdrfError(
                f"{self.path / CONSTANT_LAYERS} is damaged or gone; the run's command restores it"
            )
        return self.path / CONSTANT_LAYERS

    def keep_constant_layers(self, write: Callable[[Path], None]) -> None:
        with self.writing_summaries():
            write_with_checksum(self.path / CONSTANT_LAYERS, write)

    def framing(self) -> Framing | None:
        """None in a run that does not record how its faces were cut."""
        recorded = (self.path / "framing.json").exists()
        return Framing(**self.read_json("framing.json")) if recorded else None

    def seeds(self) -> list[Path]:
        """The runs inside, if this is the folder of a command with several seeds."""
        return sorted(file.parent for file in self.path.glob("seed-*/settings.json"))

    def fold(self, method: str, fold: int) -> Path:
        return self.path / method / f"fold-{fold}"

    def pace(self, method: str, fold: int, pace: int) -> PaceFolder:
        return PaceFolder(self.fold(method, fold) / f"pace-{pace:02d}")

    def paces(self, method: Message, fold: int) -> list[PaceFolder]:
        return [self.pace(method.name, fold, number) for number in methods.pace_numbers(method)]

    def outcome(self, method: Message, fold: int) -> PaceFolder:
        """The pace that is the method's result, so far."""
        paces = [pace for pace in self.paces(method, fold) if pace.finished]
        if method.stop_on_validation:
            return min(paces, key=lambda pace: pace.row()["validation_mae"])
        return paces[-1]

    def methods(self) -> dict[str, Message]:
        """Those that the run has begun, the paper's first."""
        found = {}
        for name in {fold.parent.name for fold in self.path.glob("*/fold-*[0-9]")}:
            stored = self.path / name / "method.prototxt"
            if stored.exists():
                found[name] = parse_prototxt(stored, Method())
            elif name in methods.PAPERS:  # Format 1 has only these, and does not store them.
                pace = parse_prototxt(self.path / "recipe/pace.prototxt", PaceParameter())
                found[name] = define_method(name, pace)
        return dict(
            sorted(found.items(), key=lambda item: (item[0] not in methods.PAPERS, item[0]))
        )

    def finished_folds(self, method: Message) -> list[int]:
        folds = (int(path.name[5:]) for path in self.path.glob(f"{method.name}/fold-*[0-9]"))
        return sorted(fold for fold in folds if self.paces(method, fold)[-1].finished)

    def read_json(self, name: str) -> Json:
        try:
            return dict(json.loads((self.path / name).read_bytes()))
        except (OSError, ValueError) as error:
            raise SpdrfError(f"{self.path} is not a whole run: {name}: {error}") from error

    def write_json(self, name: str, contents: Json) -> None:
        write_text(self.path / name, json.dumps(contents, indent=2) + "\n")

    def settings(self) -> Json:
        if not (self.path / "settings.json").is_file():
            hint = "".join(f"; each seed has its own, such as {run}" for run in self.seeds()[:1])
            raise SpdrfError(f"{self.path} is not the folder of a run{hint}")
        settings = self.read_json("settings.json")
        if settings.get("format") not in range(1, FORMAT + 1):
            raise SpdrfError(f"{self.path} is not a run that this version of spdrf can read")
        return settings

    def conflict(self, settings: Json, wanted: Sequence[Message]) -> str | None:
        """Why a run with these settings and methods may not use this folder."""
        if not (self.path / "settings.json").exists():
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
    def claimed(self, settings: Json, wanted: Sequence[Message]) -> Iterator[None]:
        """Processes with the same settings may share a run, each with its own folds."""
        if self.path.is_file():
            raise SpdrfError(f"cannot use {self.path}: it is a file")
        with ExitStack() as held:
            with self.writing_summaries():
                if conflict := self.conflict(settings, wanted):
                    raise SpdrfError(
                        f"cannot use {self.path}: {conflict}. Choose another --out, or remove it"
                    )
                stored = self.settings() if (self.path / "settings.json").exists() else {}
                if stored and self.changes(settings, wanted):
                    with self._alone(self.path):
                        pass
                held.enter_context(locked(self.path / ".lock", fcntl.LOCK_SH))
                # Every process that joins or resumes the run then rounds as this one does.
                parts = stored.get("parts") or max(backend.thread_count(), 2)
                self.write_json("settings.json", {"format": FORMAT, "parts": parts} | settings)
                for method in wanted:
                    write_text(self.path / method.name / "method.prototxt", str(method))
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

    def changes(self, settings: Json, wanted: Sequence[Message]) -> dict[str, str]:
        """Each change, with the pattern of the method folders that it bears on."""
        stored, begun = self.settings(), self.methods()
        changes = {
            _change(name, stored.get(name), value): "*"
            for name, value in settings.items()
            if stored.get(name) != value
        }
        if changes:
            return changes
        return {f"another method {x.name}": x.name for x in wanted if begun.get(x.name, x) != x}


def _change(name: str, stored: object, wanted: object) -> str:
    digests = {
        "data": "other data",
        "weights": "other weights",
        "net": "another net, engine or precision",
        "solver": "another solver",
        "pace": "another pace.prototxt",
    }
    return digests.get(name, f"{name} {stored or 0}, not {wanted or 0}")
