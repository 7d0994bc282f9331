"""A run's trained model, for use on other faces."""

import os
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from spdrf.base.errors import SpdrfError
from spdrf.data.faces import Face, Faces, write_faces
from spdrf.data.framing import Framing
from spdrf.data.images import Image
from spdrf.data.preparation import faces_of_size
from spdrf.net import backend, nets, scoring
from spdrf.net.backend import Hardware, Message, Net
from spdrf.net.recipe import read_net
from spdrf.run.run_folder import RunFolder
from spdrf.stats import intervals
from spdrf.stats.scores import Scores, Values

# With no method named, the first of these that the run has answers. Test errors have no say.
PREFERRED_METHODS = ("sp-crossfit", "drf-median", "drf")


class Model:
    """The net that is the result of one method on one fold. Both default to what the run has."""

    def __init__(
        self,
        run: Path | str,
        method: str | None = None,
        fold: int | None = None,
        hardware: Hardware | None = None,
    ) -> None:
        self._run = RunFolder(Path(run))
        self.face_size: int = self._run.settings()["face_size"]
        self.method, self.fold = _choose(self._run, method, fold)
        pace = self._run.outcome(self.method, self.fold)
        if not pace.model.exists():
            raise SpdrfError(f"{pace.model} is gone; to train it again, remove {pace.path.parent}")
        if pace.model_is_damaged():
            raise SpdrfError(f"{pace.model} is damaged; the run's command trains it again")
        backend.log_to(os.devnull)
        self.caffemodel = pace.model
        self._files = [pace.model]
        if pace.model != pace.model_file(whole=True):
            self._files.append(self._run.constant_layers())
        self.target, self.calibration, self.signed = (
            pace.target(),
            pace.calibration(),
            pace.signed(),
        )
        self._hardware = hardware or Hardware()
        self.net = nets.with_head(read_net(self._run.net), self.method)
        self._hardware.configure(self.net)
        self._holder: Net = None

    def __str__(self) -> str:
        warning = "" if self.calibration else " (its intervals are not calibrated)"
        if self.framing and not self.framing.eyes:
            warning += ". It was not trained on real faces, and takes each image whole"
        return f"method {self.method.name}, fold {self.fold} of {self._run.path}{warning}"

    @cached_property
    def framing(self) -> Framing | None:
        return self._run.framing()

    def score(self, data: Path | str) -> Scores:
        """Predict each face of a data set or faces.h5, in its order; `.age` is the prediction."""
        faces = self.faces(data)
        return self._score(faces.file, faces.labels)

    def faces(self, data: Path | str) -> Faces:
        """The faces of a data set or faces.h5, cut and resized as this model's were."""
        return faces_of_size(Path(data), self.face_size, self.framing)

    def score_faces(self, faces: Sequence[Image]) -> Scores:
        """Of faces that are cut already, `face_size` pixels square, in BGR."""
        with tempfile.TemporaryDirectory() as scratch:
            return self._score(self._stored(faces, scratch), np.zeros(len(faces)))

    def interval(self, scores: Scores) -> tuple[Values, Values]:
        """The low and high ends of each face's 90% interval."""
        return intervals.bounds(scores, self.calibration, self.signed)

    def density(self, face: Image, labels: Values) -> Values:
        """The forest's density for one face, at each of these labels."""
        with tempfile.TemporaryDirectory() as scratch:
            net = nets.with_batch_size(nets.reading(self.net, self._stored([face], scratch)), 1)
            return scoring.density(net, labels, self.method, self.target, self.fill)

    def export(self, path: Path | str) -> None:
        """Write the model as ONNX."""
        from spdrf.inference.onnx.exporting import write_onnx  # onnx is slow to import.

        write_onnx(self, Path(path))

    def fill(self, net: Net) -> None:
        """Give an instance of the net the weights. They are read once, and then shared."""
        if self._holder:
            net.share_with(self._holder)
            return
        loaded = [name for file in self._files for name in backend.load_caffemodel(net, file)]
        if missing := [name for name in net.params if name not in loaded]:
            raise SpdrfError(f"{self.caffemodel} has no weights for {', '.join(missing)}")
        self._holder = net

    def _stored(self, faces: Sequence[Image], folder: str) -> Path:
        write_faces(Path(folder, "faces.h5"), self.face_size, (Face(image, 0) for image in faces))
        return Path(folder, "faces.h5")

    def _score(self, file: Path, labels: Values) -> Scores:
        self._hardware.activate()
        net = nets.with_batch_size(self.net, len(labels))
        return scoring.score(net, file, labels, self.method, self.target, self.fill)


def _choose(run: RunFolder, name: str | None, fold: int | None) -> tuple[Message, int]:
    methods = run.methods()
    finished = {x: folds for x, method in methods.items() if (folds := run.finished_folds(method))}
    if not finished and (run.path / "audit.json").exists():
        raise SpdrfError(f"{run.path} is an audit, which keeps no model; use `spdrf train`")
    if not finished:
        raise SpdrfError(f"{run.path} has no finished model; its command goes on training")
    offered = [x for x in (*PREFERRED_METHODS, *finished) if x in finished]
    name = name or next((x for x in offered if fold is None or fold in finished[x]), offered[0])
    if name not in finished:
        raise SpdrfError(f"{run.path} has not finished method '{name}', only {', '.join(finished)}")
    if fold is not None and fold not in finished[name]:
        raise SpdrfError(f"{run.path} has not finished fold {fold} of method '{name}'")
    return methods[name], finished[name][0] if fold is None else fold
