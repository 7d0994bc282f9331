"""Pre-trained trunks, by family. Each file here with a FAMILY is one."""

import re

from spdrf.base.errors import SpdrfError
from spdrf.base.plugins import gather
from spdrf.net import nets
from spdrf.net.backbones.interface import Builder, Family
from spdrf.net.backend import Message

BACKBONE = "Backbone"


def families() -> list[Family]:
    return list(gather(__name__, "FAMILY").values())


def family_of(architecture: str) -> Family:
    for family in families():
        if re.fullmatch(family.pattern, architecture):
            return family
    known = ", ".join(name for family in families() for name in family.architectures)
    raise SpdrfError(f"architecture '{architecture}' is not of a family that we know: {known}")


def expanded(net: Message) -> Message:
    """The net, with stock layers in place of each Backbone layer."""
    layers = []
    for each in net.layer:
        layers += _written_out(each) if each.type == BACKBONE else [each]
    return nets.with_layers(net, layers)


def _written_out(backbone: Message) -> list[Message]:
    settings = backbone.backbone_param
    if len(backbone.bottom) != 1 or len(backbone.top) != 1:
        raise SpdrfError(f"layer '{backbone.name}' takes one bottom and one top")
    family, builder = family_of(settings.architecture), Builder(settings)
    of_others = {name for each in families() for name in each.fields}.difference(family.fields)
    if unread := of_others.intersection(field.name for field, _ in settings.ListFields()):
        raise SpdrfError(f"{settings.architecture} has no use for {' or '.join(sorted(unread))}")
    if settings.architecture not in family.architectures:
        raise SpdrfError(f"a Backbone can be {', '.join(family.architectures)} of that family")
    last = family.build(builder, backbone.bottom[0], settings.architecture)
    trains = False
    for layer, blob_count in builder.layers:
        for blobs in (layer.bottom, layer.top):
            blobs[:] = [backbone.top[0] if blob == last else blob for blob in blobs]
        trains |= settings.HasField("train_from") and layer.name.startswith(settings.train_from)
        if layer.type == "BatchNorm":
            if not trains:
                layer.batch_norm_param.use_global_stats = True
        elif not trains or settings.lr_mult != 1:
            for _ in range(blob_count):
                layer.param.add(lr_mult=settings.lr_mult * trains)
    if settings.HasField("train_from") and not trains:
        examples = [layer.name for layer, blob_count in builder.layers if blob_count]
        raise SpdrfError(
            f"train_from '{settings.train_from}' starts no layer's name; they run from "
            f"'{examples[0]}' to '{examples[-1]}', and `spdrf expand` shows them all"
        )
    return [layer for layer, _ in builder.layers]
