"""Trains the ready model builtin:utkface, and writes it into the package with its card.

train_utkface.py CROPS CORAL FGNET WORK

CROPS has UTKFace's aligned crops, of which those outside CORAL's ages are taken. CORAL has that
split's two lists and a folder `crops`. WORK is a folder for the run, in which a rerun goes on.
"""

import shutil
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from string import Template

import spdrf
from spdrf.base.files import Json, read_csv, write_csv
from spdrf.data.folders import without_endings
from spdrf.net.recipe import load_recipe
from spdrf.run.stored_model import BUILT_IN, HEAD, NET, PAGE, READY_MODELS, TRUNK

NAME, RECIPE, METHOD = "utkface", "clip_vit", "sp-crossfit"
# Children and the old are few here, so rare ages are drawn more often, however large the set.
CHANGES = {"pace.balance_suits_faces": 0}
CORAL_AGES = range(21, 61)
TESTED_ONE_IN = 5  # Of the other faces, as in CORAL's split.
BANDS = [range(3), range(3, 13), range(13, 21), range(21, 31), range(31, 46), range(46, 61),
         range(61, 81), range(81, 121)]  # fmt: skip
GROUPS = "ages", "sex", "ethnicity"


def age_of(photo: Path) -> int:
    return int(photo.name.partition("_")[0])


def band_name(band: range) -> str:
    return f"{band[0]} to {band[-1]}"


def sides(crops: Path, coral: Path) -> Iterator[tuple[Path, str]]:
    listed = {
        without_endings(row["filename"]): side
        for side in ("train", "test")
        for row in read_csv(coral / f"UTK_{side}_coral.csv")
    }
    for photo in sorted((coral / "crops").glob("*.jpg")):
        if without_endings(photo.name) in listed:
            yield photo, listed[without_endings(photo.name)]
    for photo in sorted(crops.glob("*.jpg")):
        if age_of(photo) not in CORAL_AGES:
            yield photo, "train" if zlib.crc32(photo.name.encode()) % TESTED_ONE_IN else "test"


def table_row(name: str, figures: Json) -> str:
    error = f"{figures['mae']:.2f}"
    if bounds := figures.get("mae_interval"):
        error += " [{:.2f}, {:.2f}]".format(*bounds)
    cells = f"{figures['n']:,}", error, f"{figures['bias']:+z.1f}", f"{figures['coverage']:.0f}%"
    return f"| {' | '.join([name, *cells])} |"


def card(own: Json, on_fgnet: Json, trained_on: int, trunk: str) -> str:
    groups = own["groups"]
    rows = [table_row("All of them", own)]
    rows += (table_row(f"Aged {x}", groups["ages"][x]) for x in map(band_name, BANDS))
    rows += (
        table_row(f"{column.capitalize()}: {name}", figures)
        for column in GROUPS[1:]
        for name, figures in groups[column].items()
        if name != "unknown"
    )
    return Template(Path(__file__).with_suffix(".md").read_text()).substitute(
        trained_on=f"{trained_on:,}",
        trunk=trunk,
        rows="\n".join(rows),
        marked=f"{own['unfamiliar']:.1f}%",
        fgnet_row=table_row("FG-NET", on_fgnet),
        fgnet_marked=f"{on_fgnet['unfamiliar']:.0f}%",
    )


def main(crops: Path, coral: Path, fgnet: Path, work: Path) -> None:
    rows = [
        [str(photo.absolute()), age_of(photo), side, band_name(band)]
        for photo, side in sides(crops, coral)
        for band in BANDS
        if age_of(photo) in band
    ]
    write_csv(labels := work / "labels.csv", ["path", "age", "split", "ages"], rows)
    results = spdrf.train(
        labels, RECIPE, work / "run", methods=METHOD, columns={"age": "age"}, set=CHANGES, by=GROUPS
    )
    model, recipe = spdrf.Model(work / "run"), load_recipe(RECIPE)
    (folder := READY_MODELS / NAME).mkdir(parents=True, exist_ok=True)
    shutil.copyfile(model.caffemodel, folder / HEAD)
    shutil.copyfile(recipe.folder / "net.prototxt", folder / NET)
    (folder / TRUNK).write_text(f"{recipe.pace.weights}\n")

    on_fgnet = spdrf.evaluate(BUILT_IN + NAME, fgnet, work / "on-fgnet")["methods"][METHOD]
    own = results["methods"][METHOD]
    withheld = sum(1 for _ in read_csv(work / "run/splits.csv"))
    (folder / PAGE).write_text(card(own, on_fgnet, len(rows) - withheld, recipe.pace.weights))
    print(f"Wrote {folder}")


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    try:
        main(*map(Path, sys.argv[1:]))
    except (spdrf.SpdrfError, OSError) as error:
        sys.exit(f"Error: {error}")
