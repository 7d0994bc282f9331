"""The faces that a report shows. A run keeps them, so that its report needs no data set."""

import numpy as np
from numpy.typing import NDArray

from spdrf.base.files import Json
from spdrf.data import images
from spdrf.data.faces import Faces
from spdrf.data.samples import Samples
from spdrf.run.pace_folder import PaceFolder
from spdrf.run.run_folder import RunFolder

WORST_A_PACE = 4
MOST_CAPPED = 24


def find_examples(run: RunFolder, faces: Samples) -> Json:
    """For each method that selects, from its first finished fold."""
    found = {}
    for name, method in run.methods().items():
        folds = run.finished_folds(method)
        if not folds or not method.selects:
            continue
        folders = {number: run.folder_of(method, folds[0], number) for number in method.numbered}
        ranked = {
            number: (folder, folders[number - 1])
            for number, folder in folders.items()
            if number - 1 in folders and folders[number - 1].finished
        }
        if not ranked:
            continue
        last, its_ranker = ranked[max(ranked)]
        capped = last.column("capped")
        found[name] = {
            "fold": folds[0],
            "worst_selected": {
                number: _worst(faces, pace, ranker, pace.column("weight") > 0, WORST_A_PACE)
                for number, (pace, ranker) in ranked.items()
            },
            "capped": _worst(faces, last, its_ranker, capped, MOST_CAPPED),
            "capped_count": int(capped.sum()),
        }
    return found


def _worst(
    faces: Samples, pace: PaceFolder, ranker: PaceFolder, among: NDArray[np.bool_], count: int
) -> list[Json]:
    """With the prediction that the pace's selection was made by."""
    scores, labels, rows = ranker.scores(), pace.column("given_label"), np.flatnonzero(among)
    order = np.lexsort((-np.abs(scores.age - labels)[rows], scores.log_likelihood[rows]))
    rows = rows[order[:count]]
    return [
        {
            "path": faces.paths[int(row)],
            "label": float(labels[row]),
            "true_label": float(faces.labels[row]),
            "prediction": float(scores.age[row]),
            "image": image,
        }
        for row, image in zip(rows, thumbnails(faces, rows), strict=True)
    ]


def thumbnails(samples: Samples, rows: NDArray[np.int64]) -> list[str]:
    """Empty ones for features."""
    if isinstance(samples, Faces):
        return list(map(images.thumbnail, samples.images(rows)))
    return [""] * len(rows)
