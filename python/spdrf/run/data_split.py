"""A run's faces, and the side that each is on."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spdrf.base.errors import SpdrfError
from spdrf.data import names, synthetic
from spdrf.data.face_store import framing_of, joined, load_faces
from spdrf.data.faces import Faces
from spdrf.data.framing import Framing
from spdrf.data.intake import DEFAULT_SIDE
from spdrf.data.people import person_keys
from spdrf.run.options import Options
from spdrf.stats import splits
from spdrf.stats.splits import TEST, TRAIN, VALIDATION, Sides

UNUSED = "unused"


@dataclass(frozen=True)
class DataSplit:
    faces: Faces
    protocol: str
    sides: Sides
    written: int  # When the faces' file was.

    @staticmethod
    def load(options: Options, side: int | None, like: Framing | None) -> "DataSplit":
        """Photographs are cut `like` those of the starting weights, if those say."""
        reading = options.reading
        if options.data is None:
            faces = synthetic.synthetic_faces(side or DEFAULT_SIDE, options.seed)
        else:
            faces = load_faces(Path(options.data), side, like, reading)
        marks = faces.splits
        protocol = "given" if options.test_data else _protocol(options, any(marks))
        if options.test_data:
            test = load_faces(Path(options.test_data), faces.side, framing_of(faces), reading)
            if faces.labels_are_ages and not test.labels_are_ages:
                raise SpdrfError(
                    f"the labels of {options.test_data} run from {test.labels.min():g} to "
                    f"{test.labels.max():g}, unlike the training ages. If neither are ages, give "
                    "--columns label=NAME"
                )
            faces = joined(faces, test)
            marks = _with_test_set(marks, test.splits, options)

        subjects, copies = person_keys(faces.subjects), faces.copies
        if any(named := names.people_named(faces.paths)):
            linked = splits.linked_groups(subjects, named)
            subjects = [
                str(x) if a or b else "" for x, a, b in zip(linked, subjects, named, strict=True)
            ]
        people = splits.linked_groups(subjects, copies.tolist())
        validation = unused = np.zeros(len(faces), bool)
        if protocol == "given":
            held_out = splits.given_rows(marks)
            validation, unused = (np.array(marks) == x for x in (VALIDATION, UNUSED))
        else:
            grouped = subjects, copies.tolist()
            held_out = splits.held_out_rows(protocol, options.folds, *grouped, options.seed)
        sides = Sides(held_out, people, copies, validation, unused)
        return DataSplit(faces, protocol, sides, faces.file.stat().st_mtime_ns)

    @property
    def fold_count(self) -> int:
        return len(self.sides.held_out)

    def refuse_if_changed(self) -> None:
        if self.faces.file.stat().st_mtime_ns != self.written:
            raise SpdrfError(f"{self.faces.file} has changed since the run began")

    def digest(self) -> str:
        """Of what the splits follow from, besides the seed."""
        sides, given = self.sides, self.sides.held_out * (self.protocol == "given")
        columns = sides.people, sides.copies, sides.validation, sides.unused, *given
        return hashlib.sha256(b"|".join(column.tobytes() for column in columns)).hexdigest()


def _protocol(options: Options, has_split: bool) -> str:
    if has_split and options.folds and not options.protocol:
        raise SpdrfError(
            f"{options.data} has a split of its own. Leave out --folds to use it, or add "
            "--protocol subject to split anew"
        )
    return options.protocol or ("given" if has_split else "subject")


def _with_test_set(own: list[str], of_test: list[str], options: Options) -> list[str]:
    """Where the files mark their rows, a row marked test never trains, nor the reverse."""
    if TEST not in of_test and TRAIN in of_test:
        raise SpdrfError(
            f"{options.test_data} marks rows for training and none for testing; to test on them "
            "all the same, give --columns split="
        )
    training = [{VALIDATION: VALIDATION, TEST: UNUSED}.get(mark, TRAIN) for mark in own]
    marks_tests = TEST in of_test
    return training + [TEST if mark == TEST or not marks_tests else UNUSED for mark in of_test]
