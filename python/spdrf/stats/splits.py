"""Seeded training and test sides, and label noise."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spdrf.base.errors import SpdrfError

PROTOCOLS = ("lopo", "random", "subject", "given", "none")
# What a label file's split can say of a face. A fold's name follows the last.
TRAIN, VALIDATION, TEST, FOLD = "train", "validation", "test", "fold "
DEFAULT_FOLDS, MOST_FOLDS = 5, 1000
RANDOM_TEST_SHARE = 0.2


Mask = NDArray[np.bool_]
Keys = Sequence[Hashable] | NDArray[np.integer]


@dataclass(frozen=True)
class Fold:
    number: int
    training: Mask
    validation: Mask
    test: Mask
    labels: NDArray[np.float64]  # With any noise, which never reaches the test side.
    corrupted: Mask
    people: NDArray[np.int64]  # As linked_groups numbers them.
    seed: int
    seen_before: Mask  # The people whom the starting weights have seen.

    def seed_of(self, *purpose: int) -> int:
        """The same for every method, so that they differ only by what they select."""
        return int(np.random.default_rng([self.seed, *purpose]).integers(2**31))


@dataclass(frozen=True)
class Sides:
    """Who is tested in each fold, and what else is settled before any fold is made."""

    held_out: list[NDArray[np.int64]]
    people: NDArray[np.int64]
    copies: NDArray[np.int64]  # Equal for copies of one photograph.
    validation: Mask  # As a label file gives it.
    unused: Mask

    def fold(
        self,
        number: int,
        labels: NDArray[np.float64],
        seed: int,
        label_noise: float,
        validation_share: float,
        seen_before: Mask,
    ) -> Fold:
        """No copy of a test face trains or validates, and no copy of a validation face trains."""
        test = np.zeros(len(labels), bool)
        test[self.held_out[number]] = True
        others = ~self.unused & ~np.isin(self.copies, self.copies[test])
        given = self.validation & others
        others &= given | ~np.isin(self.copies, self.copies[given])
        if not (others & ~given).any():
            raise SpdrfError(
                "no sample is left to train on: each is, or copies, one that is held out"
            )
        fold_seed = int(np.random.default_rng([seed, number]).integers(2**63))
        noisy = with_label_noise(labels, others, label_noise, fold_seed)
        rest = others & ~given
        drawn = some_people(self.people, rest, validation_share, fold_seed + 1, seen_before)
        validation, corrupted = (given & ~seen_before) | drawn, noisy != labels
        return Fold(
            number, rest & ~drawn, validation, test, noisy, corrupted, self.people, fold_seed,
            seen_before,
        )  # fmt: skip


def some_people(people: NDArray[np.int64], among: Mask, share: float, seed: int, but: Mask) -> Mask:
    """The faces of `share` of the people: at least one if `share` is not 0, but never all.

    Those of `but` are passed over, which may leave fewer.
    """
    present = np.random.default_rng(seed).permutation(np.unique(people[among]))
    count = min(max(round(share * len(present)), int(share > 0)), len(present) - 1)
    return among & np.isin(people, present[~np.isin(present, people[but])][:count])


def parts_by_person(people: NDArray[np.int64], among: Mask, parts: int, seed: int) -> list[Mask]:
    present = np.random.default_rng(seed).permutation(np.unique(people[among]))
    if len(present) < parts:
        raise SpdrfError(
            f"cross-fitting in {parts} parts needs {parts} people or distinct samples to train "
            f"on, but there are {len(present)}; lower crossfit_parts in pace.prototxt"
        )
    return [among & np.isin(people, present[part::parts]) for part in range(parts)]


def linked_groups(*keys: Keys, pairs: Iterable[Sequence[int]] = ()) -> NDArray[np.int64]:
    """Number the samples so that any two that share a key, even through others, are equal.

    An empty key links nothing. Each of `pairs` links two samples too.
    """
    count = len(keys[0])
    links = [np.array(list(pairs), np.int64).reshape(-1, 2)]
    for firsts in map(first_with_each, keys):
        later = np.flatnonzero(firsts != np.arange(count))
        links.append(np.column_stack([firsts[later], later]))
    if not any(map(len, links)):  # SciPy is slow to import, and predicting has nothing to link.
        return np.arange(count)
    from scipy.sparse import coo_array, csgraph

    ends = np.concatenate(links).T
    graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), (count, count))
    return np.asarray(csgraph.connected_components(graph, directed=False)[1], np.int64)


def first_with_each(keys: Keys) -> NDArray[np.int64]:
    """For each sample, the first that has its key. One with an empty key is its own first."""
    if isinstance(keys, np.ndarray):  # A dictionary would take 100 bytes for each.
        _, firsts, group = np.unique(keys, return_index=True, return_inverse=True)
        return firsts[group]
    first: dict[Hashable, int] = {}
    each = (row if key == "" else first.setdefault(key, row) for row, key in enumerate(keys))
    return np.fromiter(each, np.int64, len(keys))


def check_protocol(protocol: str, folds: int | None) -> None:
    if protocol not in PROTOCOLS:
        raise SpdrfError(f"protocol must be one of {', '.join(PROTOCOLS)}, not '{protocol}'")
    if folds is not None and protocol in ("lopo", "given", "none"):
        raise SpdrfError(f"protocol {protocol} takes no number of folds")
    if (folds or 0) > MOST_FOLDS:
        raise SpdrfError(f"{folds} folds are over the limit of {MOST_FOLDS}")


def given_rows(splits: Sequence[str]) -> list[NDArray[np.int64]]:
    """Each fold's test rows, as a label file gives them."""
    if not all(splits):
        raise SpdrfError(
            "protocol given needs a label file with a split or fold column (--columns split=NAME "
            "names it), or --test-data"
        )
    marks, names = np.array(splits), sorted(set(splits), key=lambda name: (len(name), name))
    folds = [name for name in names if name.startswith(FOLD)]
    if len(folds) > MOST_FOLDS:
        raise SpdrfError(f"{len(folds)} folds are over the limit of {MOST_FOLDS}")
    return [np.flatnonzero(marks == name) for name in folds or [TEST]]


def held_out_rows(
    protocol: str, folds: int | None, subjects: Sequence[str], photos: Keys, seed: int
) -> list[NDArray[np.int64]]:
    """Each fold's test rows; all others train. Copies of a photograph always stay together."""
    check_protocol(protocol, folds)
    if protocol == "none":
        return [np.empty(0, np.int64)]
    if protocol == "lopo" and not all(subjects):
        raise SpdrfError(
            "protocol lopo needs every face's person or row's subject, but some lack it"
        )

    groups = linked_groups(photos) if protocol == "random" else linked_groups(subjects, photos)
    count = int(groups.max()) + 1
    folds = count if protocol == "lopo" else DEFAULT_FOLDS if folds is None else folds
    if folds < (1 if protocol == "random" else 2) and protocol != "lopo":
        raise SpdrfError(f"{folds} is too few folds for protocol {protocol}")
    needed = 2 if protocol == "random" else max(folds, 2)
    if count < needed:
        raise SpdrfError(
            f"protocol {protocol} needs {needed} people or distinct samples, but there are "
            f"{count}; use fewer --folds, or --protocol none"
        )
    random = np.random.default_rng(seed)
    if protocol == "random":
        held_out = max(1, round(RANDOM_TEST_SHARE * count))
        return [np.flatnonzero(random.permutation(count)[groups] < held_out) for _ in range(folds)]
    fold_of = groups if protocol == "lopo" else random.permutation(count)[groups] % folds
    return np.split(np.argsort(fold_of, kind="stable"), np.cumsum(np.bincount(fold_of))[:-1])


def with_label_noise(
    labels: NDArray[np.float64], training: NDArray[np.bool_], share: float, seed: int
) -> NDArray[np.float64]:
    """Give `share` of the training samples a label drawn evenly from the training labels' range."""
    random = np.random.default_rng(seed)
    rows = np.flatnonzero(training)
    corrupted = random.choice(rows, round(share * len(rows)), replace=False)
    noisy = labels.copy()
    drawn = random.uniform(labels[rows].min(), labels[rows].max(), len(corrupted))
    # Fractions among whole years would give the corrupted ones away.
    noisy[corrupted] = (
        drawn.round() if np.array_equal(labels[rows], labels[rows].round()) else drawn
    )
    return noisy
