"""Lets a model's Python layers run only from where its user has put them, and only unedited."""

import os
from importlib.machinery import PathFinder
from pathlib import Path

from spdrf.base.code import Code
from spdrf.base.errors import SpdrfError
from spdrf.net.backend import Message
from spdrf.net.recipe import is_importable
from spdrf.net.scoring_net import python_layers


def check_python_layers(net: Message, folder: Path, copies: list[Path]) -> None:
    """`folder` is the model's, and `copies` are where its run may keep the code that it ran."""
    asked = [Path(x).resolve() for x in os.environ.get("PYTHONPATH", "").split(os.pathsep) if x]
    is_trusted = any(entry.is_relative_to(folder.resolve()) for entry in asked)
    for layer in python_layers(net):
        module = layer.python_param.module
        ran = next((code for x in copies if (code := Code.read(x, [module])).files), None)
        files = _files_run_by(module)
        is_its_own = any(file.resolve().is_relative_to(folder.resolve()) for file in files)
        if not is_importable(module) or (is_its_own and not is_trusted):
            place = ran.folder.resolve() if ran else f"the folder that has the module {module}"
            raise SpdrfError(
                f"the model predicts through the Python layer '{layer.name}', and no code is run "
                f"from {folder}. If you trust it, put {place} on PYTHONPATH"
            )
        if ran and files:
            top = files[-1].parents[module.count(".") + (files[-1].name == "__init__.py")]
            if Code.read(top, [module]).digest != ran.digest:
                raise SpdrfError(
                    f"{files[-1]}, or a file that it imports, is not as it was when the model "
                    f"trained. Put {ran.folder.resolve()} first on PYTHONPATH"
                )


def _files_run_by(module: str) -> list[Path]:
    """Without importing anything."""
    files, places = [], None
    for name in module.split("."):
        spec = PathFinder.find_spec(name, places)
        if not spec:
            break
        files += [Path(spec.origin)] if spec.origin else []
        places = list(spec.submodule_search_locations or [])
    return files
