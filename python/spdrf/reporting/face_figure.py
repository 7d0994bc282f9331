"""Like the paper's Figure 2: each pace's worst faces, beside the error that the pace reached."""

import base64

from matplotlib.figure import Figure

from spdrf.data import images
from spdrf.reporting import charts, figures
from spdrf.reporting.reported_run import ReportedRun

MOST_PACES, FACES_A_PACE = 5, 3
HEIGHT, FACE, GAP, CAPTION, TOP = 4.5, 0.5, 0.045, 0.14, 0.2  # In inches.


def paces_with_faces(run: ReportedRun, method: str) -> Figure | None:
    shown = (run.definitions.examples or {}).get(method) if run.definitions else None
    if (
        not (shown and method in run.results.outcomes)
        or run.results.is_of_features
        or run.results.methods[method].method.cross_fits
    ):
        return None
    paces = list(shown["worst_selected"].items())
    count = min(len(paces), MOST_PACES)
    picked = [paces[round(i * (len(paces) - 1) / max(count - 1, 1))] for i in range(count)]
    columns = [(f"Pace {number}", faces) for number, faces in picked]
    columns += [("Capped", shown["capped"])] * bool(shown["capped"])
    width = charts.COLUMN_INCHES
    figure = Figure((width, HEIGHT))
    start = (width - len(columns) * (FACE + GAP) + GAP) / 2
    for column, (title, faces) in enumerate(columns):
        left = start + column * (FACE + GAP)
        figure.text((left + FACE / 2) / width, 1 - 0.7 * TOP / HEIGHT, title, ha="center", size=7)
        for row, face in enumerate(faces[:FACES_A_PACE]):
            bottom = HEIGHT - TOP - FACE - row * (FACE + CAPTION)
            axes = figure.add_axes((left / width, bottom / HEIGHT, FACE / width, FACE / HEIGHT))
            axes.imshow(
                images.decode(base64.b64decode(face["image"]))[..., ::-1], interpolation="none"
            )
            axes.set_axis_off()
            caption = f"{face['label']:.3g} / {face['prediction']:.3g}"
            axes.text(0.5, -0.04, caption, ha="center", va="top", size=6, transform=axes.transAxes)
    below = 1 - (TOP + FACES_A_PACE * (FACE + CAPTION) + 0.1) / HEIGHT
    figure.text(0.5, below, "Label / prediction", ha="center", size=6)
    axes = charts.gridded(
        figure, (0.16, 0.09, 0.81, below - 0.11), figures.PACE, f"Test MAE{run.unit}"
    )
    figures.plot_paces(axes, run, [x for x in ("drf-long", method) if x in run.results.outcomes])
    return charts.with_legend(figure, axes)
