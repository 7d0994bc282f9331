"""What a run keeps on disk, and where."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from spdrf.errors import SpdrfError
from spdrf.files import replacing, write_text
from spdrf.selection import Scores, Selection

FORMAT = 1
METHODS = ("drf", "sp", "sp-capped")

Json = dict[str, Any]


@dataclass(frozen=True)
class PaceFolder:
    path: Path

    @property
    def weights(self) -> Path:
        return self.path / "weights.h5"

    @property
    def model(self) -> Path:
        return self.path / "model.caffemodel"

    @property
    def finished(self) -> bool:
        return (self.path / "scores.h5").exists()

    def write_weights(
        self,
        training: NDArray[np.bool_],
        labels: NDArray[np.float64],
        selection: Selection,
        ranked_by: Scores | None,
    ) -> None:
        weight = np.zeros(len(training), np.float32)
        weight[training] = selection.selected
        with replacing(self.weights) as scratch, h5py.File(scratch, "w") as file:
            file["weight"], file["label"], file["training"] = weight, labels, training
            if ranked_by:
                file["log_likelihood"] = np.where(training, ranked_by.log_likelihood, np.nan)
            file.attrs.update({"lambda": selection.threshold, "epsilon": selection.epsilon})

    def finish(self, scores: Scores, row: Json) -> None:
        """Written last: this file is what marks the pace as finished."""
        with replacing(self.path / "scores.h5") as scratch, h5py.File(scratch, "w") as file:
            file.update(asdict(scores))
            file.attrs["row"] = json.dumps(row)

    def scores(self) -> Scores:
        with h5py.File(self.path / "scores.h5") as file:
            return Scores(*(file[field.name][:] for field in fields(Scores)))

    def row(self) -> Json:
        with h5py.File(self.path / "scores.h5") as file:
            return dict(json.loads(file.attrs["row"]))


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def net(self) -> Path:
        """The whole net, with the preprocessing that its models were trained with."""
        return self.path / "net.prototxt"

    def pace(self, method: str, fold: int, pace: int) -> PaceFolder:
        return PaceFolder(self.path / method / f"fold-{fold}" / f"pace-{pace:02d}")

    def paces(self, method: str, fold: int) -> list[PaceFolder]:
        """Pre-training is drf's only pace; the other methods go on from it."""
        numbers = [0] if method == "drf" else range(1, self.settings()["paces"] + 1)
        return [self.pace(method, fold, number) for number in numbers]

    def finished_folds(self, method: str) -> list[int]:
        folds = (int(folder.name[5:]) for folder in self.path.glob(f"{method}/fold-*[0-9]"))
        return sorted(fold for fold in folds if self.paces(method, fold)[-1].finished)

    def settings(self) -> Json:
        try:
            settings = dict(json.loads((self.path / "settings.json").read_bytes()))
        except (OSError, ValueError) as error:
            raise SpdrfError(f"{self.path} is not a run: {error}") from error
        if settings.get("format") != FORMAT:
            raise SpdrfError(f"{self.path} is not a run that this version of spdrf can read")
        return settings

    def conflict(self, settings: Json) -> str | None:
        """Why a run with these settings may not use this folder."""
        if not (self.path / "settings.json").exists():
            taken = self.path.is_file() or any(self.path.glob("[!.]*"))
            return "it holds something else" if taken else None
        stored = self.settings()
        changed = [name for name, value in settings.items() if stored.get(name) != value]
        # An attempt that finished no pace has nothing to lose.
        if changed and any(self.path.glob("*/fold-*/pace-*/scores.h5")):
            return f"its run has another {', '.join(changed)}"
        return None

    def claim(self, settings: Json) -> None:
        if conflict := self.conflict(settings):
            raise SpdrfError(
                f"cannot use {self.path}: {conflict}. Choose another --out, or remove it"
            )
        write_text(self.path / "settings.json", json.dumps({"format": FORMAT} | settings, indent=2))

    @contextmanager
    def locked(self) -> Iterator[None]:
        if self.path.is_file():
            raise SpdrfError(f"cannot use {self.path}: it is a file")
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / ".lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise SpdrfError(f"another process is writing to {self.path}") from error
            yield
