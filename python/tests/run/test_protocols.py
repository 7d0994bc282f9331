"""Which faces are tested, and what a run says of the people on each side."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from conftest import altered, edit, predictions, rows_of

from spdrf import Model, SpdrfError, train
from spdrf.data import images
from spdrf.data.synthetic import synthetic_faces
from spdrf.run.run_folder import RunFolder


def table(name, rows, **columns):
    """Of generated photographs, each known by its number."""
    for row in rows:
        blotches = np.random.default_rng(row).integers(0, 256, (8, 8, 3), np.uint8)
        cv2.imwrite(f"{row}.png", images.resize(blotches, 72))
    cells = {"path": [f"{row}.png" for row in rows], "age": [20 + row for row in rows], **columns}
    lines = [list(cells), *zip(*cells.values(), strict=True)]
    Path(name).write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    return name


def sides(run, fold=0):
    rows = rows_of(f"{run}/splits.csv")
    return {int(x["path"].split(".")[0]): x["side"] for x in rows if x["fold"] == str(fold)}


def test_a_split_column_is_the_split(recipe):
    table("all.csv", range(10), set=["test", "val"] * 2 + ["train"] * 6)
    results = train("all.csv", recipe, "run", methods="drf", quiet=True)
    assert sides("run") == {0: "test", 1: "validation", 2: "test", 3: "validation"}
    assert (
        results["settings"]["protocol"] == "given" and "validation_mae" in results["methods"]["drf"]
    )
    with pytest.raises(SpdrfError, match="split of its own"):
        train("all.csv", recipe, "other", folds=2)
    train("all.csv", recipe, "both", test_data="all.csv", methods="drf", quiet=True)
    assert [row["path"] for row in predictions("both")] == ["0.png", "2.png"]
    with pytest.raises(SpdrfError, match="marks rows for training"):
        train("all.csv", recipe, "x", test_data=table("b.csv", [20], split=["train"]))


def test_a_fold_column_gives_the_folds(recipe):
    train(
        table("all.csv", range(6), fold=[10, 2, 2, 1, 1, 10]),
        recipe,
        "run",
        methods="drf",
        quiet=True,
    )
    assert [list(sides("run", fold)) for fold in range(3)] == [[3, 4], [1, 2], [0, 5]]
    with pytest.raises(SpdrfError, match="needs a label file with a split"):
        train(table("plain.csv", range(6)), recipe, "other", protocol="given")


def test_copies_and_respelt_people_are_known_across_files(spdrf, recipe):
    table("train.csv", range(8), subject=["007", "Ann_B", *"abcdef"])
    table("test.csv", range(10, 14), person=["7.0", "ann  b", "x", "y"])
    Path("13.png").write_bytes(images.jpeg(cv2.imread("5.png")[:, ::-1] // 2, 60))
    command = "train", "--data", "train.csv", "--test-data", "test.csv", "--recipe", recipe
    assert "2 of the 4 test images" in spdrf(*command, "--out", "run")
    assert sides("run")[5] == "unused"


@pytest.mark.reports
@pytest.mark.parametrize(("known", "people"), [(0, "unknown"), (110, "partly unknown")])
def test_unknown_people_are_called_unknown(spdrf, recipe, faces, known, people):
    some = altered(faces, subject=[f"p{row // 2}" * (row < known) for row in range(120)])
    output = spdrf(
        "train", "--data", some.file, "--recipe", recipe, "--method", "drf", "--out", "run"
    )
    results = json.loads(Path("run/results.json").read_text())
    assert (results["people"], results["seen_in_training"]) == (people, None)
    for text in (output, Path("run/report.html").read_text()):
        assert f"People are {people}" in text and "only 1 of 5 folds" in text


@pytest.mark.reports
def test_labels_that_are_not_ages_are_neither_mirrored_nor_years(recipe, faces, monkeypatch):
    from matplotlib.figure import Figure

    named, add_axes = [], Figure.add_axes
    monkeypatch.setattr(
        Figure, "add_axes", lambda *x, **y: named.append(str(y)) or add_axes(*x, **y)
    )
    yaw = altered(faces, label=faces.labels * 2 - 75)
    train(yaw.file, recipe, "asked", methods="drf-median", quiet=True)
    edit(recipe / "net.prototxt", "mirror: true", "")
    train(yaw.file, recipe, "run", methods="drf-median", quiet=True)
    assert (
        "mirror: false"
        in (RunFolder(Path("run")).pace("drf-median", 0, 0).path / "net.prototxt").read_text()
    )
    assert [len(Model(run).card.views) for run in ("asked", "run")] == [2, 1]
    assert named and not any("years" in x or "Age" in x for x in named)
    assert "trained on labels -7" in str(Model("run"))


def test_too_many_folds_are_refused_before_the_data_is_read(recipe):
    with pytest.raises(SpdrfError, match="over the limit of 1000"):
        train("absent", recipe, protocol="random", folds=100_000)


def test_file_names_link_people_whatever_a_column_calls_them(recipe, faces):
    names = [f"{row // 4:03d}A{row % 4:02d}.JPG" for row in range(120)]
    own = altered(faces, "own.h5", path=names, subject=[f"S{row // 4}" for row in range(120)])
    test = altered(
        synthetic_faces(36, 1, 8),
        path=names[:8],
        subject=[x[:3] for x in names[:8]],
        photo=[*"abcdefgh"],
    )
    results = train(own.file, recipe, "run", test_data=test.file, methods="drf", quiet=True)
    assert results["seen_in_training"] == {"images": 8, "of": 8}
    with pytest.raises(SpdrfError, match="2 of the test people"):
        train(test.file, recipe, "other", weights="run", folds=2)


def test_a_test_set_of_other_labels_is_refused(recipe, faces):
    with pytest.raises(SpdrfError, match="run from 0 to 1, unlike the training ages"):
        train(faces.file, recipe, test_data=altered(faces, label=[0, 1, 1]).file)
