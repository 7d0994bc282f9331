"""Getting the sources, on machines unlike this one."""

import hashlib
import os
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
