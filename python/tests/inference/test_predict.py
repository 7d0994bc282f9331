import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from conftest import picture, predictions, rows_of
from PIL import Image

import spdrf as api
from spdrf import Model, SpdrfError, prepare, train
from spdrf.data import detector_nets, images
from spdrf.data.face_store import load_faces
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
@pytest.mark.slow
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


def test_pixel_size_decides_nothing(recipe, crops):
    train(crops, recipe, "run", methods="drf", quiet=True)
    model, files = Model("run"), sorted(crops.iterdir())
    first, second = (cv2.imread(str(files[row]))[..., ::-1] for row in (40, 90))
    loose = cv2.copyMakeBorder(first, 150, 150, 150, 150, cv2.BORDER_REPLICATE)
    two = cv2.copyMakeBorder(np.hstack([first, second]), 130, 130, 30, 30, cv2.BORDER_CONSTANT)
    for side in (200, 201):
        blank, one, *both = api.predict(
            model, [images.resize(x, side) for x in (loose * 0, loose, two)]
        )
        assert (blank.note, len(both)) == ("no face found", 2)
        assert one.right - one.left < 110


def test_scenes_among_crops_are_cut_like_them(crops):
    names = [file.name for file in sorted(crops.iterdir())]
    before = np.array(list(prepare(crops, "before.h5", size=32).images()), int)
    for name in names[::9]:
        scene = cv2.copyMakeBorder(
            cv2.imread(f"crops/{name}"), 90, 200, 250, 60, cv2.BORDER_REPLICATE
        )
        cv2.imwrite(f"crops/{name}", scene)
    after = np.array(list(prepare(crops, "after.h5", size=32).images()))
    assert np.median(np.abs(after - before).mean((1, 2, 3))[::9]) < 15
    assert np.array_equal(after, list(load_faces(crops, 32).images()))


@pytest.mark.parametrize("kind", ["some_of_fgnet", "crops"])
@pytest.mark.slow
def test_a_turned_photograph_gets_the_upright_answer(recipe, request, kind):
    source = request.getfixturevalue(kind)
    train(source, recipe, "run", methods="drf", protocol="none", quiet=True)
    photos = [cv2.imread(str(x)) for x in sorted(source.rglob("*.[jJ]*"))[:40:2]]
    model = Model("run")
    upright = api.predict(model, photos, channels="BGR")
    for turns in (1, 2, 3):
        found = {
            x.path: x
            for x in api.predict(model, [np.rot90(x, turns) for x in photos], channels="BGR")
            if x.face == 0
        }
        same = [x for x in upright if x.path in found and abs(found[x.path].age - x.age) < 1e-3]
        assert len(same) >= 0.9 * len(photos)
        photo, face = photos[int(same[0].path[7:-1])], found[same[0].path]
        inside = np.zeros(photo.shape[:2], bool)
        inside[max(same[0].top, 0) : same[0].bottom, max(same[0].left, 0) : same[0].right] = True
        assert (
            np.rot90(inside, turns)[
                max(face.top, 0) : face.bottom, max(face.left, 0) : face.right
            ].mean()
            > 0.97
        )


def test_arrays_pil_images_and_bytes_get_ages_and_the_training_range(spdrf, recipe, faces):
    train(faces.file, recipe, "run", methods="drf", protocol="none", quiet=True)
    rgb, model = picture("a.png")[..., ::-1], Model("run")
    [expected] = api.predict(model, "a.png")
    forms = rgb, rgb / 255, rgb[None], Image.open("a.png"), Path("a.png").read_bytes()
    for form in (*forms, list(forms)):
        assert {round(face.age, 3) for face in api.predict(model, form)} == {round(expected.age, 3)}
    assert "height x width x 3" in api.predict(model, rgb.transpose(2, 0, 1))[0].note
    with pytest.raises(SpdrfError, match="not <class 'int'>"):
        api.predict(model, 3)
    assert (expected.trained_from, expected.trained_to) == (faces.labels.min(), faces.labels.max())
    assert f"trained on ages {faces.labels.min():g} to 75" in spdrf("predict", "run", "a.png")


def test_every_format_in_a_folder_is_read_or_counted(spdrf, recipe, faces, data):
    train(faces.file, recipe, "run", methods="drf", quiet=True)
    Path("in").mkdir()
    drawn = Image.fromarray(next(faces.images()))
    for ending in ("avif", "gif", "mpo"):
        drawn.save(f"in/a.{ending}")
    shutil.copy(data / "cases/heic-photo/drawn.heic", "in/a.HEIC")
    Path("in/a.jxl").touch()
    output = spdrf("predict", "run", "in")
    assert (
        output.count("face 0:") == 4
        and "passed over, as they are not images that we read: 1 .jxl" in output
    )


def test_the_detector_is_the_same_from_a_cache_that_is_new_damaged_or_cannot_be_written(
    monkeypatch,
):
    patch = {"rgb": np.random.default_rng(0).uniform(0, 255, (1, 24, 24, 3)).astype(np.float32)}
    answers = [detector_nets.load("rnet").run(None, patch)[0] for _ in range(2)]
    [stored] = Path("cache/detector").glob("*.onnx")
    stored.write_bytes(stored.read_bytes()[:-100])
    answers.append(detector_nets.load("rnet").run(None, patch)[0])
    monkeypatch.setenv("SPDRF_CACHE", str(stored.absolute() / "in a file"))
    answers.append(detector_nets.load("rnet").run(None, patch)[0])
    assert answers[0].any() and all(np.array_equal(x, answers[0]) for x in answers)
