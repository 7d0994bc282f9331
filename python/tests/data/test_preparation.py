import io
import shutil
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from conftest import picture, rows_of
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from spdrf import SpdrfError, prepare
from spdrf.data import images
from spdrf.data.detection import find_upright_faces
from spdrf.data.face_store import load_faces
from spdrf.data.framing import EYE_TARGETS
from spdrf.data.sources import find_photos
from spdrf.stats.splits import linked_groups


def test_bad_lines_are_listed_at_once_or_skipped_and_recorded(spdrf):
    picture("a.png")
    Path("cut.png").write_bytes(Path("a.png").read_bytes()[:500])
    lines = "a.png 3", "b.png 4", "a.png nan", "a.png", "a.png old", "a.png 3,5", "cut.png 1"
    Path("list.txt").write_text("\n".join(lines))
    command = "prepare", "list.txt", "--out", "faces.h5"
    listed = spdrf(*command, fails=True).splitlines()[1:]
    assert [line.split(":")[0].strip() for line in listed] == [f"line {n}" for n in range(2, 7)]
    assert "Skipped: 6" in spdrf(*command, "--skip-bad")
    assert len(load_faces(Path("faces.h5"), None)) == 1
    assert rows_of("faces.h5.notes.csv")[-1]["what"].startswith("cut.png: cut short")


@given(st.floats(-0.8, 0.8), st.floats(20, 120), st.sampled_from([0, 1500]))
def test_eyes_land_on_their_targets(angle, distance, border):
    eyes = [450, 150] + np.outer([-0.5, 0.5], [np.cos(angle), np.sin(angle)]) * distance
    photo = np.zeros((300, 600, 3), np.uint8)
    down, across = np.ogrid[:300, :600]
    for channel, (x, y) in enumerate(eyes):
        photo[..., channel] = 255 * np.exp(-((across - x) ** 2 + (down - y) ** 2) / 18)
    targets = 128 * np.array(EYE_TARGETS)
    face = images.align(
        np.pad(photo, [(border, 0), (border, 0), (0, 0)]), eyes + border, targets, 128
    )
    for channel, target in enumerate(targets):
        moments = cv2.moments(np.ascontiguousarray(face[..., channel]))
        assert np.allclose(
            [moments["m10"], moments["m01"]] / np.array(moments["m00"]), target, atol=0.5
        )


def test_grey_alpha_and_16_bits_read_as_colour():
    grey = np.arange(0, 240, 20, np.uint8).reshape(3, 4)
    colour = np.dstack([grey] * 3)
    for stored in (grey, np.dstack([colour, np.full_like(grey, 255)]), colour * np.uint16(257)):
        assert np.array_equal(images.decode(cv2.imencode(".png", stored)[1].tobytes()), colour)


@pytest.mark.parametrize(
    ("mode", "kind", "turned"),
    [
        ("CMYK", "JPEG", False),
        ("CMYK", "TIFF", False),
        ("P", "PNG", False),
        ("RGB", "WEBP", False),
        ("RGB", "JPEG", True),
        ("RGB", "WEBP", True),
    ],
)
def test_other_forms_read_as_the_upright_colour_image(mode, kind, turned):
    rgb = np.zeros((32, 48, 3), np.uint8)
    rgb[:16, :16], rgb[16:, 32:] = (204, 51, 0), (0, 102, 255)
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6 if turned else 1
    stored = Image.fromarray(np.rot90(rgb) if turned else rgb).convert(mode)
    stored.save(file, kind, exif=exif, quality=98) if kind != "TIFF" else stored.save(file, kind)
    assert np.abs(images.decode(file.getvalue())[..., ::-1].astype(int) - rgb).mean() < 4


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("side", [12_500, 60_000])
def test_a_huge_image_is_refused_by_its_header(side):
    png = cv2.imencode(".png", np.zeros((1, 1), np.uint8))[1].tobytes()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    with pytest.raises(SpdrfError, match="limit of 150 million pixels"):
        images.decode(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])


def test_a_cut_jpeg_is_named_and_the_old_output_survives():
    picture("a.jpg", size=(200, 200))
    Path("list.txt").write_text("a.jpg 3\n")
    before = prepare("list.txt", "faces.h5").digest
    Path("a.jpg").write_bytes(Path("a.jpg").read_bytes()[:9000])
    with pytest.raises(SpdrfError, match=r"a\.jpg"):
        prepare("list.txt", "faces.h5")
    assert load_faces(Path("faces.h5"), None).digest == before
    with pytest.raises(SpdrfError, match="not replaced"):
        prepare("list.txt", "list.txt")


def test_the_cache_follows_contents_and_size():
    Path("list.txt").write_text("a.png 3\n")
    for seed in (1, 2):
        pixels = picture("a.png", seed, size=(16, 16))
        faces = load_faces(Path("list.txt"), 16)
        assert np.array_equal(next(faces.images()), pixels)
    assert next(load_faces(faces.file, 8).images()).shape == (8, 8, 3)


@pytest.mark.slow
def test_fgnet(data, spdrf):
    output = spdrf("prepare", data / "fgnet", "--out", "faces.h5", "--size", 32)
    assert "1002 faces of FG-NET" in output and "People: 82\nAges: 0 to 69" in output
    faces = load_faces(Path("faces.h5"), None)
    assert faces.labels[faces.paths.index("images/001A43a.JPG")] == 43
    assert all(photo.landmarks for photo in find_photos(data / "fgnet/images").photos)
    assert cv2.imread("faces.h5.sheet.jpg").shape == (8 * 96, 12 * 96, 3)


def test_a_zip_gives_the_faces_of_its_folder(some_of_fgnet):
    archive = shutil.make_archive("fgnet", "zip", some_of_fgnet)
    assert prepare(archive, "zip.h5").digest == prepare(some_of_fgnet, "folder.h5").digest


def test_a_missing_landmark_file_is_not_passed_over(some_of_fgnet):
    (some_of_fgnet / "points/001a05.pts").unlink()
    with pytest.raises(SpdrfError, match="001A05"):
        prepare(some_of_fgnet, "faces.h5")


@pytest.mark.slow
def test_the_detector_finds_fgnets_eyes(data):
    source, errors = find_photos(data / "fgnet"), []
    for photo in source.photos[::5]:
        eyes = images.read_eyes(source.files.read(photo.landmarks), "")
        for face in find_upright_faces(images.decode(source.files.read(photo.name)))[1][:1]:
            errors.append(
                np.linalg.norm(face.eyes - eyes, axis=1).max() / np.hypot(*np.diff(eyes.T))
            )
    assert len(errors) >= 0.99 * len(source.photos[::5])
    assert np.median(errors) < 0.06


def test_an_unsure_upright_face_is_not_turned(data):
    for name in ("037A11", "053A04", "054A19", "061A30"):
        photo = images.decode((data / f"fgnet/images/{name}.JPG").read_bytes())
        turns, found = find_upright_faces(photo)
        assert turns == 0 and found, name


def test_without_landmarks_faces_are_detected_and_misses_are_kept_and_listed(spdrf, some_of_fgnet):
    by_points = prepare(some_of_fgnet, "points.h5", size=32)
    shutil.rmtree(some_of_fgnet / "points")
    picture(some_of_fgnet / "images/099A20.JPG", size=(300, 200))
    output = spdrf("prepare", some_of_fgnet, "--out", "faces.h5", "--size", 32)
    assert "detected and aligned" in output
    assert "No face found, so kept whole: 1\n  images/099A20.JPG" in output
    *detected, _ = load_faces(Path("faces.h5"), None).images()
    assert np.abs(np.array(detected, int) - list(by_points.images())).mean() < 12


@pytest.mark.slow
def test_utkfaces_crops_pass_through_and_its_copies_are_reported(data, spdrf):
    output = spdrf("prepare", data / "utkface", "--out", "faces.h5", "--size", 8)
    assert "7960 faces of UTKFace" in output and "taken as cropped already" in output
    faces = load_faces(Path("faces.h5"), None)
    identical = linked_groups(faces.photos)
    assert (np.bincount(identical) > 1).sum() == 140
    assert len(set(zip(identical, faces.copies, strict=True))) == identical.max() + 1
    groups = (np.bincount(faces.copies) > 1).sum()
    assert 200 < groups < 230 and f"{groups} groups of copies" in output
    whole = images.resize(cv2.imread(str(data / "utkface" / faces.paths[0])), 8)
    assert np.array_equal(next(faces.images()), whole)
