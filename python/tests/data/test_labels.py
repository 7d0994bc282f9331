"""Label files that can be read in one plain way, in two, or in none."""

import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from conftest import picture
from hypothesis import given
from hypothesis import strategies as st

from spdrf import SpdrfError, prepare
from spdrf.data import listed as listed_module
from spdrf.data.ages import look_like_ages
from spdrf.data.columns import parse_columns
from spdrf.data.label_files import read_labels
from spdrf.data.people import person_key
from spdrf.data.photos import Reading
from spdrf.data.sources import find_photos


def read(heading, *rows, columns=None):
    text = "\n".join([heading, *(f"{number}.jpg,{row}" for number, row in enumerate(rows))])
    found = read_labels(text.encode(), "labels.csv", parse_columns(columns))
    assert not found.problems
    return found.entries


def source_of(path, images=None, columns=None):
    return find_photos(Path(path), Reading.of(images, columns, False))


def listed(labels, name="list.txt"):
    for path in labels:
        picture(Path(name).parent / path)
    Path(name).write_text("".join(f"{path} {label}\n" for path, label in labels.items()))
    return name


@given(st.integers(0, 999), st.sampled_from(["{}", "{:03d}", "{}.0", "{},0", " {} ", "#{}"]))
def test_a_number_is_one_person_however_typed(number, form):
    assert (
        person_key(form.format(number))
        == person_key(str(number))
        != person_key(f"{number}0" if number else "1")
    )


def test_a_name_is_one_person_however_typed():
    assert (
        len(set(map(person_key, ["Ann B", "ann  b", "Ann_B", "ANN-B.", "AnnB", "Ann\xa0B"]))) == 1
    )
    assert len(set(map(person_key, ["P007", "p_7", "P 07"]))) == 1
    assert len(set(map(person_key, ["1-23", "12-3", "123", "7.5", "75", "राम", "रमा"]))) == 7
    assert set(map(person_key, ["", "?", "N/A", "-", "-1", "unknown"])) == {""}


@pytest.mark.parametrize(
    "heading",
    [
        "participant",
        "patient_id",
        "PatientID",
        "name",
        "Subject No.",
        "id",
        "celebrity",
        "subj_idx",
        "MRN",
    ],
)
def test_the_person_under_other_headings(heading):
    entries = read(f"path,age,{heading}", "1,007", "2,7.0", "3,8")
    assert [entry.subject for entry in entries] == ["007", "007", "8"]


def test_columns_that_may_or_may_not_be_the_person():
    assert not read("path,age,id,race_id", "1,1,0", "2,2,0", "3,3,1")[0].subject
    rows = "1,a,x", "2,a,y", "3,b,y"
    with pytest.raises(SpdrfError, match=r"'kid_id' may give the person.*--columns subject=kid_id"):
        read("path,age,kid_id,note", *rows)
    with pytest.raises(SpdrfError, match="could be 'patient', 'user'; choose one with --columns"):
        read("path,age,patient,user", *rows)
    assert read("path,age,kid_id,note", *rows, columns="subject=Note")[0].subject == "x"
    assert not read("path,age,kid_id,note", *rows, columns="subject=")[0].subject


@pytest.mark.parametrize(
    ("heading", "cells", "splits"),
    [
        ("split", "train val test", "train validation test"),
        ("Set", "Training DEV Testing", "train validation test"),
        ("partition", "train_set valid test-set", "train validation test"),
        ("is_train", "1 TRUE 0", "train train test"),
        ("fold", "train val test", "train validation test"),
        ("mode", "train val test", "train validation test"),
        ("fold", "0 1 1.0", "fold_0 fold_1 fold_1"),
    ],
)
def test_splits_and_folds(heading, cells, splits):
    entries = read(f"path,age,{heading}", *(f"9,{cell}" for cell in cells.split()))
    assert [entry.split.replace(" ", "_") for entry in entries] == splits.split()


def test_splits_that_are_not_plain():
    with pytest.raises(SpdrfError, match=r"'partition' looks like a split.*--columns fold="):
        read("path,age,partition", "9,0", "9,2")
    with pytest.raises(SpdrfError, match="could be 'split', 'fold'"):
        read("path,age,split,fold", "9,train,0")
    assert not read("path,age,set", "9,wiki", columns="split=")[0].split
    assert list(
        read_labels(b"path,age,set\na.jpg,1,train\nb.jpg,1,trian\nc.jpg,1,", "x.csv").problems
    ) == [3, 4]


@given(
    st.integers(0, 7),
    st.sampled_from(",;\t"),
    st.integers(0, 2),
    st.booleans(),
    st.sampled_from([1, 3000]),
)
def test_a_quote_that_is_never_closed_is_an_error_with_its_line(
    row, delimiter, column, twice, length
):
    rows = [[f"{number}.jpg", "20", "note " * length] for number in range(12)]
    for stray in (row, row + 3)[: 1 + twice]:
        rows[stray][column] = '"' + rows[stray][column]
    text = "\n".join(map(delimiter.join, [["path", "age", "note"], *rows]))
    with pytest.raises(SpdrfError, match=f"line {row + 2}: a quote"):
        read_labels(text.encode(), "labels.csv")


def test_a_note_may_span_lines_and_hold_quotes():
    assert [x.line for x in read("path,age,note", '1,"two,\nlines"', "2,5'9\" tall", "3,")] == [
        2,
        4,
        5,
    ]


def test_wild_ages_are_bad_lines():
    labels = [*range(20, 36), 999, 2014, -1, -31]
    source = source_of(listed({f"{row}.png": label for row, label in enumerate(labels)}))
    assert [problem.split()[1:3] for problem in source.problems] == [
        ["17:", "999"], ["18:", "2014"], ["19:", "-1"], ["20:", "-31"]
    ]  # fmt: skip
    assert len(source.photos) == 16 and prepare("list.txt", "x.h5", skip_bad=True).labels_are_ages
    assert len(source_of("list.txt", columns="label=2").photos) == 20


@given(st.integers(0, 99), st.sampled_from([30, 300]))
def test_ages_are_told_from_other_labels(seed, count):
    random = np.random.default_rng(seed)
    ages = random.integers(0, 90, count).astype(float)
    for wild in (
        [],
        [-1] * (count // 2),
        random.integers(1930, 2020, count // 2),
        [-31, 999, 150],
        range(-8, 0),
        [-1] * 300,
    ):
        assert look_like_ages(np.append(ages, wild))
    for other in (
        np.linspace(-90, 90, count),
        ages / 90,
        ages * 365,
        -ages - 1,
        np.linspace(-30, 60, count),
    ):
        assert not look_like_ages(other)


@pytest.mark.parametrize(
    ("heading", "row", "columns"),
    [
        ("file_name,label,real_age", "{bit},{age}", None),
        (",id_num,age", "5,{age}", None),
        ("id_num,age", "5,{age}", None),
        ("Bild,age_std,Age in years", "2,{age}", None),
        ("file_name,apparent_age_avg,real_age", "9.5,{age}", "age=real_age"),
        ("Bild,Alter,x", "{age},1", "path=Bild,age=Alter"),
    ],
)
def test_headings_with_one_reading(heading, row, columns):
    rows = (row.format(bit=age % 2, age=age) for age in (21, 22, 23))
    entries = read(heading, *rows, columns=columns)
    assert [(entry.path, entry.label) for entry in entries] == [
        ("0.jpg", 21),
        ("1.jpg", 22),
        ("2.jpg", 23),
    ]


@pytest.mark.parametrize("heading", ["apparent_age_avg,real_age", "age,true_age", "real_age,label"])
def test_headings_with_two_list_both(heading):
    with pytest.raises(
        SpdrfError, match="could be '{}', '{}'.*--columns age=".format(*heading.split(","))
    ):
        read(f"file,{heading}", "1,2", "3,4", "5,6")
    with pytest.raises(SpdrfError, match="no column 'years'; its headings are 'file'"):
        read(f"file,{heading}", "1,2", columns="age=years")


@pytest.mark.parametrize("form", ["{row:05d}A{age}.jpg", "{age}_0_1_2017011617452512{row}.jpg"])
def test_labels_that_contradict_the_names(form):
    ages = {form.format(row=row, age=20 + row): 20 + row for row in range(10)}
    for wrong in (lambda age: age % 2, lambda age: age - 15):
        listed({name: wrong(age) for name, age in ages.items()})
        with pytest.raises(SpdrfError, match=r"10 labels .* contradict .* --columns age="):
            source_of("list.txt")
    assert source_of("list.txt", columns="age=2").photos[0].label == 5
    corrected = dict(zip(ages, [50, 60, *ages.values()][:2] + list(ages.values())[2:], strict=True))
    assert source_of(listed(corrected)).photos[0].label == 50


@pytest.mark.parametrize("name", ["20_IMG_0001.jpg", "001A20.JPG"])
def test_a_table_among_names_that_parse_too(name):
    listed({name: 20}, "set/labels.txt")
    assert "labels.txt" in source_of("set").remarks[0]
    listed({name: 34}, "set/labels.txt")
    with pytest.raises(SpdrfError, match=r"two sets of labels.*gives 34.*says 20"):
        source_of("set")
    assert source_of("set", columns="age=2").photos[0].label == 34


def test_images_finds_a_published_lists_files_where_the_match_is_unique():
    stored = "x/a.jpg.chip.jpg", "x/B.JPG", "p/1.jpg", "q/1.jpg", "p/2.jpg", "r/c.jpg", "s/c.png"
    for name in stored:
        picture(f"crops/{name}")
    names = "a.jpg", "/home/them/b.png", "D:\\data\\q\\1.jpg", "q/2.jpg", "c.jpg"
    Path("list.txt").write_text("".join(f"{name} 30\n" for name in names))
    assert "--images" in source_of("list.txt").problems[0]
    for images in ("crops", shutil.make_archive("crops", "zip", "crops")):
        source = source_of("list.txt", images)
        assert [photo.name for photo in source.photos] == [stored[0], stored[1], stored[3]]
        assert "no file" in source.problems[0] and "r/c.jpg or s/c.png" in source.problems[1]


def test_other_containers_are_read_or_named():
    picture("set/001A02.JPG")
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.writestr("./set/001A02.JPG", Path("set/001A02.JPG").read_bytes())
    assert prepare("set.zip", "faces.h5").paths == ["set/001A02.JPG"]
    with tarfile.open("set.tar.gz", "w:gz") as archive:
        archive.add("set")
    shutil.copy("set.zip", "labels.xlsx")
    for name, words in (("set.tar.gz", "unpack it"), ("labels.xlsx", "save it as CSV")):
        with pytest.raises(SpdrfError, match=words):
            source_of(name)


def test_preparing_into_the_source_twice_gives_the_same(spdrf):
    for row in range(3):
        picture(f"set/00{row}A02.JPG", row)
    Path("set/film.mp4").touch()
    first, second = (spdrf("prepare", "set", "--out", "set/faces.h5") for _ in range(2))
    assert first == f"Computing 3 cut faces; 0 are in the cache\n{second}"
    assert "passed over, as they are not images that we read: 1 .mp4" in first


def test_long_tables_are_refused_before_they_are_read(monkeypatch):
    Path("long.txt").write_text("".join(f"gone/{row}.jpg 30\n" for row in range(300_000)))
    with pytest.raises(SpdrfError, match=r"none of the first \d+ images"):
        source_of("long.txt")
    monkeypatch.setattr(listed_module, "MOST_TABLE_MB", 1)
    with pytest.raises(SpdrfError, match="over the limit of 1 MB"):
        source_of("long.txt")


def test_folders_named_train_and_test_are_the_split():
    for name in ("train/001A02.JPG", "Test/002A03.JPG"):
        picture(f"set/{name}")
    assert [photo.split for photo in source_of("set").photos] == ["test", "train"]
    assert not source_of("set", columns="split=").photos[0].split


def test_a_table_says_which_columns_it_read():
    picture("a.jpg")
    Path("x.csv").write_text("file,age_months,age,dataset\na.jpg,24,2,wiki\n")
    assert source_of("x.csv").remarks == [
        "columns read: path from 'file', age from 'age'; not read: 'age_months', 'dataset'"
    ]
    Path("x.txt").write_text("a.jpg 2 1\n")
    assert "more than `path age`" in source_of("x.txt").problems[0]
