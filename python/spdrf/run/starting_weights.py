"""What --weights can name: a hub's model, a .caffemodel, a run or an exported folder."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from spdrf.net import backend, hub, nets
from spdrf.net.model_card import ModelCard
from spdrf.net.pretrained import Pretrained
from spdrf.run.stored_model import model_at, open_model

# Fine-tuning moves a first layer far less than this; unrelated ones are near 0.
KIN_CORRELATION = 0.8


def read_starting_weights(source: str, recipes_own: str | None = None) -> Pretrained:
    if source.startswith(hub.PREFIX):
        return hub.download(source)
    path = Path(source)
    if stored := open_model(path) if path.is_dir() else model_at(path):
        parameters, card = stored.read_whole()
        return Pretrained(source, parameters, card.preprocessing, card)
    file = backend.read_caffemodel(path)
    if file.note:
        card = ModelCard.from_json(file.note, path)
        return Pretrained(source, file.parameters, card.preprocessing, card)
    bare = Pretrained(source, file.parameters)
    is_ours = nets.ROUTING in file.types or any("spdrf/" in name for name in file.parameters)
    if is_ours and recipes_own and recipes_own.startswith(hub.PREFIX):
        return _with_inherited_preprocessing(bare, hub.download(recipes_own))
    return bare


def _with_inherited_preprocessing(model: Pretrained, ancestor: Pretrained) -> Pretrained:
    """For a model from before 0.3 that has left its run, and so has no record of its input."""
    name, (theirs, *_) = next(iter(ancestor.parameters.items()))
    own = model.parameters.get(name, [np.empty(0)])[0]
    if own.size == theirs.size and np.corrcoef(own.ravel(), theirs.ravel())[0, 1] > KIN_CORRELATION:
        return replace(model, preprocessing=ancestor.preprocessing)
    return model
