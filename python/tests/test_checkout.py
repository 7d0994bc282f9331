"""Getting the sources, on machines unlike this one."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def git(*arguments):
    identity = "-c", "user.name=A", "-c", "user.email=a@example.org"
    return subprocess.check_output(["git", *identity, *map(str, arguments)])


def test_without_a_mirror_the_source_comes_from_git_and_is_checked():
    git("init", "-q", "upstream")
    for text in ("pinned", "later"):
        Path("upstream/file").write_text(text)
        git("-C", "upstream", "add", "file")
        git("-C", "upstream", "commit", "-qm", text)
    pinned, later = git("-C", "upstream", "rev-parse", "HEAD~", "HEAD").decode().split()
    archive = git("-C", "upstream", "archive", "--format=tar", pinned)
    command = [ROOT / "tools/fetch_source.sh", "caffe", "gone", hashlib.sha256(archive).hexdigest()]
    command += ["out.tar", Path("upstream").absolute().as_uri()]
    no_mirror = os.environ | {"SPDRF_DEBIAN_MIRROR": Path("nowhere").absolute().as_uri()}
    refused = subprocess.run([*command, later], env=no_mirror, capture_output=True, text=True)
    assert refused.returncode and "SHA-256" in refused.stderr and not Path("out.tar").exists()
    subprocess.run([*command, pinned], env=no_mirror, check=True)
    assert Path("out.tar").read_bytes() == archive


def test_a_windows_checkout_has_the_same_bytes():
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a checkout")
    git("clone", "-q", "-c", "core.autocrlf=true", "-c", "core.symlinks=false", ROOT, "windows")
    for line in git("-C", "windows", "ls-files", "--eol", "--stage").decode().splitlines():
        mode, _, _, stored, checked_out, *_ = line.split()
        assert mode != "120000" and stored[2:] == checked_out[2:], line


def test_set_up_says_what_it_lacks_before_it_installs_anything():
    Path("bin").mkdir()  # A system without apt or conda.
    for program in ("bash", "dirname", "env", "getconf", "sed", "sort", "uname"):
        Path("bin", program).symlink_to(shutil.which(program))
    folders = {"PATH": "bin", "SPDRF_VENV": "venv", "SPDRF_BUILD": "build"}
    bare = {name: str(Path(folder).absolute()) for name, folder in folders.items()}

    def refusal(**variables):
        command = [ROOT / "tools/setup.sh"]
        done = subprocess.run(command, env=bare | variables, capture_output=True, text=True)
        assert done.returncode == 1 and len(done.stderr.splitlines()) == 1, done.stderr
        assert not Path("build").exists()
        return done.stderr

    assert "not Debian 12" in refusal() and "get micromamba" in refusal()
    assert "SPDRF_TOOLCHAIN=conda" in refusal(SPDRF_TOOLCHAIN="apt")
    assert "apt or conda" in refusal(SPDRF_TOOLCHAIN="yum")
    assert not Path("venv").exists()
    Path("venv").mkdir()
    Path("venv/created.stamp").touch()  # An earlier try with apt.
    assert "Remove" in refusal() and "SPDRF_TOOLCHAIN=conda" in refusal()
    Path("venv/conda/conda-meta").mkdir(parents=True)
    assert "was made with conda" in refusal(SPDRF_TOOLCHAIN="apt")
    Path("venv/pyvenv.cfg").write_text("version = 3.11.2\n")
    assert "has Python 3.11, but this needs 3.14" in refusal()
