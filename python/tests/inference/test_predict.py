import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from conftest import picture, predictions, rows_of

import spdrf as api
from spdrf import Model, SpdrfError, prepare, train
from spdrf.inference import prediction


def assert_reproduced(spdrf, run, folder, method):
    spdrf("predict", run, folder, "--method", method, "--csv", "ages.csv")
    ours = {Path(x["path"]).name: x for x in rows_of("ages.csv") if x["face"] == "0"}
    stored = [row for row in predictions(run) if row["method"] == method]
    assert stored
    for row in stored:
        again = ours[Path(row["path"]).name]
        for theirs, mine in (("prediction", "age"), ("low", "low"), ("high", "high")):
            assert float(again[mine]) == pytest.approx(float(row[theirs]), abs=1e-3)


@pytest.fixture
def crops(data):
    Path("crops").mkdir()
    for file in sorted((data / "utkface").iterdir())[::60]:
        shutil.copy(file, "crops")
    return Path("crops")


@pytest.mark.parametrize("align", ["points", "detect", "none"])
def test_a_moved_run_reproduces_its_predictions(spdrf, recipe, some_of_fgnet, align):
    prepare(some_of_fgnet, "faces.h5", align, size=100)
    train("faces.h5", recipe, "run", methods="drf,drf-median", folds=3, fold=1, quiet=True)
    shutil.move("run", "moved")
    for gone in (recipe, os.environ["SPDRF_CACHE"]):
        shutil.rmtree(gone)
    Path("faces.h5").unlink()
    for method in ("drf", "drf-median"):
        assert_reproduced(spdrf, "moved", some_of_fgnet / "images", method)


def test_a_model_of_crops_frames_a_photograph_like_them(spdrf, recipe, crops):
    train(crops, recipe, "run", methods="drf,l1,sp-crossfit", quiet=True)
    for method in ("drf", "l1", "sp-crossfit"):
        assert_reproduced(spdrf, "run", crops, method)
    crop = cv2.imread(str(sorted(crops.iterdir())[40]))
    cv2.imwrite("larger.png", cv2.resize(crop, (300, 300)))
    cv2.imwrite("wide.png", cv2.copyMakeBorder(crop, 150, 250, 400, 100, cv2.BORDER_REPLICATE))
    larger, wide = prediction.predictions(Model("run"), ["larger.png", "wide.png"], "auto")
    assert (larger.left, larger.right) == (0, 300)
    assert 370 < wide.left < wide.right < 630
    assert np.abs(wide.image.astype(int) - larger.image).mean() < 20


def test_several_faces_none_and_bad_files(spdrf, recipe, some_of_fgnet):
    train(some_of_fgnet, recipe, "run", protocol="none", quiet=True)
    first, second = (cv2.imread(f"fgnet/images/{x}.JPG") for x in ("001A22", "002A20"))
    canvas = np.full((3000, 4000, 3), 128, np.uint8)
    canvas[100:700, 200:700] = cv2.resize(first, (500, 600))
    canvas[1000:2500, 2000:3200] = cv2.resize(second, (1200, 1500))
    Path("in").mkdir()
    cv2.imwrite("in/=two.jpg", canvas)
    picture("in/noise.png", size=(300, 400))
    picture("in/tiny.png", size=(1, 1))
    picture("in/thin.png", size=(2, 9000))
    output = spdrf("predict", "run", "in", "--draw", "drawn")
    assert "Model: method drf, fold 0 of run" in output
    assert output.count("no face found") == 3 and output.count("(90%: ") == 2
    assert cv2.imread("drawn/=two.ages.jpg").shape == (600 + 2 * 110, 800, 3)

    Path("in/cut.jpg").write_bytes(Path("in/=two.jpg").read_bytes()[:9000])
    assert "cut.jpg: cut short" in spdrf("predict", "run", "in", "--csv", "ages.csv", fails=True)
    large, small, *rest = rows_of("ages.csv")
    assert list(large)[:5] == ["path", "face", "age", "low", "high"]
    assert int(large["left"]) > 2000 and int(small["right"]) < 700
    assert float(large["low"]) < float(large["age"]) < float(large["high"])
    assert [(row["face"], row["age"], bool(row["note"])) for row in rest] == [("", "", True)] * 4
    assert api.predict("run", "in/=two.jpg")[1].age == pytest.approx(float(small["age"]), abs=1e-3)
    assert "no such file" in spdrf("predict", "run", "absent.jpg", fails=True)


def test_outputs_replace_only_earlier_outputs(spdrf, recipe, faces):
    train(faces.file, recipe, "run", methods="drf", quiet=True)
    pixels = picture("a.png")
    for command in (("predict", "run", "a.png", "--csv"), ("export", "run", "--onnx")):
        for _ in range(2):
            assert "not trained on real faces" in spdrf(*command, command[0])
        for precious in ("a.png", "run/predictions.csv"):
            assert "not replaced" in spdrf(*command, precious, fails=True)
    assert np.array_equal(cv2.imread("a.png"), pixels)


def test_the_model_that_answers_is_named(spdrf, recipe, faces):
    train(faces.file, recipe, "run", methods="sp,sp-crossfit", fold=2, quiet=True)
    picture("a.png")
    assert "method sp-crossfit, fold 2" in spdrf("predict", "run", "a.png")
    assert "only drf, sp, sp-crossfit" in spdrf(
        "predict", "run", "a.png", "--method", "l1", fails=True
    )
    with pytest.raises(SpdrfError, match="not finished fold 0"):
        Model("run", fold=0)


@pytest.mark.parametrize("method", ["drf", "drf-median"])
def test_the_drawn_density_is_the_models(recipe, faces, method):
    train(faces.file, recipe, "run", methods=method, quiet=True)
    model, grid = Model("run"), np.linspace(-80, 250, 3301)
    density = model.density(next(faces.images()), grid)
    scores = model.score(faces.file)
    assert density.sum() / 10 == pytest.approx(1, abs=0.03)
    at_label = np.interp(faces.labels[0], grid, density)
    assert at_label == pytest.approx(np.exp(scores.log_likelihood[0]), rel=1e-3)
