"""timm's weights from Hugging Face, under Caffe's names and in Caffe's layout."""

import shlex
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from spdrf.base.errors import SpdrfError
from spdrf.base.files import read_json
from spdrf.net import backbones
from spdrf.net.pretrained import Pretrained

PREFIX = "hf:"


def download(source: str) -> Pretrained:
    """`source` is hf:REPO, or hf:REPO@REVISION for a branch, tag or commit."""
    from huggingface_hub import hf_hub_download  # Slow to import, and seldom needed.

    repo, _, asked = source.removeprefix(PREFIX).partition("@")

    def fetch(name: str, revision: str | None) -> Path:
        try:
            return Path(hf_hub_download(repo, name, revision=revision))
        except Exception as error:  # Its HTTP client's errors share no base class with its own.
            raise SpdrfError(
                f"cannot download {name} of {source}: {error}\nIf this machine is offline, first "
                f"run `spdrf fetch {shlex.quote(source)}` on one that is online and shares its "
                "home folder or its HF_HOME, such as a login node"
            ) from error

    config_file = fetch("config.json", asked or None)
    config, commit = read_json(config_file), config_file.parent.name
    try:
        family = backbones.family_of(config.get("architecture", ""))
    except SpdrfError as error:
        raise SpdrfError(f"{source}: {error}") from error
    parameters = family.convert(load_file(fetch("model.safetensors", commit)))
    first = next(iter(parameters.values()))
    first[0] = np.ascontiguousarray(first[0][:, ::-1])  # From RGB to BGR.
    name = source.removesuffix(f"@{commit}")  # Which is recorded by itself.
    return Pretrained(name, parameters, family.preprocessing(config), revision=commit)
