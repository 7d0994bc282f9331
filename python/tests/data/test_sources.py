import shutil
from pathlib import Path

import pytest
from conftest import picture
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spdrf import SpdrfError
from spdrf.data.label_files import read_labels
from spdrf.data.photos import Reading
from spdrf.data.sources import find_photos

NAMED = {
    "FG-NET": {"images/001A02.JPG": (2, "001"), "images/001A43a.JPG": (43, "001")},
    "Morph II": {"Album2/123456_1M54.JPG": (54, "123456"), "123456_00F23.png": (23, "123456")},
    "UTKFace": {
        "25_0_1_20170116174525125.jpg.chip.jpg": (25, ""),
        "39_1_20170116174525125.jpg.chip.jpg": (39, ""),
        "53__0_20170116184028385.jpg": (53, ""),
        "24_0_1_20170116220224657 .jpg.chip.jpg": (24, ""),
        "55_0_0_20170116232725357jpg.chip.jpg": (55, ""),
    },
    "AgeDB": {
        "7_FirstLast_35_f.jpg": (35, "FirstLast"),
        "8_Ann Other _101_m.jpg": (101, "Ann Other "),
    },
    "CACD": {"54_First_Last_0006.jpg": (54, "First_Last"), "30_50_Zoë_0001.jpg": (30, "50_Zoë")},
    "AFAD": {"23/111/5-0.jpg": (23, "5"), "AFAD-Full/40/112/638660-1.jpg": (40, "638660")},
    "All-Age-Faces": {"00042A07.jpg": (7, ""), "aligned/00042A07.jpg": (7, "")},
    "IMDB": {
        "01/nm0000001_rm123_1970-2-3_2000.jpg": (30, "nm0000001"),
        "02/nm0000002_rm4_1924-9-16_1991.jpg": (66, "nm0000002"),
    },
    "WIKI": {
        "17/10000217_1981-05-05_2009.jpg": (28, "10000217"),
        "48/48_1925-04-04_1964.jpg": (39, "48"),
    },
}


def found(path, images=None, columns=None):
    source = find_photos(Path(path), Reading.of(images, columns, False))
    assert not source.problems
    return {photo.name: (photo.label, photo.subject) for photo in source.photos}


def read(text, name="labels.csv"):
    found = read_labels(text.encode(), name)
    return [(entry.path, entry.label, entry.subject) for entry in found.entries], found.problems


@pytest.mark.parametrize("kind", NAMED)
def test_public_data_sets_as_folders_zips_and_lists(kind):
    for name in [*NAMED[kind], "._001A02.JPG", "__MACOSX/x.jpg", ".cache/y.png"]:
        picture(f"set/{name}")
    for name in ("Thumbs.db", ".DS_Store"):
        Path("set", name).touch()
    assert found("set") == found(shutil.make_archive("set", "zip", "set")) == NAMED[kind]
    Path("set/list.txt").write_text("".join(f"{x} {age}\n" for x, (age, _) in NAMED[kind].items()))
    assert found("set/list.txt") == NAMED[kind]
    picture("set/holiday.jpg")
    assert "holiday.jpg" in find_photos(Path("set")).problems[0]


def test_morphs_own_table_gives_the_people():
    picture("Album2/009055_0M54.JPG")
    Path("morph.csv").write_text(
        "id_num,picture_num,dob,doa,race,gender,facial_hair,age,age_diff,glasses,photo\n"
        "9055,0,1/1/1950,2/2/2004,W,M,NULL,54,NULL,NULL,Album2/009055_0M54.JPG\n"
    )
    assert found("morph.csv") == {"Album2/009055_0M54.JPG": (54, "9055")}


def test_a_folder_or_zip_with_its_own_table():
    picture("set/inner/photos/a.jpg")
    Path("set/inner/ages.csv").write_text("file,age\nphotos/a.jpg,3\n")
    archive = shutil.make_archive("set", "zip", "set")
    assert found("set") == found(archive) == {"inner/photos/a.jpg": (3, "")}
    Path(archive).write_bytes(Path(archive).read_bytes()[:-30])
    with pytest.raises(SpdrfError, match="not a whole zip"):
        found(archive)


def test_linked_folders_are_followed_once():
    picture("elsewhere/001A02.JPG")
    Path("set").mkdir()
    Path("set/images").symlink_to("../elsewhere")
    Path("elsewhere/loop").symlink_to("../set")
    assert list(found("set")) == ["images/001A02.JPG"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    ages=st.lists(st.floats(-1e4, 1e4), min_size=3, max_size=3),
    gap=st.sampled_from([" ", "\t", "   ", " \t"]),
    end=st.sampled_from(["\n", "\r\n", "\r", " \n\n"]),
    start=st.sampled_from(["", "\ufeff", "\n"]),
)
def test_lists_as_people_save_them(ages, gap, end, start):
    names = ["a.png", "my photos/b, 2.png", "ü/ç.png"]
    for name in names:
        picture(f"set/{name}")
    lines = (f"{name}{gap}{age}{end}" for name, age in zip(names, ages, strict=True))
    Path("set/list.txt").write_bytes((start + "".join(lines)).encode())
    assert found("set/list.txt", columns="label=2") == {
        x: (age, "") for x, age in zip(names, ages, strict=True)
    }


@given(
    tenths=st.lists(st.integers(-50, 1100), min_size=2, max_size=2),
    form=st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), (", ", ".")]),
    order=st.permutations(range(4)),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    start=st.sampled_from(["", "\ufeff", "Ages, as of May\n\n", "sep=;\n"]),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    slash=st.sampled_from("/\\"),
)
def test_tables_as_spreadsheets_save_them(tenths, form, order, case, start, end, slash):
    (delimiter, point), ages = form, [tenth / 10 for tenth in tenths]
    cells = [[case(heading) for heading in ("path", "age", "subject", "remark")], [""] * 4]
    cells += [[f'"x{slash}a, b.jpg"', str(age).replace(".", point), "Zoë", "1"] for age in ages]
    text = start + "".join(delimiter.join(row[i] for i in order) + end for row in cells)
    assert read(text) == ([("x/a, b.jpg", age, "Zoë") for age in ages], {})


@given(st.text(',;\t"\n\r\0 agepth.j1', max_size=40), st.sampled_from(["a.csv", "a.txt"]))
def test_any_text_gives_labels_or_a_message(text, name):
    try:
        entries, _ = read("path,age\n" * (len(text) % 2) + text, name)
    except SpdrfError as error:
        assert name in str(error)
    else:
        assert all(path and label == label for path, label, _ in entries)


def test_a_person_is_one_however_typed():
    entries, _ = read("path,age,person\na.jpg,1,Bob\nb.jpg,2,bob.\nc.jpg,3,Bo\n")
    assert [subject for _, _, subject in entries] == ["Bob", "Bob", "Bo"]


def test_a_table_without_headings():
    assert read("a.jpg;31,5;p\nb.jpg;4;n/a\n") == ([("a.jpg", 31.5, "p"), ("b.jpg", 4, "")], {})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("path,age\na.jpg,31,5\n", "more cells"),
        ('path,age\na.jpg,"1,234"\n', "fraction or thousands"),
        ("path;age\nb.jpg;1,5\na.jpg;1.234\n", "fraction or thousands"),
        ("path,age\na.jpg,\n", "not a number"),
        ("path,age\n,3\n", "expected an image's path"),
    ],
)
def test_ambiguous_cells_are_named(text, words):
    assert words in read(text)[1][text.count("\n")]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"picture,height\na.jpg,3\n", "no column that is plainly the age"),
        (b"path,age,Age\na.jpg,3,4\n", "two columns named 'age'"),
        ("path,age\né.jpg,3\n".encode("cp1252"), "save it as CSV UTF-8"),
    ],
)
def test_ambiguous_tables_are_refused(data, words):
    with pytest.raises(SpdrfError, match=words):
        read_labels(data, "labels.csv")
