"""How every figure looks: one column wide, and legible in grey and to colour-blind readers."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from matplotlib.axes import Axes
from matplotlib.figure import Figure

Style = dict[str, Any]
Place = Literal["upper left", "upper right", "lower left", "lower right"]

STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.fontsize": 7,
    "lines.linewidth": 1.1,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "svg.hashsalt": "spdrf",
    "text.parse_math": False,  # Names are the user's, and may hold a $.
}
COLUMN_INCHES, PANEL_HEIGHT, PANELS_A_ROW = 3.4, 1.5, 2
# Each method's name in print, Okabe and Ito's colour, its marker and its dashes.
METHODS = {
    "drf": ("DRFs", "#000000", "o", "--"),
    "sp": ("SP-DRFs", "#0072B2", "s", "-"),
    "sp-capped": ("SP-DRFs, capped", "#009E73", "^", "-."),
    "sp-crossfit": ("SP-DRFs, cross-fitted", "#D55E00", "D", "-"),
    "drf-long": ("DRFs, equal steps", "#777777", "x", ":"),
    "drf-capped": ("DRFs, capped", "#E69F00", "d", ":"),
    "drf-median": ("DRFs, median", "#882255", "v", "--"),
    "drf-oracle": ("DRFs, oracle", "#999999", "+", "-."),
    "drf-median-oracle": ("DRFs, median, oracle", "#BBBBBB", "1", ":"),
    "sp-authors": ("SP-DRFs, authors' code", "#56B4E9", "<", "--"),
    "spu": ("SPUDRFs", "#CC79A7", ">", "-"),
    "dldl": ("DLDL", "#332288", "P", "-."),
    "l1": ("L1", "#999933", "*", ":"),
}
OTHER_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9")


def printed_name(method: str) -> str:
    return METHODS[method][0] if method in METHODS else method


def styles(names: Iterable[str]) -> Iterable[tuple[str, Style]]:
    others = zip(
        *map(itertools.cycle, (OTHER_COLOURS, "hXpd<>*", ("-", "--", "-.", ":"))), strict=True
    )
    for name in names:
        label, colour, marker, dashes = METHODS.get(name) or (name, *next(others))
        yield (
            name,
            {
                "label": label,
                "color": colour,
                "marker": marker,
                "linestyle": dashes,
                "markersize": 3.5,
                "markerfacecolor": "none",
            },
        )


def chart(across: str, up: str) -> tuple[Figure, Axes]:
    # Fixed margins: an automatic layout would draw each figure twice more.
    figure = Figure((COLUMN_INCHES, 2.7))
    return figure, gridded(figure, (0.16, 0.2, 0.81, 0.77), across, up)


def gridded(figure: Figure, place: tuple[float, float, float, float], across: str, up: str) -> Axes:
    axes = figure.add_axes(place, xlabel=across, ylabel=up)
    axes.grid(color="#e4e4e4", linewidth=0.5)
    return axes


def panels(
    titles: Sequence[str], across: str, up: str, right: float = 0.94
) -> tuple[Figure, list[Axes]]:
    rows, columns = math.ceil(len(titles) / PANELS_A_ROW), min(len(titles), PANELS_A_ROW)
    figure = Figure((COLUMN_INCHES, rows * PANEL_HEIGHT))
    figure.subplots_adjust(0.18, 0.28 / rows, right, 1 - 0.15 / rows, wspace=0.45, hspace=0.75)
    return figure, [
        figure.add_subplot(
            rows,
            columns,
            place + 1,
            title=printed_name(title),
            xlabel=across,
            ylabel=up * (place % columns == 0),
        )
        for place, title in enumerate(titles)
    ]


def with_legend(figure: Figure, axes: Axes, place: Place = "upper right") -> Figure:
    """Inside the axes. At the top, they grow to make room for it."""
    count = len(axes.get_legend_handles_labels()[0])
    columns = 2 if count > 3 and place.startswith("upper") else 1
    if place.startswith("upper"):
        low, high = axes.get_ylim()
        share = (
            0.17
            * math.ceil(count / columns)
            / (axes.get_position().height * figure.get_figheight())
        )
        axes.set_ylim(low, low + (high - low) / max(1 - share, 0.4))
    axes.legend(
        loc=place,
        ncols=columns,
        frameon=False,
        columnspacing=0.8,
        handletextpad=0.5,
        borderaxespad=0.1,
        labelspacing=0.3,
    )
    return figure
