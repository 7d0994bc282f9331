"""What a run needs of any data set, be it of faces or of features."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

# The kinds of note.
SKIPPED, NO_FACE, REMARK = "skipped", "no face", "remark"
SEVERAL_FACES, SMALL_FACE = "several faces", "small face"


@dataclass(frozen=True, kw_only=True)
class Samples(ABC):
    """All but what the net reads of each, which stays in `file`."""

    file: Path
    labels: NDArray[np.float64]
    paths: Sequence[str]
    subjects: list[str]
    splits: list[str]
    notes: list[tuple[str, str]]  # Each one's kind, and its text.
    labels_are_ages: bool
    kind_is_stated: bool  # Or else only the labels' values say whether they are ages.
    boxes: list[tuple[float, ...]]
    groups: list[tuple[tuple[str, str], ...]]
    options_used: frozenset[str] = frozenset()  # By the reading of its source.

    def __len__(self) -> int:
        return len(self.labels)

    @property
    @abstractmethod
    def noun(self) -> str:
        """What a message calls them."""

    def noted(self, kind: str) -> list[str]:
        return [text for own, text in self.notes if own == kind]

    @cached_property
    @abstractmethod
    def digest(self) -> str:
        """Changes with any sample, label or person."""

    @cached_property
    @abstractmethod
    def copies(self) -> NDArray[np.int64]:
        """Equal for copies of one sample."""
