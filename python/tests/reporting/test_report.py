import os
import re
import shutil
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import numpy as np
import pytest
from conftest import altered, append, rows_of
from selenium import webdriver
from selenium.webdriver.common.by import By

from spdrf import train
from spdrf.data.synthetic import synthetic_faces
from spdrf.reporting import figures, table
from spdrf.reporting.reported_run import ReportedRun
from spdrf.run.stored_results import read_results

pytestmark = pytest.mark.reports

HOSTILE = "<img src=x onerror=document.title='run'>"
QUIET_BROWSER = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking "
    "disable-component-update disable-sync window-size=420,900"
)


@pytest.fixture
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in QUIET_BROWSER.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def address():
    """Of the test's folder. Ubuntu's Chromium is a snap, which cannot see its files."""
    with ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_page_works_alone_in_a_browser(browser, address, recipe, faces):
    append(recipe / "pace.prototxt", f"# </pre>{HOSTILE}")
    named = altered(faces, path=[f'">{HOSTILE}{row}' for row in range(120)])
    results = train(named.file, recipe, "run", folds=2, quiet=True)["methods"]
    browser.get(f"{address}/{shutil.move('run/report.html', 'alone.html')}")

    rows = [row.text.split() for row in browser.find_elements(By.CSS_SELECTOR, "#results tr")[1:]]
    assert [(row[0], row[3]) for row in rows] == [
        (x, f"{y['mae']:.2f}") for x, y in results.items()
    ]
    charts = browser.find_elements(By.CSS_SELECTOR, ".chart img")
    assert len(charts) == 6 and all(chart.size["width"] > 300 for chart in charts)
    assert browser.execute_script("return [...document.images].every(x => x.naturalWidth > 0)")
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert not browser.get_log("browser")
    assert not browser.find_elements(By.CSS_SELECTOR, "[onerror]")

    face = browser.find_element(By.CSS_SELECTOR, ".face")
    assert not face.is_displayed()
    browser.find_element(By.CSS_SELECTOR, ".run summary").click()
    assert face.is_displayed() and "predicted" in face.text
    assert "Capped in the last pace" in browser.find_element(By.TAG_NAME, "body").text
    pdfs = list(Path("run/figures").iterdir())
    assert len(pdfs) == 6 and all(pdf.read_bytes().startswith(b"%PDF") for pdf in pdfs)


def test_a_report_across_moved_runs_needs_no_data(spdrf, recipe, faces):
    runs = []
    for noise, seed in ((0, 0), (0, 1), (0, 2), (0.3, 0), (0.3, 1)):
        train(
            faces.file,
            recipe,
            "new",
            methods="drf,l1",
            seed=seed,
            label_noise=noise,
            report=False,
            quiet=True,
        )
        runs.append(shutil.move("new", f"=a_b&{noise}%{seed}"))
    shutil.rmtree(os.environ["SPDRF_CACHE"])
    spdrf("report", *runs)
    rows = rows_of("report/table.csv")
    assert [row["run"] for row in rows[::2]] == [f"'{run}" for run in runs]
    assert all(float(row["mae_low"]) < float(row["mae"]) < float(row["mae_high"]) for row in rows)
    latex = Path("report/table.tex").read_text()
    assert r"\emph{=a\_b\&0.3\%1}" in latex and "L1* & " in latex and "* Only 1 of 5 folds" in latex
    assert Path("report/figures/mae-by-noise.pdf").exists()
    assert Path("report/report.html").read_text().count(" ± ") == 1 + 4
    assert "is not the folder of a run" in spdrf("report", recipe, fails=True)
    spdrf("report", *runs[:1], "--out", "report")
    assert "has its own report" in spdrf("report", runs[0], "--out", runs[1], fails=True)
    Path("table.tex").write_text("mine")
    assert "not replaced" in spdrf("report", runs[0], "--out", ".", fails=True)
    assert Path("table.tex").read_text() == "mine"


def test_morphs_protocol_on_generated_files_is_not_passed_off_as_morph(spdrf, recipe, faces):
    Path("Album2").mkdir()
    for row, face in enumerate(faces):
        cv2.imwrite(f"Album2/{row // 4:06d}_{row % 4}M{face.label:02.0f}.JPG", face.image)
    output = spdrf(
        "train", "--data", "Album2", "--recipe", recipe, "--protocol", "random", "--out", "run"
    )
    assert "of the 120 test images" in output and "show a person who is in training" in output
    assert {row["fold"] for row in rows_of("run/splits.csv")} == set("01234")
    page = Path("run/report.html").read_text()
    assert "not run" not in page and "92.78" not in page
    assert "120 images and not 55134" in page


def test_published_figures_come_with_every_difference(recipe):
    names = [f"{row % 82:03d}A{row // 82:02d}.JPG" for row in range(1002)]
    like_fgnet = altered(synthetic_faces(36, 0, 1002), path=names, subject=[x[:3] for x in names])
    results = train(
        like_fgnet.file, recipe, "run", methods="drf", protocol="lopo", fold=3, quiet=True
    )
    page = Path("run/report.html").read_text()
    assert f"<td>DRFs</td><td>{results['methods']['drf']['mae']:.2f}</td><td>run, drf" in page
    assert "<td>DRFs</td><td>3.85</td>" in page and "Morph" not in page
    for words in (
        "only 1 of 82",
        "Weights: random",
        "max_iter 6, not 40000",
        "crop_size 32, not 224",
    ):
        assert words in page
    assert "Protocol:" not in page


def test_a_run_without_test_faces_has_a_report(recipe, faces):
    train(faces.file, recipe, "run", protocol="none", methods="sp", quiet=True)
    assert "no test figures" in Path("run/report.html").read_text()


def reported(folder):
    return ReportedRun(folder, *read_results(Path(folder)))


def test_the_pace_curve_has_a_paired_band_and_no_rounds(recipe, faces):
    results = train(faces.file, recipe, "run", methods="drf,sp,sp-crossfit", folds=2, quiet=True)
    axes = figures.mae_by_pace(run := reported("run")).axes[0]
    level, curve = axes.lines
    assert (level.get_label(), curve.get_label()) == ("DRFs", "SP-DRFs")
    start, end = (results["methods"][name] for name in ("drf", "sp"))
    assert list(curve.get_xdata()) == [0, 1, 2]
    assert curve.get_ydata()[[0, -1]] == pytest.approx([start["mae"], end["mae"]])
    (band,) = axes.collections
    last = sorted({y for x, y in band.get_paths()[0].vertices if x == 2})
    assert last == pytest.approx(start["mae"] + np.array(end["mae_minus_drf_interval"]), abs=0.25)
    assert [x.get_title() for x in figures.selected_ages(run).axes[:-1]] == ["SP-DRFs"]
    assert len(figures.training_loss(run).axes[-1].lines) == 1
    assert "<b>Round 2</b>" in Path("run/report.html").read_text()


@pytest.mark.parametrize("share", [0, 0.1])
def test_it_says_so_where_nothing_was_capped(spdrf, recipe, faces, share):
    output = spdrf(
        *("train", "--data", faces.file, "--recipe", recipe, "--out", "run", "--folds", 2),
        *("--method", "sp,sp-capped,drf-long,drf-capped", "--set", f"pace.capped_share={share}"),
    )
    page, latex = (Path("run", name).read_text() for name in ("report.html", "table.tex"))
    for line in ("sp-capped capped nothing, so it equals sp", "so it equals drf-long"):
        assert (line in output) == (line in page) == (not share)
    assert ("SP-DRFs, capped: nothing was capped" in latex) == (not share)
    labels = [line.get_label() for line in figures.cs_curves(reported("run")).axes[0].lines]
    assert ("SP-DRFs (= capped)" in labels) != ("SP-DRFs, capped" in labels) == bool(share)
    assert "<b>FAIR</b> says" in page and "MAE - drf-capped" in page


def test_what_rounds_to_zero_has_no_sign():
    shown = [table.number(x, "+.2f") for x in (-0.004, 0.004, -0.006, 0.006)]
    assert shown == ["0.00", "0.00", "-0.01", "+0.01"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
def test_the_latex_tables_fit_one_column(spdrf, recipe, faces):
    named = altered(
        faces, path=[f"{int(x.label)}_{i % 2}_0_2017{i:013}.jpg" for i, x in enumerate(faces)]
    )
    command = "train", "--data", named.file, "--recipe", recipe, "--folds", 2, "--method"
    spdrf(*command, "drf,sp-capped,sp-crossfit,sp-authors", "--out", "run", "--by", "sex")
    sweep = "--set", "solver.base_lr=0.001,0.002", "--validation", 0.3
    spdrf(*command, "drf", *sweep, "--out", "sweep")
    spdrf("report", "run", "sweep")
    inputs = ["run/table", "run/groups", "sweep/table", "report/table"]
    Path("paper.tex").write_text(
        r"\documentclass{article}\textwidth=3.25in\begin{document}"
        + "".join(rf"\input{{{name}}}\par " for name in inputs)
        + r"\end{document}"
    )
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper"], capture_output=True, text=True)
    assert done.returncode == 0 and not re.search(r"Overfull \\hbox", done.stdout), done.stdout
