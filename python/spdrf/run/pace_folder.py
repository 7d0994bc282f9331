"""The files of one solver run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from spdrf.base import hdf5
from spdrf.base.errors import SpdrfError
from spdrf.base.files import Json, checksum, replacing
from spdrf.net.solving import snapshots
from spdrf.stats.intervals import Calibration
from spdrf.stats.scores import Scores, Target
from spdrf.stats.selection import Selection
from spdrf.stats.splits import Fold


@dataclass(frozen=True)
class PaceFolder:
    path: Path

    @property
    def weights(self) -> Path:
        return self.path / "weights.h5"

    def model_file(self, whole: bool) -> Path:
        # Two names, so that nothing that expects a whole net loads a part of one in silence.
        return self.path / ("model.caffemodel" if whole else "head.caffemodel")

    @property
    def model(self) -> Path:
        return self.model_file(whole=not self.model_file(False).exists())

    @property
    def finished(self) -> bool:
        return self._scores.exists()

    @property
    def _scores(self) -> Path:
        return self.path / "scores.h5"

    def part(self, number: int) -> "PaceFolder":
        return PaceFolder(self.path / f"part-{number}")

    def write_weights(
        self, fold: Fold, target: Target, selection: Selection, ranked_by: Scores | None
    ) -> None:
        """`selection` is of the training samples; the file has a row for every face."""
        training = fold.training
        columns = {"weight": selection.weight.astype(np.float32), "capped": selection.capped}
        if selection.repeats is not None:
            columns["repeats"] = selection.repeats
        with replacing(self.weights) as scratch, hdf5.writing(scratch) as (file, _):
            for name, values in columns.items():
                spread = np.zeros(len(training), values.dtype)
                spread[training] = values
                file[name] = spread
            file["label"], file["given_label"] = target.of(fold.labels), fold.labels
            file["training"], file["test"] = training, fold.test
            if ranked_by:
                file["log_likelihood"] = np.where(training, ranked_by.log_likelihood, np.nan)
            file.attrs.update({"lambda": selection.threshold, "epsilon": selection.epsilon})

    def column(self, name: str) -> NDArray[Any]:
        """A dataset of weights.h5."""
        with _reading(self.weights) as file:
            return np.asarray(file[name] if name in file else _of_format_1(file, name))

    def finish(self, scores: Scores, row: Json) -> None:
        """Written last: this file is what marks the pace as finished."""
        with replacing(self._scores) as scratch, hdf5.writing(scratch, libver="v110") as (file, _):
            for name, values in vars(scores).items():
                file.create_dataset(name, data=values, fletcher32=True, chunks=values.shape)
            # As bytes, which HDF5 keeps under its checksum.
            file.attrs["row"] = np.bytes_(json.dumps(row))
            if self.model.exists():
                file.attrs["model_crc"] = checksum(self.model)
        self.remove_snapshots()

    def remove_snapshots(self) -> None:
        for snapshot in snapshots(self.path):
            snapshot.unlink()

    def reopen(self) -> None:
        self._scores.unlink(missing_ok=True)

    def model_is_damaged(self) -> bool:
        with _reading(self._scores) as file:
            stored = file.attrs.get("model_crc")
        return stored is not None and self.model.exists() and stored != checksum(self.model)

    def scores(self) -> Scores:
        with _reading(self._scores) as file:
            # Format 1 has no `age`: its methods all predict the mean.
            return Scores(*(file.get(field.name, file["mean"])[:] for field in fields(Scores)))

    def row(self) -> Json:
        with _reading(self._scores) as file:
            return dict(json.loads(file.attrs["row"]))

    def target(self) -> Target:
        return Target(**self.row().get("target", {}))

    def calibration(self) -> Calibration | None:
        stored = self.row().get("calibration")
        return Calibration(**stored) if stored else None

    def signed(self) -> bool:
        """Whether any training label is negative."""
        return bool(self.column("given_label")[self.column("training")].min() < 0)


@contextmanager
def _reading(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path) as file:
            yield file
    except PermissionError:
        raise
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        raise SpdrfError(f"{path} is damaged; the run's command makes it again") from error


def _of_format_1(weights: h5py.File, name: str) -> NDArray[Any]:
    """The datasets that weights.h5 did not have yet all follow from those that it had."""
    training = weights["training"][:]
    density = np.exp(weights["log_likelihood"][:]) if "log_likelihood" in weights else np.inf
    capped = training & (density < weights.attrs["epsilon"])
    return np.asarray({"capped": capped, "test": ~training, "given_label": weights["label"]}[name])
