"""The samples of any source, as the net that will read them takes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from spdrf.base.errors import SpdrfError
from spdrf.data import face_store, features
from spdrf.data.arrays import is_array_file, load_features
from spdrf.data.faces import Faces
from spdrf.data.features import Features, FeatureSpace
from spdrf.data.framing import Framing
from spdrf.data.photos import Reading
from spdrf.data.samples import Samples


@dataclass(frozen=True)
class AsFaces:
    side: int | None  # None takes any size.
    framing: Framing | None

    def load(self, source: Path, reading: Reading) -> Faces:
        if is_array_file(source):
            raise SpdrfError(
                f"{source} holds features, but this net reads faces. The recipe for features is "
                "called `features`"
            )
        return face_store.load_faces(source, self.side, self.framing, reading)


@dataclass(frozen=True)
class AsFeatures:
    space: FeatureSpace | None

    def load(self, source: Path, reading: Reading) -> Features:
        if not is_array_file(source):
            raise SpdrfError(f"this net reads features from a FILE.npz, which {source} is not")
        return load_features(source, self.space, reading)


Loader = AsFaces | AsFeatures


def loader_like(samples: Samples) -> Loader:
    if isinstance(samples, Features):
        return AsFeatures(samples.space)
    assert isinstance(samples, Faces)
    return AsFaces(samples.side, face_store.framing_of(samples))


def joined(sets: Sequence[Samples]) -> Samples:
    """One file with the samples of all, which were loaded alike."""
    faces = [own for own in sets if isinstance(own, Faces)]
    rows = [own for own in sets if isinstance(own, Features)]
    return face_store.joined(faces) if faces else features.joined(rows)
