"""A model in a folder of its own, for pycaffe, for `predict` and for --weights."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from spdrf.base.errors import SpdrfError
from spdrf.base.outputs import Outputs
from spdrf.inference.deploy import Deployed
from spdrf.net import backend, nets
from spdrf.net.scoring_net import scored_layers
from spdrf.run.run_folder import SCORING_NET
from spdrf.run.stored_model import CAFFEMODEL, CARD, DEPLOY, NET, StoredModel


def write_folder(deployed: Deployed, stored: StoredModel, folder: Path) -> None:
    if folder.is_file():
        raise SpdrfError(f"{folder} is a file; name a folder")
    outputs = Outputs(folder)
    outputs.refuse_users([DEPLOY, NET, SCORING_NET, CAFFEMODEL, CARD])
    parameters, card = stored.read_whole()
    scored = scored_layers(stored.scoring_net)
    # A head's likelihood may have parameters that its prediction does not need.
    others = {x.name for x in scored} & parameters.keys() - deployed.instance.params.keys()
    with outputs.writing(CAFFEMODEL) as scratch:
        backend.save_layers(deployed.instance, list(deployed.instance.params), scratch)
        backend.add_layers(scratch, {name: parameters[name] for name in sorted(others)})
        backend.add_note(scratch, card.to_json())
    outputs.write_text(DEPLOY, str(deployed.net))
    for name, net in ((NET, stored.net), (SCORING_NET, stored.scoring_net)):
        net = deepcopy(net)
        net.ClearField("precision")
        for layer in nets.layers_of(net, *nets.DATA):
            layer.sample_param.source = "features.h5" if card.space else "faces.h5"
            layer.sample_param.ClearField("weights")
        outputs.write_text(name, str(net))
    outputs.write_text(CARD, replace(card, seen=None).to_json())
