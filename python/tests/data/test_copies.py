import cv2
import numpy as np
import pytest

from spdrf.data import images
from spdrf.data.copies import copies_within, look_of
from spdrf.data.synthetic import synthetic_faces
from spdrf.stats.splits import linked_groups

CHANGES = {
    "shrunk": lambda x: cv2.resize(x, None, fx=0.55, fy=0.55),
    "enlarged": lambda x: cv2.resize(x, None, fx=1.4, fy=1.3),
    "mirrored": lambda x: x[:, ::-1],
    "dimmed": lambda x: (x * 0.6).astype(np.uint8),
    "darker by gamma": lambda x: (255 * (x / 255) ** 1.3).astype(np.uint8),
    "grey": lambda x: cv2.cvtColor(x, cv2.COLOR_BGR2GRAY),
    "all": lambda x: images.scaled((cv2.cvtColor(x, cv2.COLOR_BGR2GRAY) // 3 * 2)[:, ::-1], 0.5),
}


def groups_of(photos):
    looks = np.array(list(map(look_of, photos)))
    return linked_groups([""] * len(looks), pairs=copies_within(looks))


def assert_grouped(photos, step):
    """Returns the groups of the originals."""
    originals = np.arange(0, len(photos), step)
    copies = [
        images.decode(images.jpeg(how(photos[x]), 60))
        for how in CHANGES.values()
        for x in originals
    ]
    groups = groups_of([*photos, *copies])
    for name, own in zip(CHANGES, groups[len(photos) :].reshape(len(CHANGES), -1), strict=True):
        assert (own == groups[originals]).mean() >= 0.96, name
    return groups[: len(photos)]


def test_generated_photographs():
    blotches = np.random.default_rng(0).integers(0, 256, (1500, 10, 10, 3), np.uint8)
    photos = [images.resize(x, 96) for x in blotches]
    assert len(set(assert_grouped(photos, 15))) == len(photos)


@pytest.mark.slow
def test_fgnets_copies_are_grouped_and_its_people_are_not(data):
    photos = [cv2.imread(str(file)) for file in sorted((data / "fgnet/images").iterdir())]
    assert len(set(assert_grouped(photos, 10))) == 1002


@pytest.mark.parametrize(("side", "count"), [(36, 2500), (36, 120), (144, 12)])
def test_drawn_faces_are_alike_but_not_copies(side, count):
    assert len(set(groups_of(synthetic_faces(side, 0, count).images()))) == count


def test_blanks_are_not_copies_and_many_equal_images_are_one_group():
    noise = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)
    blanks = [np.full_like(noise, value) for value in (0, 90, 255)]
    assert list(groups_of([*blanks, *[noise] * 50])) == [0, 1, 2] + [3] * 50


def test_a_small_set_of_many_copies_is_grouped_as_a_large_one_is(data):
    photos = [
        cv2.imread(str(file)) for file in sorted((data / "fgnet/images").iterdir())[::14][:70]
    ]
    assert len(set(assert_grouped(photos, 1))) == 70
