"""A model in a folder of its own, for pycaffe, for `predict` and for --weights."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from spdrf.base.errors import SpdrfError
from spdrf.base.outputs import Outputs
from spdrf.inference.deploy import Deployed
from spdrf.net import backend, nets
from spdrf.run.stored_model import CAFFEMODEL, CARD, DEPLOY, NET, StoredModel


def write_folder(deployed: Deployed, stored: StoredModel, folder: Path) -> None:
    if folder.is_file():
        raise SpdrfError(f"{folder} is a file; name a folder")
    outputs = Outputs(folder)
    outputs.refuse_users([DEPLOY, NET, CAFFEMODEL, CARD])
    _, card = stored.read_whole()
    net = deepcopy(stored.net)
    for layer in nets.layers_of(net, nets.FACE_DATA):
        layer.sample_param.source = "faces.h5"
        layer.sample_param.ClearField("weights")
    with outputs.writing(CAFFEMODEL) as scratch:
        backend.save_layers(deployed.instance, list(deployed.instance.params), scratch)
        backend.add_note(scratch, card.to_json())
    outputs.write_text(DEPLOY, str(deployed.net))
    outputs.write_text(NET, str(net))
    outputs.write_text(CARD, replace(card, seen=None).to_json())
