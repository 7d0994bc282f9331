"""The faces that a report shows. A run keeps them, so that its report needs no data set."""

import numpy as np
from numpy.typing import NDArray

from spdrf.base.files import Json
from spdrf.data import images
from spdrf.data.faces import Faces
from spdrf.net import methods
from spdrf.run.pace_folder import PaceFolder
from spdrf.run.run_folder import RunFolder

WORST_A_PACE = 4
MOST_CAPPED = 24


def find_examples(run: RunFolder, faces: Faces) -> Json:
    """For each method that selects, from its first finished fold."""
    found = {}
    for name, method in run.methods().items():
        folds = run.finished_folds(method)
        if not folds or methods.pace_numbers(method) == range(1):
            continue
        paces = run.paces(method, folds[0])
        before = [run.pace(methods.pretrainer(method), folds[0], 0), *paces]
        worst = {}
        for pace, ranker in zip(paces, before, strict=False):
            if ranker.finished and ranker != pace:
                chosen = pace.column("weight") > 0
                worst[pace.row()["pace"]] = _worst(faces, pace, ranker, chosen, WORST_A_PACE)
        capped = paces[-1].column("capped")
        found[name] = {
            "fold": folds[0],
            "worst_selected": worst,
            "capped": _worst(faces, paces[-1], before[-2], capped, MOST_CAPPED),
            "capped_count": int(capped.sum()),
        }
    return found


def _worst(
    faces: Faces, pace: PaceFolder, ranker: PaceFolder, among: NDArray[np.bool_], count: int
) -> list[Json]:
    """With the prediction that the pace's selection was made by."""
    scores, labels, rows = ranker.scores(), pace.column("given_label"), np.flatnonzero(among)
    order = np.lexsort((-np.abs(scores.age - labels)[rows], scores.log_likelihood[rows]))
    rows = rows[order[:count]]
    return [
        {
            "path": faces.paths[row],
            "label": float(labels[row]),
            "true_label": float(faces.labels[row]),
            "prediction": float(scores.age[row]),
            "image": images.thumbnail(face),
        }
        for row, face in zip(rows, faces.images(rows), strict=True)
    ]
