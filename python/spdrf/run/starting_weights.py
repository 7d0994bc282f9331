"""What --weights can name: a hub's model, a .caffemodel, a run or an exported folder."""

from dataclasses import replace
from pathlib import Path

from spdrf.base.errors import SpdrfError
from spdrf.net import backend, hub, nets
from spdrf.net.model_card import ModelCard
from spdrf.net.pretrained import Pretrained
from spdrf.run.stored_model import model_at, open_model

_last_read: dict[str, Pretrained] = {}  # By its digest.


def read_starting_weights(source: str, recipes_own: str | None = None) -> Pretrained:
    if source.startswith(hub.PREFIX):
        found = hub.download(source)
        return replace(found, address=f"{source.partition('@')[0]}@{found.revision}")
    path = Path(source)
    if stored := open_model(path) if path.is_dir() else model_at(path):
        parameters, card = stored.read_whole()
        return Pretrained(source, parameters, card.preprocessing, card, address=stored.address)
    file, address = backend.read_caffemodel(path), str(path.absolute())
    if file.note:
        card = ModelCard.from_json(file.note, path)
        if card.lacks_frozen_layers:
            raise SpdrfError(
                f"{source} lacks its frozen layers, which stayed in its run. Give the run, or a "
                "whole model from `spdrf export RUN --caffe FOLDER`"
            )
        return Pretrained(source, file.parameters, card.preprocessing, card, address=address)
    is_ours = nets.ROUTING in file.types or any("spdrf/" in name for name in file.parameters)
    if is_ours and recipes_own and recipes_own.startswith(hub.PREFIX):
        raise SpdrfError(
            f"{source} does not record the mean and scale of its input. Give its run. Or, in a "
            "copy of the recipe, name the file as `weights` in pace.prototxt, and give the "
            "mean_value and scale that it was trained with"
        )
    return Pretrained(source, file.parameters, address=address)


def read_again(described: Pretrained, digest: str) -> Pretrained:
    """In a worker, which is sent all but their parameters."""
    if digest not in _last_read:
        _last_read.clear()
        found = read_starting_weights(described.address)
        if found.digest != digest:
            raise SpdrfError(f"{described.name} has changed since the run began")
        _last_read[digest] = found
    return replace(described, parameters=_last_read[digest].parameters)
