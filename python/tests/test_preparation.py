import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spdrf import SpdrfError, images, prepare
from spdrf.preparation import faces_of_size
from spdrf.sources import find_photos


def picture(path, seed=0, size=(40, 30)):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)
    path.write_bytes(cv2.imencode(path.suffix.lower(), pixels)[1])
    return pixels


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    ages=st.lists(st.floats(-1e4, 1e4), min_size=3, max_size=3),
    gap=st.sampled_from([" ", "\t", "   ", " \t"]),
    end=st.sampled_from(["\n", "\r\n", "\r", " \n\n"]),
    start=st.sampled_from(["", "\ufeff", "\n"]),
)
def test_lists_as_people_save_them(ages, gap, end, start):
    names = ["a.png", "my photos/b 2.png", "ü/ç.png"]
    for name in names:
        picture(f"set/{name}")
    lines = (f"{name}{gap}{age}{end}" for name, age in zip(names, ages, strict=True))
    Path("set/list.txt").write_bytes((start + "".join(lines)).encode())
    photos = find_photos(Path("set/list.txt"))
    assert [(photo.name, photo.label) for photo in photos] == list(zip(names, ages, strict=True))


def test_all_bad_lines_are_listed_at_once():
    picture("a.png")
    Path("list.txt").write_text("a.png 3\nb.png 4\na.png nan\na.png\na.png old\na.png 3,5\n")
    with pytest.raises(SpdrfError) as error:
        find_photos(Path("list.txt"))
    assert [line.split(":")[0].strip() for line in str(error.value).splitlines()[1:]] == [
        f"line {number}" for number in range(2, 7)
    ]


def test_utkface_names_with_their_known_faults():
    names = {
        "25_0_1_20170116174525125.jpg.chip.jpg": 25,
        "39_1_20170116174525125.jpg.chip.jpg": 39,
        "53__0_20170116184028385.jpg": 53,
        "24_0_1_20170116220224657 .jpg.chip.jpg": 24,
        "55_0_0_20170116232725357jpg.chip.jpg": 55,
    }
    for name in [*names, "._25_0_1_20170116174525125.jpg", "__MACOSX/x.jpg"]:
        picture(f"utk/{name}")
    Path("utk/Thumbs.db").touch()
    assert {photo.name: photo.label for photo in find_photos(Path("utk"))} == names
    picture("utk/holiday.jpg")
    with pytest.raises(SpdrfError, match=r"holiday\.jpg"):
        find_photos(Path("utk"))


@given(st.floats(-0.8, 0.8), st.floats(20, 120))
def test_eyes_land_on_their_targets(angle, distance):
    eyes = 150 + np.outer([-0.5, 0.5], [np.cos(angle), np.sin(angle)]) * distance
    photo = np.zeros((300, 300, 3), np.uint8)
    for channel, eye in enumerate(eyes):
        photo[..., channel] = 255 * np.exp(
            -((np.mgrid[:300, :300].T - eye[::-1]) ** 2).sum(2).T / 18
        )
    face = images.align(photo, eyes, 128)
    for channel, target in enumerate(128 * images.EYE_TARGETS):
        moments = cv2.moments(np.ascontiguousarray(face[..., channel]))
        assert np.allclose(
            [moments["m10"], moments["m01"]] / np.array(moments["m00"]), target, atol=0.5
        )


def test_grey_alpha_and_16_bits_read_as_colour():
    grey = np.arange(0, 240, 20, np.uint8).reshape(3, 4)
    colour = np.dstack([grey] * 3)
    for stored in (grey, np.dstack([colour, np.full_like(grey, 255)]), colour * np.uint16(257)):
        assert np.array_equal(images.decode(cv2.imencode(".png", stored)[1].tobytes()), colour)


def test_a_cut_jpeg_is_named_and_the_old_output_survives():
    picture("a.jpg", size=(200, 200))
    Path("list.txt").write_text("a.jpg 3\n")
    before = prepare("list.txt", "faces.h5").digest
    Path("a.jpg").write_bytes(Path("a.jpg").read_bytes()[:9000])
    with pytest.raises(SpdrfError, match=r"a\.jpg"):
        prepare("list.txt", "faces.h5")
    assert faces_of_size(Path("faces.h5"), None).digest == before
    with pytest.raises(SpdrfError, match="not replaced"):
        prepare("list.txt", "list.txt")


def test_the_cache_follows_contents_and_size():
    Path("list.txt").write_text("a.png 3\n")
    for seed in (1, 2):
        pixels = picture("a.png", seed, size=(16, 16))
        faces = faces_of_size(Path("list.txt"), 16)
        assert np.array_equal(next(faces.images()), pixels)
    assert next(faces_of_size(faces.file, 8).images()).shape == (8, 8, 3)


def test_fgnet(data, spdrf):
    assert "1002 faces" in spdrf("prepare", data / "fgnet", "--out", "faces.h5", "--size", 32)
    faces = faces_of_size(Path("faces.h5"), None)
    assert (len(set(faces.subjects)), faces.labels.max()) == (82, 69)
    assert faces.labels[faces.paths.index("images/001A43a.JPG")] == 43
    assert all(photo.landmarks for photo in find_photos(data / "fgnet/images"))


def test_a_missing_landmark_file_is_not_passed_over(data):
    for name in ("images/001A02.JPG", "images/001A05.JPG", "points/001a02.pts"):
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(data / "fgnet" / name, Path("set", name))
    with pytest.raises(SpdrfError, match="001A05"):
        prepare("set", "faces.h5")


def test_utkface(data):
    faces = prepare(data / "utkface", "faces.h5", size=8)
    assert (len(faces), len(set(faces.photos))) == (7960, 7811)


def test_a_list_of_fgnet_files_keeps_their_people():
    picture("007A12.JPG")
    Path("list.txt").write_text("007A12.JPG 12\n")
    assert find_photos(Path("list.txt"))[0].subject == "007"
