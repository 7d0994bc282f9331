"""A run's samples, and the side that each is on."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from spdrf.base.errors import SpdrfError
from spdrf.data import names, synthetic
from spdrf.data.ages import look_like_ages
from spdrf.data.columns import MissingColumnError
from spdrf.data.intake import DEFAULT_SIDE
from spdrf.data.loading import AsFaces, Loader, joined, loader_like
from spdrf.data.people import person_keys
from spdrf.data.samples import Samples
from spdrf.run.options import Options
from spdrf.stats import splits
from spdrf.stats.splits import TEST, TRAIN, VALIDATION, Mask, Sides

UNUSED = "unused"
FEWEST_TO_ASK = 20  # With fewer labels, folds disagree on what they are by chance.


@dataclass(frozen=True)
class DataSplit:
    samples: Samples
    protocol: str
    sides: Sides
    written: int  # When the faces' file was.

    @staticmethod
    def load(options: Options, loader: Loader) -> "DataSplit":
        first, others = _sets(options, loader)
        faces = joined([first, *others.values()]) if others else first
        marks = _marks(first, others, options)
        subjects, copies = _people([first, *others.values()], options), faces.copies
        protocol = "given" if options.test_data else _protocol(options, any(first.splits))
        validation, unused = (np.array(marks) == x for x in (VALIDATION, UNUSED))
        if protocol == "given":
            held_out = splits.given_rows(marks)
        else:
            validation[: len(first)] = False
            grouped = subjects[: len(first)], copies[: len(first)]
            held_out = splits.held_out_rows(protocol, options.folds, *grouped, options.seed)
        people = splits.linked_groups(subjects, copies)
        sides = Sides(held_out, people, copies, validation, unused)
        if not faces.kind_is_stated:
            faces = replace(faces, labels_are_ages=_are_ages(faces, sides))
        return DataSplit(faces, protocol, sides, faces.file.stat().st_mtime_ns)

    @property
    def fold_count(self) -> int:
        return len(self.sides.held_out)

    def tested_in(self, folds: range | list[int]) -> Mask:
        tested = np.zeros(len(self.samples), bool)
        tested[np.concatenate([self.sides.held_out[number] for number in folds])] = True
        return tested

    def refuse_if_changed(self) -> None:
        if self.samples.file.stat().st_mtime_ns != self.written:
            raise SpdrfError(f"{self.samples.file} has changed since the run began")

    def digest(self) -> str:
        """Of what the splits follow from, besides the seed."""
        sides, given = self.sides, self.sides.held_out * (self.protocol == "given")
        columns = sides.people, sides.copies, sides.validation, sides.unused, *given
        return hashlib.sha256(b"|".join(column.tobytes() for column in columns)).hexdigest()


def _sets(options: Options, loader: Loader) -> tuple[Samples, dict[str, Samples]]:
    """Those of --data, and those of --validation-data and --test-data by their sides."""
    if options.data is not None:
        first = _load(options.data, loader, options)
    elif isinstance(loader, AsFaces):
        first = synthetic.synthetic_faces(loader.side or DEFAULT_SIDE, options.seed)
    else:
        raise SpdrfError("this recipe reads features; give --data FILE.npz")
    others = {}
    for name, source in options.other_data.items():
        others[name] = own = _load(source, loader_like(first), options)
        if first.labels_are_ages != own.labels_are_ages:
            what = "ages" if first.labels_are_ages else "labels, which are not ages"
            raise SpdrfError(
                f"the labels of {source} run from {own.labels.min():g} to {own.labels.max():g}, "
                f"unlike the training {what}. If neither are ages, give --columns label=NAME"
            )
    used = (name for own in (first, *others.values()) for name in own.options_used)
    options.reading.refuse_unused(set(used), options.data or "the synthetic faces")
    return first, others


def _load(source: str, loader: Loader, options: Options) -> Samples:
    """Of several label files, one that lacks a column of --columns is read by its own headings."""
    reading, lacking = options.reading, set[str]()
    while True:
        try:
            faces = loader.load(Path(source), reading)
            return replace(faces, options_used=faces.options_used - lacking)
        except MissingColumnError as error:
            if not options.other_data or error.role == "label":
                raise
            lacking.add(error.role)
            reading = replace(
                reading, columns=tuple(x for x in reading.columns if x[0] not in lacking)
            )


def _marks(first: Samples, others: dict[str, Samples], options: Options) -> list[str]:
    """Where the files mark their rows, a row marked test never trains, nor the reverse."""
    marks = list(first.splits)
    if TEST in others:
        marks = [{VALIDATION: VALIDATION, TEST: UNUSED}.get(mark, TRAIN) for mark in marks]
    for side, own in others.items():
        is_marked = side in own.splits
        if not is_marked and {TRAIN, TEST} & set(own.splits):
            raise SpdrfError(
                f"{options.other_data[side]} marks rows for training or testing, and none for "
                f"{side}; to use them all for that, give --columns split="
            )
        marks += (side if mark == side or not is_marked else UNUSED for mark in own.splits)
    return marks


def _people(sets: list[Samples], options: Options) -> list[str]:
    """Each face's person, by what its label file or else its name calls them."""
    subjects = [
        f"{place}/{person}" if person and options.other_people and place else person
        for place, own in enumerate(sets)
        for person in person_keys(own.subjects)
    ]
    named = [x for own in sets for x in names.people_named(own.paths, person_keys(own.subjects))]
    if not any(named):
        return subjects
    linked = splits.linked_groups(subjects, named)
    return [str(x) if a or b else "" for x, a, b in zip(linked, subjects, named, strict=True)]


def _protocol(options: Options, has_split: bool) -> str:
    if has_split and options.folds and not options.protocol:
        raise SpdrfError(
            f"{options.data} has a split of its own. Leave out --folds to use it, or add "
            "--protocol subject to split anew"
        )
    return options.protocol or ("given" if has_split else "subject")


def _are_ages(faces: Samples, sides: Sides) -> bool:
    """This decides whether faces are mirrored, so no fold's test labels may have a say."""
    others = (np.setdiff1d(np.flatnonzero(~sides.unused), test, True) for test in sides.held_out)
    answers = {look_like_ages(faces.labels[rows]) for rows in others if len(rows)}
    if len(answers) > 1 and len(faces) >= FEWEST_TO_ASK:
        raise SpdrfError(
            "the labels look like ages in some folds, and not in others; say which they are with "
            "--columns age=NAME or --columns label=NAME"
        )
    return answers.pop() if len(answers) == 1 else faces.labels_are_ages
