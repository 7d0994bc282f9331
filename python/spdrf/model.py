"""A run's trained model, for use on other faces."""

import os
from pathlib import Path

from spdrf import backend, nets, scoring
from spdrf.backend import Hardware
from spdrf.errors import SpdrfError
from spdrf.preparation import faces_of_size
from spdrf.pretrained import load_into
from spdrf.recipe import read_net
from spdrf.run_folder import RunFolder
from spdrf.selection import Scores


class Model:
    """The whole net after the last pace of one method and fold."""

    def __init__(
        self, run: Path | str, method: str, fold: int = 0, hardware: Hardware | None = None
    ) -> None:
        folder = RunFolder(Path(run))
        last = folder.paces(method, fold)[-1]
        if not last.finished:
            raise SpdrfError(f"{run} has not finished fold {fold} of method '{method}'")
        backend.log_to(os.devnull)
        self.caffemodel = last.model
        self._face_size = folder.settings()["face_size"]
        self._hardware = hardware or Hardware()
        self._net = read_net(folder.net)
        self._hardware.configure(self._net)

    def score(self, data: Path | str) -> Scores:
        """Predict each face of a data set or faces.h5, in its order; `.mean` is the age."""
        faces = faces_of_size(Path(data), self._face_size)
        self._hardware.activate()
        scorer = backend.make_net(nets.for_scoring(nets.reading(self._net, faces.file)))
        load_into(scorer, backend.read_caffemodel(self.caffemodel))
        return scoring.score(scorer, len(faces))
