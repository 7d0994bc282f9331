"""What --weights can name: a hub's model, a file of weights, or one of our models."""

from dataclasses import replace
from pathlib import Path

from spdrf.base.errors import SpdrfError
from spdrf.base.files import read_json
from spdrf.data.identities import Seen
from spdrf.net import backend, hub, keras_files, nets, tensor_files
from spdrf.net.model_card import ModelCard, TrunkCard, read_card
from spdrf.net.pretrained import Pretrained
from spdrf.run.run_folder import CONSTANT_LAYERS, RunFolder
from spdrf.run.stored_model import BUILT_IN, model_at, open_model
from spdrf.run.unread_weights import refuse_if_unread

_last_read: dict[str, Pretrained] = {}  # By its digest.


def read_starting_weights(source: str, recipes_own: str | None = None) -> Pretrained:
    if source.startswith(hub.PREFIX):
        found = hub.download(source)
        return replace(found, address=f"{source.partition('@')[0]}@{found.revision}")
    path = Path(source)
    refuse_if_unread(path)
    if path.suffix.lower() in keras_files.SUFFIXES and not path.is_dir():
        return replace(keras_files.read_vgg_face(path), address=str(path.absolute()))
    if path.suffix.lower() == tensor_files.SUFFIX:
        beside = path.with_name("config.json")  # As timm saves a model.
        config = read_json(beside) if path.name in hub.file_names() and beside.is_file() else {}
        return replace(
            tensor_files.read_tensors(path, source, config), address=str(path.absolute())
        )
    names_a_model = path.is_dir() or source.startswith(BUILT_IN)
    if stored := open_model(path) if names_a_model else model_at(path):
        parameters, card = stored.read_whole()
        return _with_card(Pretrained(source, parameters, address=stored.address), card)
    file = backend.read_caffemodel(path)
    bare = Pretrained(source, file.parameters, address=str(path.absolute()))
    if own := read_card(file.note, path) if file.note else _card_of_older_frozen_layers(path):
        if isinstance(own, ModelCard) and own.lacks_frozen_layers:
            raise SpdrfError(
                f"{source} lacks its frozen layers, which stayed in its run. Give the run, or a "
                "whole model from `spdrf export RUN --caffe FOLDER`"
            )
        return _with_card(bare, own)
    if nets.ROUTING not in file.types and not any("spdrf/" in name for name in file.parameters):
        return bare
    if recipes_own and recipes_own.startswith(hub.PREFIX):
        raise SpdrfError(
            f"{source} does not record the mean and scale of its input. Give its run. Or, in a "
            "copy of the recipe, name the file as `weights` in pace.prototxt, and give the "
            "mean_value and scale that it was trained with"
        )
    return replace(bare, seen=Seen.unrecorded())


def _with_card(bare: Pretrained, card: ModelCard | TrunkCard) -> Pretrained:
    seen = card.seen
    if seen and not seen.registers:  # An older record, which may lack some people.
        seen |= Seen.unrecorded()
    known = replace(bare, preprocessing=card.preprocessing, framing=card.framing, seen=seen)
    if isinstance(card, TrunkCard):
        return known
    origin = f"method {card.method.name}, fold {card.fold}"
    seen = seen or Seen.unrecorded()
    return replace(known, seen=seen, target=card.target, origin=origin, space=card.space)


def _card_of_older_frozen_layers(path: Path) -> TrunkCard | None:
    """Their run says what they are. Whatever its models saw, they may have seen before."""
    run = RunFolder(path.resolve().parent)
    if path.resolve().name != CONSTANT_LAYERS or not run.exists:
        return None
    model = open_model(run.path)
    seen = None if run.settings().get("weights_revision") else model.seen() or Seen.unrecorded()
    return TrunkCard(model.card.preprocessing, model.card.framing, seen)


def read_again(described: Pretrained) -> Pretrained:
    """In a worker, which is sent all but their parameters."""
    if (digest := described.digest) not in _last_read:
        _last_read.clear()
        found = read_starting_weights(described.address)
        if found.digest != digest:
            raise SpdrfError(f"{described.name} has changed since the run began")
        _last_read[digest] = found
    return replace(described, parameters=_last_read[digest].parameters)
