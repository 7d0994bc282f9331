"""Only bad contents are damage, and a repair gives the unbroken run's results."""

import errno
import json
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import pytest
from conftest import append, edit, picture, predictions

from spdrf import train
from spdrf.run.pace_folder import PaceFolder
from spdrf.run.run_folder import RunFolder


@pytest.fixture
def command(spdrf, recipe, faces):
    append(recipe / "pace.prototxt", "calibration_share: 0.3")
    command = "train", "--data", faces.file, "--recipe", recipe, "--out", "run", "--no-report"
    spdrf(*command)
    return command


def inodes():
    """With the time that each pace took, since a new file may get its old number."""
    return {
        path: (path.stat().st_ino, PaceFolder(path.parent).row().get("seconds"))
        if path.stat().st_size > 100
        else None
        for path in Path("run").glob("*/fold-*/**/scores.h5")
    }


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_file_that_is_merely_open_is_not_damage(spdrf, command, mode):
    before = inodes()
    with h5py.File("run/sp/fold-0/pace-01/weights.h5", mode):
        again = subprocess.run([sys.executable, "-m", "spdrf", *map(str, command)])
        spdrf(*command)
    with h5py.File("run/sp/fold-0/pace-02/scores.h5", mode):
        subprocess.run([sys.executable, "-m", "spdrf", *map(str, command)])
    assert again.returncode == 0 and inodes() == before


def test_a_disk_that_fails_to_read_is_not_damage(spdrf, command, monkeypatch):
    read = h5py.Dataset.__getitem__

    def fail_in_a_pace(dataset, *rest):
        if dataset.name == "/given_label":
            raise OSError(errno.EIO, "Input/output error")
        return read(dataset, *rest)

    before = inodes()
    with monkeypatch.context() as patched:
        patched.setattr(h5py.Dataset, "__getitem__", fail_in_a_pace)
        assert "Input/output error" in spdrf(*command, fails=True)
    assert inodes() == before


def test_only_the_holder_of_the_lock_repairs(spdrf, command):
    Path("run/sp/fold-0/pace-02/model.caffemodel").write_bytes(b"")
    before = inodes()
    with RunFolder(Path("run")).writing_fold("sp", 0):
        assert "another process" in spdrf(*command, fails=True)
    assert inodes() == before


@pytest.mark.parametrize(
    "name",
    [
        "sp/fold-0/pace-02/model.caffemodel",
        "drf/fold-0/calibration/scores.h5",
        "drf/fold-0/pace-00/scores.h5",
        "sp-capped/fold-0/pace-01/scores.h5",
    ],
)
def test_a_repair_gives_the_unbroken_results_and_leaves_other_methods_alone(spdrf, command, name):
    expected, before = predictions("run"), inodes()
    Path("run", name).write_bytes(Path("run", name).read_bytes()[:100])
    spdrf(*command)
    assert predictions("run") == expected
    assert all(
        x["calibrated"]
        for x in json.loads(Path("run/results.json").read_text())["methods"].values()
    )
    assert {path.parts[1] for path in before if inodes()[path] != before[path]} == {
        name.split("/")[0]
    }


def test_spelling_out_defaults_does_not_block_a_resume(spdrf, command, recipe):
    edit(recipe / "net.prototxt", "batch_size: 32", "shuffle: true")
    append(recipe / "solver.prototxt", 'type: "SGD" iter_size: 1')
    append(recipe / "pace.prototxt", "cached_views: 8")
    defaults = (
        "--precision",
        "fp32",
        "--engine",
        "fast",
        "--folds",
        5,
        "--fold",
        0,
        "--validation",
        0,
    )
    assert " 0 solver steps to go" in spdrf(*command, *defaults)


@pytest.mark.parametrize("emptied", [True, False])
@pytest.mark.parametrize(
    "name",
    [
        "net.prototxt",
        "drf/method.prototxt",
        "drf/stages.json",
        "drf/scoring.prototxt",
        "drf/fold-0/pace-00/scores.h5",
        "framing.json",
    ],
)
def test_a_lost_file_is_a_message_and_the_command_restores_it(spdrf, command, name, emptied):
    expected = predictions("run")
    Path("run", name).write_bytes(b"") if emptied else Path("run", name).unlink()
    picture("a.png")
    assert "Error: " in spdrf("predict", "run", "a.png", "--method", "drf", fails=True)
    spdrf(*command)
    assert predictions("run") == expected


@pytest.mark.parametrize("text", ["[1]", '{"format": 1}', "{", '{"theme": "dark"}'])
def test_a_strangers_settings_json_is_kept(spdrf, recipe, faces, text):
    Path("runs/recipe").mkdir(parents=True)
    Path("runs/recipe/settings.json").write_text(text)
    command = "train", "--data", faces.file, "--recipe", recipe, "--method", "drf"
    spdrf(*command, "--out", "runs/recipe", fails=True)
    assert "runs/recipe-2" in spdrf(*command)
    assert [path.read_text() for path in Path("runs/recipe").iterdir()] == [text]


@pytest.mark.reports
@pytest.mark.slow
def test_edited_outputs_are_kept(spdrf, recipe, faces, caplog):
    train(faces.file, recipe, "run", methods="drf", quiet=True)
    audit = "audit", "--data", faces.file, "--recipe", recipe, "--out", "audit"
    for command, edited in (
        (("report", "run", "--out", "out"), Path("out/table.tex")),
        (("report", "run"), Path("run/table.csv")),
        (audit, Path("audit/suspects.csv")),
    ):
        spdrf(*command), spdrf(*command)
        append(edited, "mine")
        assert str(edited) in spdrf(*command, fails=True)
        assert edited.read_text().endswith("mine\n")
    Path("run/figures/cs-curves.pdf").write_text("mine")
    train(faces.file, recipe, "run", methods="drf", quiet=True)
    assert Path("run/table.csv").read_text().endswith("mine\n") and "is kept" in caplog.text
    assert Path("run/figures/cs-curves.pdf").read_text() == "mine"


def test_ctrl_c_while_starting_prints_nothing():
    program = (
        "import os, runpy, sys\n"
        "def stop(event, of): event == 'import' and of[0] == 'numpy' and os.kill(os.getpid(), 2)\n"
        "sys.addaudithook(stop)\n"
        "runpy.run_module('spdrf', run_name='__main__')"
    )
    stopped = subprocess.run([sys.executable, "-c", program, "train"], capture_output=True)
    assert (stopped.returncode, stopped.stderr) == (-signal.SIGINT, b"")


def test_a_lost_calibration_is_made_again_before_a_method_borrows_it(spdrf, command):
    expected = predictions("run")
    Path("run/drf/fold-0/calibration/scores.h5").unlink()
    Path("run/sp/fold-0/pace-02/model.caffemodel").write_bytes(b"")
    spdrf(*command)
    assert predictions("run") == expected
