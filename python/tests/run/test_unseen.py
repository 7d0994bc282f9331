"""Every face that tests, validates, calibrates or is audited is one that no model has seen."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from conftest import altered, append, edit, label_file, predictions

from spdrf import Model, SpdrfError, audit, evaluate, train
from spdrf.base.files import checksum
from spdrf.data.synthetic import synthetic_faces
from spdrf.net import backend
from spdrf.run.pace_folder import PaceFolder
from spdrf.run.run_folder import RunFolder
from spdrf.run.starting_weights import read_starting_weights

RUN = RunFolder(Path("run"))
QUICK = {"methods": "drf", "quiet": True}
AGES = [5 + 17 * row % 60 for row in range(12)]


def people(name, seed, paths, subjects):
    return label_file(name, seed, path=paths, age=AGES[: len(paths)], person=subjects)


def numbered(start, count=12):
    return [f"{start}{row}.png" for row in range(count)]


@pytest.fixture
def halves(recipe):
    """300 faces, of which the model `first` has seen the first 150."""
    faces = synthetic_faces(36, seed=0, count=300)
    train(altered(faces, label=faces.labels[:150]).file, recipe, "first", protocol="none", **QUICK)
    return faces


@pytest.mark.parametrize("validation", [0, 0.2])
def test_seen_faces_neither_calibrate_nor_validate(recipe, halves, validation):
    train(
        halves.file, recipe, "run", weights="first", protocol="none", validation=validation, **QUICK
    )
    pace = RUN.pace("drf", 0, 0)
    if not validation:
        pace = PaceFolder(pace.path.with_name("calibration")).part(0)
    held_out = np.flatnonzero(pace.column("weight") == 0)
    assert len(held_out) == 60 and held_out.min() >= 150


def test_with_nobody_unseen_nothing_is_calibrated_or_validated(recipe, halves):
    options = {"weights": "first", "protocol": "none", **QUICK}
    assert not train("other.h5", recipe, "run", **options)["methods"]["drf"]["calibrated"]
    with pytest.raises(SpdrfError, match="trained on everyone who could validate"):
        train("other.h5", recipe, "again", validation=0.2, **options)


def test_given_validation_rows_that_were_seen_are_left_out(recipe, halves):
    marks = ["validation"] * 10 + ["train"] * 240 + ["validation"] * 30 + ["test"] * 20
    train(altered(halves, "split.h5", split=marks).file, recipe, "run", weights="first", **QUICK)
    pace = RUN.pace("drf", 0, 0)
    errors = np.abs(pace.scores().age - halves.labels)[250:280]
    assert pace.row()["validation_mae"] == pytest.approx(errors.mean())


def test_seen_faces_are_neither_audited_nor_cross_fitted(recipe, halves):
    with pytest.raises(SpdrfError, match=r"150 of the given faces.* an audit needs"):
        audit(halves.file, recipe, weights="first", quiet=True)
    with pytest.raises(SpdrfError, match="method sp-crossfit needs"):
        train(halves.file, recipe, weights="first", methods="sp-crossfit", protocol="none")


def test_people_whom_a_method_stopped_by_are_seen(recipe, faces):
    append(
        recipe / "pace.prototxt",
        'method { name: "own" selection: LIKELIHOOD stop_on_validation: true }',
    )
    train(faces.file, recipe, "run", methods="own", validation=0.25, quiet=True)
    for method, unseen in (("drf", 48), ("own", 24)):
        found = evaluate("run", faces.file, method, method=method, skip_seen=True, quiet=True)
        assert found["methods"][method]["n"] == unseen


@pytest.mark.parametrize("has_card", [True, False])
def test_frozen_layers_bring_their_input_and_their_history(recipe, halves, has_card):
    edit(recipe / "net.prototxt", 'name: "conv1"', r"\g<0>" + " param { lr_mult: 0 }" * 2)
    train(synthetic_faces(36, 1, 60).file, recipe, "run", weights="first", fold=0, **QUICK)
    frozen = Path("run/frozen.caffemodel")
    if not has_card:  # As before 0.4.
        layers = backend.read_caffemodel(frozen).parameters
        frozen.write_bytes(b"")
        backend.add_layers(frozen, layers)
        frozen.with_suffix(".crc").write_text(str(checksum(frozen)))
    else:
        frozen = Path(shutil.copy(frozen, "moved.caffemodel"))
    edit(recipe / "net.prototxt", r"mean_value: 128\s+scale: 0.016", "")
    assert read_starting_weights(str(frozen)).preprocessing == Model("first").card.preprocessing
    with pytest.raises(SpdrfError, match="has trained on"):
        train("other.h5", recipe, "leaky", weights=frozen, **QUICK)


def test_weights_of_unknown_scale_need_the_recipes(recipe, faces):
    Path("bare.caffemodel").touch()
    backend.add_layers(Path("bare.caffemodel"), {"conv1": [np.ones((16, 3, 3, 3)), np.ones(16)]})
    edit(recipe / "net.prototxt", r"mean_value: 128\s+scale: 0.016", "")
    with pytest.raises(SpdrfError, match="does not say how its input was scaled"):
        train(faces.file, recipe, weights="bare.caffemodel")


@pytest.mark.parametrize("names", [list("AABBCCDDEEFF"), [row // 2 for row in range(12)]])
def test_no_file_name_decides_who_is_who(recipe, names):
    odd = ["34_holiday_0012.png", *numbered("a", 11)]
    of_another_kind = [f"{row:03d}A{age:02d}.JPG" for row, age in enumerate(AGES * 2, 100)]
    test = label_file("test.csv", 50, path=of_another_kind, age=AGES * 2)
    train(people("first.csv", 0, odd, names), recipe, "run", test_data=test, **QUICK)
    for paths in (numbered("b"), ["20_1_0_20170116174525125.jpg", *numbered("c", 11)]):
        with pytest.raises(SpdrfError, match=r"6 of the test people.*--other-people"):
            evaluate("run", people("later.csv", 100, paths, names), quiet=True)


def test_other_people_with_the_same_numbers(spdrf, recipe):
    numbers = [row // 2 for row in range(12)]
    first = people("first.csv", 0, numbered("a"), numbers)
    later = people("later.csv", 100, numbered("b"), numbers)
    train(first, recipe, "run", protocol="none", **QUICK)
    found = evaluate("run", later, other_people=True, quiet=True)
    assert (found["methods"]["drf"]["n"], found["seen_in_training"]) == (12, None)
    train(later, recipe, "tuned", weights="run", other_people=True, folds=2, **QUICK)
    both = train(first, recipe, "both", test_data=later, other_people=True, **QUICK)
    assert both["seen_in_training"]["images"] == 0
    assert "12 of the test faces" in spdrf(
        "evaluate", "run", "--data", first, "--other-people", "--out", "same", fails=True
    )


def test_zero_is_reported_only_where_a_person_could_have_been_found(spdrf, recipe):
    fgnet = [f"{row // 2:03d}A{age:02d}.JPG" for row, age in enumerate(AGES)]
    morph = [f"{1000 + row}_1M{age:02d}.JPG" for row, age in enumerate(AGES)]
    sets = {
        "own": people("own.csv", 0, numbered("a"), list("AABBCCDDEEFF")),
        "nobody": label_file("nobody.csv", 20, path=numbered("b"), age=AGES),
        "fgnet": label_file("fgnet.csv", 40, path=fgnet, age=AGES),
    }
    for name, source in sets.items():
        train(source, recipe, name, protocol="none", **QUICK)
    train(sets["own"], recipe, "tuned", weights="nobody", protocol="none", **QUICK)
    others = people("others.csv", 60, numbered("c"), list("GGHHIIJJKKLL"))
    label_file("morph.csv", 80, path=morph, age=AGES)
    for model, source, seen in (
        ("own", others, {"images": 0, "of": 12}),
        ("nobody", others, None),
        ("tuned", others, None),
        ("fgnet", "morph.csv", None),
    ):
        assert evaluate(model, source, f"{model}-test", quiet=True)["seen_in_training"] == seen
    assert "cannot be matched" in spdrf("evaluate", "fgnet", "--data", "morph.csv")
    assert train(others, recipe, weights="nobody", folds=2, **QUICK)["seen_in_training"] is None


def test_a_public_photograph_is_known_by_its_name_even_if_trimmed(recipe):
    names = [f"{age}_0_1_201701161745251{row:02d}.jpg" for row, age in enumerate(AGES)]
    train(label_file("all.csv", path=names, age=AGES), recipe, "run", protocol="none", **QUICK)
    Path("trimmed").mkdir()
    for name in names:
        cv2.imwrite(f"trimmed/{name}.chip.jpg", cv2.imread(name)[9:-9, 9:-9])
    with pytest.raises(SpdrfError, match="12 of the test faces"):
        evaluate("run", "trimmed", quiet=True)


@pytest.mark.parametrize("given", [True, False])
def test_no_test_label_decides_the_mirror_or_the_noise(recipe, faces, given):
    edit(recipe / "net.prototxt", "mirror: true", "")
    marks = ["test" * given] * 20 + ["train" * given] * 100
    for labels, odd in ((faces.labels / 75, 1.02), (faces.labels, 31.5)):
        found = []
        for name in ("plain", "odd"):
            source = altered(faces, f"{name}.h5", label=labels, split=marks).file
            train(source, recipe, f"{name}-{odd}", label_noise=0.3, **QUICK)
            found.append([row["prediction"] for row in predictions(f"{name}-{odd}")])
            labels = labels.copy()
            labels[faces.paths.index(predictions(f"{name}-{odd}")[0]["path"])] = odd
        assert found[0] == found[1]


def test_real_names_in_file_names_link_people_whatever_a_column_calls_them(recipe):
    def named(start):
        return [f"{20 + row}_Al_{'ABCDEF'[row // 2]}a_{start + row:04d}.jpg" for row in range(12)]

    ages, numbers = range(20, 32), [row // 2 for row in range(12)]
    first = label_file("first.csv", 0, path=named(0), age=ages, identity=numbers)
    later = label_file("later.csv", 50, path=named(50), age=ages)
    found = train(first, recipe, "run", test_data=later, **QUICK)
    assert found["seen_in_training"] == {"images": 12, "of": 12}
    with pytest.raises(SpdrfError, match="6 of the test people"):
        evaluate("run", later, quiet=True)
    by_chance = [f"{age}_IMG_00{age}.jpg" for age in ages]  # These are not all one person.
    train(
        label_file("own.csv", 90, path=by_chance, age=ages, person=numbers),
        recipe,
        folds=6,
        **QUICK,
    )


def test_test_people_whom_a_method_stops_by_are_counted(recipe):
    own = 'method { name: "own" selection: LIKELIHOOD stop_on_validation: true }'
    append(recipe / "pace.prototxt", own)
    sets = {
        f"{side}_data": people(f"{side}.csv", seed, numbered(side), list("GGHHIIJJKKLL"))
        for side, seed in (("validation", 20), ("test", 40))
    }
    first = people("first.csv", 0, numbered("a"), list("AABBCCDDEEFF"))
    for method, seen in (("drf", 0), ("own", 12)):
        found = train(first, recipe, method, methods=method, quiet=True, **sets)
        assert found["seen_in_training"] == {"images": seen, "of": 12}
