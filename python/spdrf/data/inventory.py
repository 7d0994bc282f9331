"""What `spdrf prepare` tells of a data set: a summary, a list of notes and a contact sheet."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from spdrf.base.files import refuse_to_replace, replacing, write_csv
from spdrf.data import images, names
from spdrf.data.ages import are_years_apart
from spdrf.data.faces import Faces
from spdrf.data.framing import SMALL_FACE_PIXELS
from spdrf.data.people import person_keys
from spdrf.data.samples import NO_FACE, REMARK, SEVERAL_FACES, SKIPPED, SMALL_FACE, Samples

SHEET_COLUMNS, SHEET_ROWS, SHEET_SIDE = 12, 8, 96
NOTES_SHOWN = 10
UNKNOWN_PEOPLE = "unknown; a table gives them in a column named subject"
HOW_CUT = {
    "points": "aligned by their landmarks",
    "detect": "detected and aligned",
    "none": "taken as cropped already",
}


def count_copies(faces: Samples) -> int:
    """Two boxes in one photograph are no copies."""
    repeated = np.flatnonzero(np.bincount(faces.copies)[faces.copies] > 1)
    return len(repeated) - len({(faces.copies[row], faces.boxes[row]) for row in repeated})


def narrow_ages(faces: Samples) -> list[str]:
    """A remark on labels that are taken for ages, but may be classes or ratings."""
    if not faces.labels_are_ages or are_years_apart(faces.labels, True):
        return []
    return [
        f"these ages span only {np.ptp(faces.labels):.3g} years; if they are classes or ratings, "
        "give --columns label=NAME"
    ]


def take_inventory(faces: Faces) -> str:
    """Write the notes and the sheet beside the faces file, and return the summary."""
    rows_of = defaultdict(list)
    for row, face in enumerate(zip(faces.copies.tolist(), faces.boxes, strict=True)):
        rows_of[face].append(row)
    copies = [rows for rows in rows_of.values() if len(rows) > 1]
    conflicts = sum(len(set(faces.labels[rows])) > 1 for rows in copies)
    notes = faces.notes + [
        ("copies", "; ".join(f"{faces.paths[row]} (age {faces.labels[row]:g})" for row in rows))
        for rows in copies
    ]
    notes_file, sheet = (Path(f"{faces.file}.{end}") for end in ("notes.csv", "sheet.jpg"))
    refuse_to_replace(notes_file, b"kind,what")
    write_csv(notes_file, ["kind", "what"], notes)
    with replacing(sheet) as scratch:
        scratch.write_bytes(images.jpeg(_contact_sheet(faces)))

    kind, how = names.kind_of(faces.paths), faces.framing and HOW_CUT[faces.framing.align]
    low, median, high = np.quantile(faces.labels, [0, 0.5, 1])
    what = "Ages" if faces.labels_are_ages else "Labels, which are not ages"
    lines = [
        f"Wrote {len(faces)} faces{f' of {kind}' if kind else ''} to {faces.file}, {how}",
        *(remark[0].upper() + remark[1:] for remark in faces.noted(REMARK) + narrow_ages(faces)),
        f"People: {_people(faces)}",
        f"{what}: {low:g} to {high:g}, median {median:g}",
        f"Duplicates: {len(copies)} groups of copies of a photograph, {conflicts} with conflicting "
        "ages; a group is never split between training and test",
    ]
    for heading, wanted in (("No face found, so kept whole", NO_FACE), ("Skipped", SKIPPED)):
        listed = faces.noted(wanted)
        lines += [f"{heading}: {len(listed)}", *(f"  {what}" for what in listed[:NOTES_SHOWN])]
    for heading, wanted in (
        ("Several faces, of which the largest is taken", SEVERAL_FACES),
        (f"Faces under {SMALL_FACE_PIXELS} pixels wide", SMALL_FACE),
    ):
        if listed := faces.noted(wanted):
            lines += [f"{heading}: {len(listed)}", *(f"  {what}" for what in listed[:NOTES_SHOWN])]
    return "\n".join([*lines, f"All are listed in {notes_file}", f"Check the crops in {sheet}"])


def _people(faces: Faces) -> str:
    people = person_keys(faces.subjects)
    known, unknown = len(set(people) - {""}), people.count("")
    return (
        f"{known}{f', and unknown for {unknown} faces' if unknown else ''}"
        if known
        else UNKNOWN_PEOPLE
    )


def _contact_sheet(faces: Faces) -> images.Image:
    """Faces from the whole range of labels, in order."""
    count = min(len(faces), SHEET_COLUMNS * SHEET_ROWS)
    rows = np.argsort(faces.labels, kind="stable")[
        np.linspace(0, len(faces) - 1, count).astype(int)
    ]
    tiles = np.full((count + -count % SHEET_COLUMNS, SHEET_SIDE, SHEET_SIDE, 3), 255, np.uint8)
    for tile, row, face in zip(tiles, rows, faces.images(rows), strict=False):
        tile[:] = images.resize(face, SHEET_SIDE)
        images.caption(tile, f"{faces.labels[row]:g}", 0, 0, 12)
    return np.vstack([np.hstack(list(x)) for x in np.split(tiles, len(tiles) // SHEET_COLUMNS)])
