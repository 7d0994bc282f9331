"""Labels as this field publishes them, and tables that have two readings."""

import json
import shlex
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from conftest import label_file, photograph, predictions, rows_of
from hypothesis import given
from hypothesis import strategies as st

from spdrf import SpdrfError, audit, evaluate, predict, prepare, train
from spdrf.data import detection, detector_nets, images
from spdrf.data.columns import parse_columns
from spdrf.data.face_store import load_faces
from spdrf.data.label_files import read_labels
from spdrf.data.photos import Reading
from spdrf.data.samples import SEVERAL_FACES
from spdrf.data.sources import find_photos

QUICK = {"methods": "drf", "quiet": True}
AGES = [5 + 17 * row % 60 for row in range(30)]
PATHS = [f"{row}.png" for row in range(30)]


def read(text, columns=None, name="labels.csv"):
    return read_labels(text.encode(), name, parse_columns(columns))


def photos(path, columns=None, images=None):
    source = find_photos(Path(path), Reading.of(images, columns, False))
    assert not source.problems
    return source.photos


@pytest.mark.parametrize(
    ("text", "answers"),
    [
        ("file,age,user,name\n0.png,5,r0,n0\n1.png,22,r1,n0\n2.png,9,r0,n1", ["r0", "n0"]),
        ("file,age,user\n0.png,5,r0\n1.png,22,r1", ["r0", ""]),
        ("file,age,name,camera_id\n0.png,5,a,x\n1.png,2,a,y\n2.png,9,b,y", ["a", "x"]),
        ("file,age_at_photo,years\n0.png,5,0\n1.png,22,1", [5, 0]),
        ("file,Age,age (first visit)\n0.png,5,3", [5, 3]),
        ('file,age,"age, then"\n0.png,5,3', [5, 3]),
        ("0.png,7,5\n1.png,7,22", [7, 5]),
        ("image,mask,photo,age\na.png,b.png,c.png,5", ["a.png", "c.png"]),
    ],
)
def test_two_readings_stop_and_each_printed_line_gives_one(text, answers):
    with pytest.raises(SpdrfError) as asked:
        read(text)
    lines = [shlex.split(x)[0] for x in str(asked.value).split("--columns ")[1:]]
    for line, answer in zip(lines, answers, strict=True):
        found = read(text, line)
        assert answer in (found.entries[0].subject, found.entries[0].label, found.entries[0].path)
        assert found.remarks[0].startswith("columns read")


@pytest.mark.parametrize("columns", ["label=yaw,label=pitch", "age=a,label=b", "split=a,fold=b"])
def test_a_role_is_named_once(spdrf, columns):
    assert "give one" in spdrf("train", "--data", "x.csv", "--columns", columns, fails=True)
    twice = [word for piece in columns.split(",") for word in ("--columns", piece)]
    assert "give one" in spdrf("train", "--data", "x.csv", *twice, fails=True)


def test_columns_are_never_passed_over(recipe, faces):
    for options in ({"columns": "subject=id"}, {"images": "."}):
        with pytest.raises(SpdrfError, match="is for a label file"):
            train(faces.file, recipe, **options)
    results = train(faces.file, recipe, "run", columns="label=yaw", **QUICK)
    assert not results["settings"]["labels_are_ages"] and results["methods"]["drf"]["cs5"] is None


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("x_min,y_min,x_max,y_max,width,height", "10,20,40,60,640,480"),
        (
            "face_x0,face_y0,face_x1,face_y1,person_x0,person_y0,person_x1,person_y1",
            "10,20,40,60,1,2,3,4",
        ),
        ("Top,Left,Bottom,Right", "20,10,60,40"),
        ("bbox_x1,bbox_y1,bbox_x2,bbox_y2", "10.0,20,40,60"),
        ("x,y,w,h", "10,20,30,40"),
    ],
)
def test_boxes_under_the_usual_headings(headings, cells):
    text = f"path,age,{headings}\na.jpg,5,{cells}"
    assert read(text).entries[0].box == (10, 20, 40, 60)
    assert read(text, "box=").entries[0].box == ()


def test_boxes_that_are_not_plain():
    text = "path,age,a,b,c,d\nx.jpg,5,1,2,30,40\ny.jpg,5,-1,-1,-1,-1\nz.jpg,5,0.1,0.1,0.5,0.5"
    found = read(text, "box=a:b:c:d")
    assert found.entries[0].box == (1, 2, 30, 40) and list(found.problems) == [3, 4]
    with pytest.raises(SpdrfError, match="box=LEFT:TOP:RIGHT:BOTTOM"):
        read('path,age,bbox\nx.jpg,5,"[1, 2, 30, 40]"')
    with pytest.raises(SpdrfError, match="several boxes"):
        read("path,age,x0,y0,x1,y1,left,top,right,bottom\nx.jpg,5,1,2,30,40,1,2,9,9")


@pytest.fixture
def pair(data):
    """An adult beside a smaller child, and the child's box."""
    adult, child = (cv2.imread(str(data / f"fgnet/images/001A{x}.JPG")) for x in ("40", "05"))
    both = np.full((500, 800, 3), 128, np.uint8)
    both[:, :420], both[100:380, 520:750] = (
        cv2.resize(adult, (420, 500)),
        cv2.resize(child, (230, 280)),
    )
    cv2.imwrite("pair.png", both)
    return [face.box.round() for face in detection.find_upright_faces(both)[1]]


def test_each_row_gets_the_face_in_its_box(pair):
    rows = (
        f"pair.png,{age},{','.join(map(str, box))}\n"
        for age, box in zip((40, 5), pair, strict=True)
    )
    Path("boxes.csv").write_text("path,age,left,top,right,bottom\n" + "".join(rows))
    Path("plain.csv").write_text("path,age\npair.png,5\n")
    boxed, plain = (
        prepare("boxes.csv", "boxes.h5", size=64),
        prepare("plain.csv", "plain.h5", size=64),
    )
    expected = [cut.face.astype(float) for cut in boxed.framing.cut(cv2.imread("pair.png"))]
    for own, other, face in zip(expected, expected[::-1], boxed.images(), strict=True):
        assert np.abs(face - own).mean() < np.abs(face - other).mean() / 3
    assert list(boxed.copies) == [0, 0] and not boxed.noted(SEVERAL_FACES)
    assert plain.noted(SEVERAL_FACES) == ["pair.png"]


def test_rows_of_one_photograph_stay_together_and_keep_their_boxes(recipe):
    for row in range(15):
        photograph(PATHS[row], row)
    rows = (f"{PATHS[x // 2]},{AGES[x]},{x % 2 * 36},0,{x % 2 * 36 + 36},72\n" for x in range(30))
    Path("boxes.csv").write_text("path,age,left,top,right,bottom\n" + "".join(rows))
    faces = prepare("boxes.csv", "faces.h5", "none", 36)
    right = images.resize(cv2.imread("0.png")[:, 36:], 36)
    assert np.array_equal(next(faces.images([1])), right)
    train("faces.h5", recipe, "run", folds=3, **QUICK)
    assert len({(row["path"], row["fold"]) for row in predictions("run")}) == 15
    assert len({(row["path"], row["left"]) for row in predictions("run")}) == 30
    audit("faces.h5", recipe, quiet=True)
    again = load_faces(Path("audit/suspects.csv"), 36)
    assert np.array_equal(list(again.images()), list(faces.images()))


@pytest.mark.parametrize("around", ["", "Dev/"])
def test_the_outer_folders_give_the_split(around):
    paths = [f"{around}{x}/{y}/0.png" for x in ("train", "test") for y in ("TR", "Val", "DE")]
    found = photos(label_file("labels.csv", path=paths, age=AGES[:6]))
    assert [photo.split for photo in found] == ["train"] * 3 + ["test"] * 3


def test_groups_belong_to_their_own_rows(recipe):
    label_file("a/labels.csv", 0, path=PATHS[:8], age=AGES[:8], sex=["m"] * 8)
    options = {"test_data": "b/labels.csv", "by": "sex", **QUICK}
    label_file("b/labels.csv", 20, path=PATHS[:4], age=AGES[:4], gender=["f"] * 4)
    with pytest.raises(SpdrfError, match=r"column 'sex', which b/labels\.csv is not"):
        train("a/labels.csv", recipe, "run", **options)
    label_file("b/labels.csv", 20, path=PATHS[:4], age=AGES[:4], sex=["f"] * 4)
    assert list(
        train("a/labels.csv", recipe, "run", **options)["methods"]["drf"]["groups"]["sex"]
    ) == ["f"]


@given(st.sampled_from("\t;|"), st.sampled_from(["Age{}Path\n", "Alter{}Bild\n"]))
def test_names_may_hold_commas(delimiter, headings):
    text = headings.format(delimiter) + f"5{delimiter}img 0, copy.png\n22{delimiter}a,b.png\n"
    found = read(text, "age=1", "labels.tsv").entries
    assert [(x.path, x.label) for x in found] == [("img 0, copy.png", 5), ("a,b.png", 22)]


def test_a_folder_for_each_age_is_asked_about():
    for seed, name in enumerate(("007/a.png", "24/b.png", "24/c.png")):
        photograph(f"ages/{name}", seed)
    with pytest.raises(SpdrfError, match=r"could be people.*--columns age=folder"):
        photos("ages")
    assert [photo.label for photo in photos("ages", "age=folder")] == [7, 24, 24]


@pytest.mark.parametrize("form", ["set/{}/metadata.csv", "set/{}_list.csv"])
def test_three_files_give_three_sides(recipe, form):
    for seed, (side, count) in enumerate((("train", 8), ("validation", 3), ("test", 4))):
        paths = [f"{side}{row}.png" for row in range(count)]
        label_file(form.format(side), 10 * seed, path=paths, age=AGES[:count])
    train("set", recipe, "whole", **QUICK)
    three = {f"{side}_data": form.format(side) for side in ("validation", "test")}
    train(form.format("train"), recipe, "three", **three, **QUICK)
    for run in ("whole", "three"):
        sides = sorted(row["side"] for row in rows_of(f"{run}/splits.csv"))
        assert sides == ["test"] * 4 + ["validation"] * 3
    del three["test_data"]
    results = train(form.format("train"), recipe, "folds", folds=2, **three, **QUICK)["methods"]
    assert results["drf"]["n"] == 8 and "validation_mae" in results["drf"]


@given(
    st.lists(st.floats(0, 99), min_size=1, max_size=5),
    st.booleans(),
    st.sampled_from(["", "\ufeff"]),
)
def test_json_is_read_as_a_table(ages, as_lines, start):
    records = [
        {"img_path": f"é,{x}.png", "id_num": 0, "age": age, "x": None} for x, age in enumerate(ages)
    ]
    text = "\r\n".join(map(json.dumps, records)) if as_lines else json.dumps(records, indent=2)
    found = read(start + text, name="labels.jsonl" if as_lines else "labels.json").entries
    assert [(x.path, x.label, x.subject) for x in found] == [
        (x["img_path"], x["age"], "0") for x in records
    ]


@given(st.text('[]{}":,\n a1', max_size=30))
def test_any_json_gives_labels_or_a_message(text):
    try:
        assert not read(text, name="x.json").entries
    except SpdrfError as error:
        assert "x.json" in str(error)


def test_unknown_headings_are_listed_and_a_number_finds_its_file():
    for row in (4, 10):
        photograph(f"hands/{row:05d}.png", row)
    Path("bones.csv").write_text("id,boneage,male\n4,130,True\n10,142,False\n")
    with pytest.raises(SpdrfError, match="its headings are 'id', 'boneage', 'male'"):
        photos("bones.csv")
    found = photos("bones.csv", "path=id,label=boneage", "hands")
    assert [(x.name, x.label) for x in found] == [("00004.png", 130), ("00010.png", 142)]
    photograph("hands/004.png", 0)
    source = find_photos(Path("bones.csv"), Reading.of("hands", "path=id,label=boneage", False))
    assert "could be" in source.problems[0]


@pytest.mark.reports
def test_classes_get_a_remark_and_no_cumulative_score(spdrf, recipe):
    source = label_file("classes.csv", path=PATHS, age=[row % 8 for row in range(30)])
    said = spdrf(
        "train",
        "--data",
        source,
        "--recipe",
        recipe,
        "--method",
        "drf",
        "--folds",
        2,
        "--out",
        "run",
    )
    assert "span only 7 years" in said and "CS(5)" not in said
    assert not rows_of("run/table.csv")[0]["cs5"] and not Path("run/figures/cs-curves.pdf").exists()


@pytest.mark.parametrize(
    ("name", "words"), [("x.mat", "MATLAB"), ("x.npy", "NumPy"), ("x.parquet", "to_csv")]
)
def test_binary_label_files_are_named(spdrf, name, words):
    Path(name).write_bytes(b"\x93\xff")
    assert words in spdrf("train", "--data", name, "--recipe", "demo", fails=True)


def test_an_audits_file_has_its_sources_meaning_labels_and_order(recipe):
    label_file("poses.csv", path=PATHS, yaw=AGES)
    audit("poses.csv", recipe, columns="label=yaw", label_noise=0.3, quiet=True)
    rows = [row | {"spdrf_row": f"{row['spdrf_row']}.0"} for row in rows_of("audit/suspects.csv")]
    lines = [list(rows[0]), *(row.values() for row in rows)]
    Path("saved.csv").write_text("".join(",".join(line) + "\n" for line in lines))
    faces = load_faces(Path("saved.csv"), 36)
    assert (faces.paths, list(faces.labels), faces.labels_are_ages) == (PATHS, AGES, False)


def test_a_new_detector_cuts_again(spdrf, monkeypatch):
    command = "prepare", label_file("x.csv", path=PATHS[:2], age=AGES[:2]), "--out", "x.h5"
    assert "Computing" in spdrf(*command) and "Computing" not in spdrf(*command)
    monkeypatch.setattr(detector_nets, "VERSION", detector_nets.VERSION + 1)
    assert "Computing 2 cut faces" in spdrf(*command)


@pytest.mark.slow
def test_small_faces_get_a_note_and_min_face_finds_them(spdrf, recipe, some_of_fgnet, data):
    train(some_of_fgnet, recipe, "run", protocol="none", **QUICK)
    shutil.copytree(data / "cases/small-faces", "small")
    [tiny], [large] = (predict("run", f"small/{name}") for name in ("tiny.png", "large.jpg"))
    assert "pixels wide" in tiny.note and tiny.age > 0 and not large.note
    assert "unreliable" in spdrf("predict", "run", "small/tiny.png")
    crowd, face = np.full((3000, 4000, 3), 190, np.uint8), cv2.imread("small/large.jpg")
    for place, side in enumerate((500, 500, 120, 120)):
        crowd[1000 : 1000 + side, 400 + 800 * place :][:, :side] = cv2.resize(face, (side, side))
    assert [len(predict("run", crowd, channels="BGR", min_face=x)) for x in (None, 50)] == [2, 4]


def test_columns_name_the_headings_of_the_files_that_have_them(recipe):
    first = label_file("a.csv", 0, path=PATHS[:8], real_age=AGES[:8], apparent_age=AGES[8:16])
    test = label_file("b.csv", 20, path=PATHS[8:12], age=AGES[:4])
    train(first, recipe, "run", test_data=test, columns="age=real_age", **QUICK)
    assert [float(row["label"]) for row in predictions("run")] == AGES[:4]
    with pytest.raises(SpdrfError, match="subject=nobody is for a label file"):
        train(first, recipe, test_data=test, columns="age=real_age,subject=nobody")


def test_a_box_may_be_named_by_its_size():
    text = json.dumps([{"path": "a.jpg", "age": 5, "bbox": [10, 20, 30, 40]}])
    [entry] = read(text, "box=bbox_0:bbox_1:+bbox_2:+bbox_3", "x.json").entries
    assert entry.box == (10, 20, 40, 60)
    with pytest.raises(SpdrfError, match="takes four columns"):
        parse_columns("box=a:b:+c:d")


def test_a_model_of_other_labels_is_not_tested_on_ages(recipe):
    train(
        label_file("a.csv", 0, path=PATHS[:8], yaw=AGES[:8]),
        recipe,
        "run",
        columns="label=yaw",
        **QUICK,
    )
    both = label_file("b.csv", 20, path=PATHS[8:12], age=AGES[:4], yaw=AGES[4:8])
    with pytest.raises(SpdrfError, match="does not give ages"):
        evaluate("run", both, quiet=True)
    assert evaluate("run", both, columns="label=yaw", quiet=True)["methods"]["drf"]["n"] == 4
