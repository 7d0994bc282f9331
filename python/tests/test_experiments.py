"""What a paper's experiments need: evaluating, groups, curves, figures and corrected labels."""

import csv
import json
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from conftest import altered, assert_exports_agree, edit, predictions, rows_of

from spdrf import Model, SpdrfError, audit, evaluate, report, train
from spdrf.data.groups import groups_of
from spdrf.data.synthetic import synthetic_faces


def as_files(faces, names):
    for face, name in zip(faces, names, strict=False):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(name, face.image)


def write_rows(path, rows):
    with Path(path).open("w", newline="") as file:
        table = csv.DictWriter(file, list(rows[0]))
        table.writeheader()
        table.writerows(rows)


@pytest.fixture
def table(faces):
    rows = [
        {"path": f"set/-{row}.png", "age": face.label, "subject": row // 2, "Site": "AB"[row % 2]}
        for row, face in enumerate(faces)
    ]
    rows[0]["Site"], rows[2]["Site"] = "", "a"
    as_files(faces, [row["path"] for row in rows])
    write_rows("labels.csv", rows)
    return rows


@pytest.mark.reports
def test_evaluate_gives_a_runs_own_figures_and_refuses_a_leak(spdrf, recipe, table):
    run = train("labels.csv", recipe, "run", methods="drf", by="site", report=False, quiet=True)
    spdrf("export", "run", "--caffe", "sent")
    said = spdrf("evaluate", "sent", "--data", "labels.csv", fails=True)
    assert "96 of the test faces" in said and "--skip-seen" in said
    assert not Path("evaluation").exists()

    said = spdrf("evaluate", "sent", "--data", "labels.csv", "--skip-seen", "--by", "site")
    assert "96 are left out" in said and "site B: MAE" in said
    found = evaluate("run", "labels.csv", "again", skip_seen=True, by=["site"], quiet=True)
    assert found["seen_in_training"] == {"images": 0, "of": 24}
    for name in ("mae", "cs5", "coverage", "n"):
        assert found["methods"]["drf"][name] == pytest.approx(run["methods"]["drf"][name], rel=1e-5)
    assert [x["path"] for x in predictions("evaluation")] == [x["path"] for x in predictions("run")]
    assert "Cumulative score" in Path("evaluation/report.html").read_text()
    report(["run", "evaluation", "again"])
    assert float(rows_of("report/table.csv")[2]["mae_minus_first"]) == 0

    assert "not replaced" in spdrf(
        "evaluate", "run", "--data", "labels.csv", "--out", "run", fails=True
    )
    others = [row | {"subject": f"x{row['subject']}", "age": -1e3 * row["age"]} for row in table]
    write_rows("other.csv", others)
    command = "evaluate", "run", "--data", "other.csv"
    assert "another --out" in spdrf(*command, fails=True)
    assert "not ages" in spdrf(*command, "--out", "other", fails=True)
    spdrf("evaluate", "sent", "--data", "labels.csv", "--skip-seen")
    assert Path("again/groups.csv").exists() and not Path("evaluation/groups.csv").exists()


def test_evaluate_knows_people_and_takes_a_files_test_rows(recipe, table):
    write_rows("first.csv", table[:61])
    train("first.csv", recipe, "run", methods="drf", protocol="none", quiet=True)
    write_rows("rest.csv", table[61:])
    with pytest.raises(SpdrfError, match=r"1 of the test people \(such as 30\)"):
        evaluate("run", "rest.csv", quiet=True)
    write_rows(
        "split.csv", [x | {"split": "test" if i > 99 else "train"} for i, x in enumerate(table)]
    )
    assert evaluate("run", "split.csv", quiet=True)["methods"]["drf"]["n"] == 20


@pytest.mark.reports
def test_groups(spdrf, recipe, table):
    command = ["train", "--data", "labels.csv", "--recipe", recipe, "--method", "drf", "--folds", 2]
    assert "a column 'sex'" in spdrf(*command, "--by", "sex", "--out", "run", fails=True)
    assert not Path("run").exists()
    spdrf(*command, "--by", "site", "--out", "run")
    groups = {row["group"]: row for row in rows_of("run/groups.csv")}
    assert {name: row["n"] for name, row in groups.items()} == {
        "a": "59",
        "B": "60",
        "unknown": "1",
    }
    of_b = {row["path"] for row in table if row["Site"] == "B"}
    errors = [
        float(x["prediction"]) - float(x["label"]) for x in predictions("run") if x["path"] in of_b
    ]
    assert float(groups["B"]["bias"]) == pytest.approx(np.mean(errors), abs=1e-4)
    assert float(groups["B"]["mae_low"]) < np.abs(errors).mean() < float(groups["B"]["mae_high"])
    assert groups["unknown"]["mae_low"] == "" and "By group" in Path("run/report.html").read_text()


def test_file_names_give_groups_unasked(faces):
    names = [
        "25_1_2_20170116171048641.jpg",
        "9_0_0_20170116171048642.jpg",
        "39_1_20170116174525125.jpg",
    ]
    assert groups_of(altered(faces, path=names), ["race"], np.ones(3, bool), "x") == {
        "race": ["Asian", "White", "unknown"],
        "sex": ["female", "male", "unknown"],
    }
    morph = altered(faces, path=["Album2/123456_1M54.JPG", "123457_00F23.png"])
    assert groups_of(morph, [], np.ones(2, bool), "x") == {"sex": ["male", "female"]}


@pytest.mark.slow
def test_dldl_learns_and_exports():
    results = train(out="run", methods="dldl", label_noise=0, quiet=True)["methods"]["dldl"]
    assert results["mae"] < 5 and 80 < results["coverage"] < 97
    model, faces = Model("run"), synthetic_faces(36, seed=1, count=8)
    assert_exports_agree(model, faces.file)
    ages = np.arange(-5, 85, 0.1)
    density = model.density(next(faces.images()), ages)
    assert density.sum() / 10 == pytest.approx(1, abs=0.02)
    assert density @ ages / 10 == pytest.approx(model.score(faces.file).age[0], abs=0.3)


def test_curves_logs_and_plain_output(spdrf, recipe, faces):
    edit(recipe / "solver.prototxt", r"max_iter: \d+", "max_iter: 10")
    edit(recipe / "solver.prototxt", r"display: \d+", "display: 1")
    command = ["train", "--data", faces.file, "--recipe", recipe, "--method", "sp,sp-crossfit"]
    said = spdrf(*command, "--folds", 2, "--out", "run", "--no-report")
    assert "lambda" not in said and "report.html" not in said and len(said.splitlines()) < 14
    assert Path("run/spdrf.log").read_text().count(" sp ") == 2 * 2
    assert "lambda" in spdrf(*command, "--folds", 2, "--fold", 1, "--out", "run")

    rows = [row for row in rows_of("run/losses.csv") if (row["method"], row["fold"]) == ("sp", "1")]
    assert [(x["pace"], x["step"]) for x in rows] == [
        ("1", "5"),
        ("1", "10"),
        ("2", "5"),
        ("2", "10"),
    ]
    log = Path("run/caffe.log").read_text()
    [logged] = re.findall(r"\[sp/fold-1/pace-02\] .* Iteration 9 .* loss = (\S+)", log)
    assert float(rows[-1]["loss"]) == pytest.approx(float(logged), rel=1e-4)
    assert {row["part"] for row in rows_of("run/losses.csv")} == {"", *"0123"}
    assert all(line.startswith("[") for line in log.splitlines())


@pytest.mark.parametrize("source", ["labels.csv", "all.zip", "faces.h5"])
def test_an_edited_audit_is_a_label_file(spdrf, recipe, table, source):
    marked = [x | {"split": "test" if i > 99 else "train"} for i, x in enumerate(table)]
    shutil.move("set", "-set")
    write_rows("labels.csv", [row | {"path": f"-{row['path']}"} for row in marked])
    with zipfile.ZipFile("all.zip", "w") as archive:
        for path in [Path("labels.csv"), *Path("-set").iterdir()]:
            archive.write(path)
    spdrf("prepare", "labels.csv", "--out", "faces.h5", "--size", 36)
    audit(source, recipe, "audit", quiet=True)
    rows = rows_of("audit/suspects.csv")
    tested = next(row for row in rows if row["split"] == "test")
    tested["label"] = "77"
    Path("elsewhere").mkdir()
    write_rows("elsewhere/mine.csv", [row for row in rows if row["path"] != "'-set/-0.png"])
    said = spdrf(
        "train",
        "--data",
        "elsewhere/mine.csv",
        "--recipe",
        recipe,
        "--method",
        "drf",
        "--out",
        "run",
    )
    assert "119 faces" in said and "cut faces" not in said
    labels = {row["path"]: float(row["label"]) for row in predictions("run")}
    assert list(labels) == [f"'-set/-{row}.png" for row in range(100, 120)]
    assert labels[tested["path"]] == 77


@pytest.mark.reports
@pytest.mark.slow
def test_the_tutorials_commands(spdrf, recipe, faces):
    """On drawn faces under FG-NET's names, with a tiny recipe in place of the default."""
    names = [
        f"FGNET/images/{row // 4:03d}A{x.label:02.0f}{'abcd'[row % 4]}.JPG"
        for row, x in enumerate(faces)
    ]
    as_files(faces, names)
    shutil.make_archive("FGNET", "zip", ".", "FGNET")
    others = synthetic_faces(36, seed=1, count=30)
    as_files(
        others,
        [
            f"UTKFace/{x.label:.0f}_{i % 2}_0_201701161710486{i:02d}.jpg"
            for i, x in enumerate(others)
        ],
    )
    tutorial = (Path(__file__).parents[2] / "docs/tutorial.md").read_text().replace("\\\n", "")
    commands = [shlex.split(x)[1:] for x in re.findall(r"(?m)^    (spdrf .*)", tutorial)]
    assert len(commands) >= 6
    for command in commands:
        assert "--faces" not in command or not list(Path().glob("runs/*/figures/*faces*"))
        spdrf(*command, *["--recipe", recipe] * (command[0] in ("train", "audit")))
    for named in re.findall(r"`((?:runs|audit)/[^`]*\.(?:pdf|csv|tex|html))`", tutorial):
        assert Path(named).exists(), named
    for pdf in Path("runs").glob("*/figures/*.pdf"):
        assert b"/MediaBox [ 0 0 244.8 " in pdf.read_bytes(), pdf  # One column.


def test_the_tool_for_the_papers_claims_agrees_with_its_runs(spdrf, recipe, faces):
    marked = altered(faces, split=["test" if row % 4 == 0 else "train" for row in range(120)])
    command = "train", "--data", marked.file, "--recipe", recipe, "--validation", 0.3, "--no-report"
    command += "--method", "drf,drf-long,drf-capped,sp,sp-capped"
    spdrf(*command, "--seed", "0,1", "--out", "clean")
    spdrf(*command, "--label-noise", 0.2, "--out", "noisy")
    tool = Path(__file__).parents[2] / "tools/paper_claims.py"
    printed = subprocess.check_output([sys.executable, tool, "clean", "noisy", "a.svg"], text=True)
    *clean, noisy = (
        json.loads(Path(run, "results.json").read_text())["methods"]["sp"]["mae_minus_drf_long"]
        for run in ("clean/seed-0", "clean/seed-1", "noisy")
    )
    [row] = (line for line in printed.splitlines() if line.startswith("| `sp` - `drf-long`"))
    assert row.startswith(f"| `sp` - `drf-long` | {sum(clean) / 2:+z.2f} [")
    assert f"| {clean[0]:+z.2f}, {clean[1]:+z.2f} | {noisy:+z.2f} [" in row
    assert "<svg" in Path("a.svg").read_text()
