import os
import re
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from spdrf import Hardware, backend, cli
from spdrf.recipe import BUILT_IN
from spdrf.synthetic import synthetic_faces

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("SPDRF_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    backend.log_to(os.devnull)
    Hardware().activate()


@pytest.fixture
def data():
    if "SPDRF_TEST_DATA" not in os.environ:
        pytest.skip("SPDRF_TEST_DATA is not set")
    return Path(os.environ["SPDRF_TEST_DATA"])


@pytest.fixture
def gpu():
    if backend.gpu_count() < 1:
        pytest.skip("no GPU")
    return 0


@pytest.fixture
def faces():
    return synthetic_faces(36, seed=0, count=120)


def edit(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text())
    assert count, f"{pattern} is not in {path}"
    path.write_text(text)


@pytest.fixture
def recipe(tmp_path):
    """The demo, cut to two paces of a few steps."""
    folder = Path(shutil.copytree(BUILT_IN / "demo", tmp_path / "recipe"))
    edit(folder / "solver.prototxt", r"max_iter: \d+", "max_iter: 6")
    edit(folder / "net.prototxt", r"leaf_update_batches: \d+", "leaf_update_batches: 3")
    (folder / "pace.prototxt").write_text("first_share: 0.5 share_step: 0.5 capped_share: 0.1\n")
    return folder


@pytest.fixture
def spdrf():
    """Runs the command line, and returns its output. A traceback fails the test."""

    def run(*arguments, fails=False):
        result = CliRunner().invoke(cli.main, list(map(str, arguments)), catch_exceptions=False)
        assert (result.exit_code != 0) == fails, result.output
        return result.output

    return run
