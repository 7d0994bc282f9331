"""The files of one solver run."""

import errno
import fcntl
import itertools
import json
import os
import shlex
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from spdrf.base import hdf5
from spdrf.base.errors import DamagedError, SpdrfError
from spdrf.base.files import Json, checksum, read_csv, replacing, write_text
from spdrf.net.scoring import Scorer
from spdrf.net.solving import LOSSES, snapshots
from spdrf.stats.intervals import Calibration
from spdrf.stats.scores import Scores, Target
from spdrf.stats.selection import Selection
from spdrf.stats.splits import Fold

TEST_FILES = "test.h5", "test.prototxt"


@dataclass(frozen=True)
class PaceFolder:
    path: Path

    @property
    def sample_weights(self) -> Path:
        return self.path / "weights.h5"

    def model_file(self, whole: bool) -> Path:
        # Two names, so that nothing that expects a whole net loads some of one in silence.
        return self.path / ("model.caffemodel" if whole else "head.caffemodel")

    @property
    def model(self) -> Path:
        return self.model_file(whole=not self.model_file(False).exists())

    @property
    def finished(self) -> bool:
        return self.scores_file.exists()

    @property
    def scores_file(self) -> Path:
        return self.path / "scores.h5"

    def part(self, number: int) -> "PaceFolder":
        return PaceFolder(self.path / f"part-{number}")

    def write_sample_weights(
        self, fold: Fold, target: Target, selection: Selection, ranked_by: Scores | None
    ) -> None:
        """`selection` is of the training samples; the file has a row for every face."""
        training = fold.training
        columns = {"weight": selection.weight.astype(np.float32), "capped": selection.capped}
        if selection.repeats is not None:
            columns["repeats"] = selection.repeats
        with replacing(self.sample_weights) as scratch, hdf5.writing(scratch) as (file, _):
            for name, values in columns.items():
                spread = np.zeros(len(training), values.dtype)
                spread[training] = values
                file[name] = spread
            file["label"], file["given_label"] = target.of(fold.labels), fold.labels
            file["training"], file["test"] = training, fold.test
            if ranked_by:
                file["log_likelihood"] = np.where(training, ranked_by.log_likelihood, np.nan)
            file.attrs["lambda"], file.attrs["epsilon"] = selection.threshold, selection.epsilon
            file.attrs["log_epsilon"] = selection.log_epsilon

    def write_test_net(self, fold: Fold, scorer: Scorer, source: Path, models: list[Path]) -> None:
        """For Caffe's own tool. Its first line is the command."""
        tested, path = (self.path.absolute() / name for name in TEST_FILES)
        with replacing(tested) as scratch, hdf5.writing(scratch) as (file, _):
            file["weight"], file["label"] = fold.test.astype(np.uint8), fold.labels
        net, iterations = scorer.error_net(source, tested, int(fold.test.sum()))
        # Relative, since a comma in the run's path would part the list.
        weights = ",".join(os.path.relpath(model, self.path) for model in models)
        command = (
            f"cd {shlex.quote(str(path.parent))} && "
            f"caffe test -model {path.name} -weights {weights} -iterations {iterations}\n"
        )
        write_text(path, textwrap.indent(command, "# ") + str(net))

    def column(self, name: str) -> NDArray[Any]:
        """A dataset of weights.h5."""
        return self.columns(name)[0]

    def columns(self, *names: str) -> list[NDArray[Any]]:
        with reading(self.sample_weights) as file:
            return [file[name][:] for name in names]

    def finish(self, scores: Scores, row: Json) -> None:
        """Written last: this file is what marks the pace as finished."""
        with (
            replacing(self.scores_file) as scratch,
            hdf5.writing(scratch, libver="v110") as (file, _),
        ):
            for name, values in vars(scores).items():
                file.create_dataset(name, data=values, fletcher32=True, chunks=values.shape)
            # As bytes, which HDF5 keeps under its checksum.
            file.attrs["row"] = np.bytes_(json.dumps(row))
            if self.model.exists():
                file.attrs["model_crc"] = checksum(self.model)
        for snapshot in snapshots(self.path):
            snapshot.unlink()

    def remove_model(self) -> None:
        for path in (self.model, *(self.path / name for name in TEST_FILES)):
            path.unlink(missing_ok=True)

    def reopen(self) -> None:
        self.scores_file.unlink(missing_ok=True)

    def check(self) -> None:
        """Raise DamagedError if a finished pace's files do not hold what was written."""
        self.row(), self.scores(), self.columns("weight", "given_label", "training", "test")
        self.check_model()

    def check_model(self) -> None:
        with reading(self.scores_file) as file:
            stored = file.attrs.get("model_crc")
        if stored is not None and self.model.exists() and stored != checksum(self.model):
            raise DamagedError(self.model)

    def scores(self) -> Scores:
        with reading(self.scores_file) as file:
            stored = {name: values[:] for name, values in file.items()}
            # Before version 0.6 there were no distances.
            stored.setdefault("distance", np.full(len(stored["age"]), np.nan, np.float32))
            return Scores(*(stored[field.name] for field in fields(Scores)))

    def ages(self) -> NDArray[np.float32]:
        """Quicker than all its scores."""
        with reading(self.scores_file) as file:
            return np.asarray(file["age"])

    def row(self) -> Json:
        with reading(self.scores_file) as file:
            return dict(json.loads(file.attrs["row"]))

    def losses(self) -> list[tuple[int, float]]:
        """By step. There are none where an older version trained, or the file is unreadable."""
        try:
            return [(int(x["step"]), float(x["loss"])) for x in read_csv(self.path / LOSSES)]
        except (KeyError, ValueError):
            return []

    def solver_runs(self) -> list["PaceFolder"]:
        """Its parts, or else itself."""
        parts = itertools.takewhile(lambda x: x.path.exists(), map(self.part, itertools.count()))
        return list(parts) or [self]

    def label_range(self) -> tuple[float, float]:
        """Of the training labels."""
        labels, training = self.columns("given_label", "training")
        return float(labels[training].min()), float(labels[training].max())


def target_in(row: Json) -> Target:
    return Target(**row.get("target", {}))


def calibration_in(row: Json) -> Calibration | None:
    return Calibration(**row["calibration"]) if "calibration" in row else None


@contextmanager
def reading(path: Path) -> Iterator[h5py.File]:
    """Tells bad contents from a file that cannot be read just now, which is no damage.

    HDF5 is given an open file and not its name, so that it neither takes nor minds a lock.
    """
    if not path.exists():
        raise DamagedError(path)
    with path.open("rb") as raw:
        try:
            with h5py.File(raw) as file:
                yield file
        except (OSError, KeyError, RuntimeError, ValueError, OverflowError) as error:
            if getattr(error, "errno", None) not in (None, errno.EINVAL):  # That is a wild seek.
                raise
            try:
                fcntl.flock(raw, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SpdrfError(
                    f"another program has {path} open for writing; close it"
                ) from error
            raise DamagedError(path) from error
