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
from spdrf.data.people import person_keys
from spdrf.data.preparation import DEFAULT_SIDE
from spdrf.run.options import Options
from spdrf.stats import splits
from spdrf.stats.splits import TEST, TRAIN, VALIDATION, Sides

UNUSED = "unused"


@dataclass(frozen=True)
class DataSplit:
    faces: Faces
    protocol: str
    sides: Sides

    @staticmethod
    def load(options: Options, side: int | None, like: Framing | None) -> "DataSplit":
        """Photographs are cut `like` those of the starting weights, if those say."""
        reading, old = options.reading, options.old_rules
        if options.data is None:
            faces = synthetic.synthetic_faces(side or DEFAULT_SIDE, options.seed)
        else:
            faces = load_faces(Path(options.data), side, like, reading, crops_whole=old)
        marks = [""] * len(faces) if old else faces.splits
        protocol = "given" if options.test_data else _protocol(options, any(marks))
        if options.test_data:
            test = load_faces(Path(options.test_data), faces.side, framing_of(faces), reading, old)
            if faces.labels_are_ages and not (test.labels_are_ages or old):
                raise SpdrfError(
                    f"the labels of {options.test_data} run from {test.labels.min():g} to "
                    f"{test.labels.max():g}, unlike the training ages. If neither are ages, give "
                    "--columns label=NAME"
                )
            faces = joined(faces, test)
            marks = _with_test_set(marks, [""] * len(test) if old else test.splits, options)

        subjects = faces.subjects if old else person_keys(faces.subjects)
        copies = splits.linked_groups(faces.photos) if old else faces.copies
        if not old and any(named := names.people_named(faces.paths)):
            linked = splits.linked_groups(subjects, named)
            subjects = [
                f"{x}" * bool(a or b) for x, a, b in zip(linked, subjects, named, strict=True)
            ]
        people = splits.linked_groups(subjects, copies.tolist())
        validation = unused = np.zeros(len(faces), bool)
        if protocol == "given":
            held_out = splits.given_rows(marks)
            validation, unused = (np.array(marks) == x for x in (VALIDATION, UNUSED))
        else:
            grouped = subjects, copies.tolist()
            held_out = splits.held_out_rows(protocol, options.folds, *grouped, options.seed)
        return DataSplit(faces, protocol, Sides(held_out, people, copies, validation, unused))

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
