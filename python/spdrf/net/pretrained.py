"""Starting weights with the settings that they were trained with, and a check that they fit."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spdrf.base.errors import SpdrfError, refuse_if_any
from spdrf.data.features import FeatureSpace
from spdrf.data.framing import Framing
from spdrf.data.identities import Seen
from spdrf.net import nets
from spdrf.net.backend import Message, Net, Parameters, proto
from spdrf.net.views import Preprocessing
from spdrf.stats.scores import Target


@dataclass(frozen=True)
class Pretrained:
    name: str
    parameters: Parameters
    preprocessing: Preprocessing | None = None  # Where their source says.
    origin: str = ""  # Their method and fold, or what their file was taken for.
    # These three are known for weights of ours.
    framing: Framing | None = None
    seen: Seen | None = None
    target: Target = Target()  # noqa: RUF009  It is frozen.
    space: FeatureSpace | None = None  # If they read features.
    gelu: str | None = None  # The form that they were trained with, where their source says.
    revision: str | None = None  # The commit, for those from a hub.
    address: str = ""  # At which any process finds these same ones.
    digest_when_whole: str = ""  # Set once their parameters are left out.

    def layers(self, names: list[str]) -> Parameters:
        return {name: self.parameters[name] for name in names}

    def without_parameters(self) -> "Pretrained":
        return replace(self, parameters={}, digest_when_whole=self.digest)

    @cached_property
    def digest(self) -> str:
        if self.digest_when_whole:
            return self.digest_when_whole
        digest = hashlib.sha256(repr(list(self.parameters)).encode())
        for blobs in self.parameters.values():
            for blob in blobs:
                digest.update(blob.data)
        return digest.hexdigest()


def _shapes(blobs: list[np.ndarray] | Net) -> list[tuple[int, ...]]:
    """Without the leading ones to which Caffe's old format pads every shape."""
    return [tuple(map(int, np.trim_zeros(np.array(list(b.shape)) - 1, "f") + 1)) for b in blobs]


def check_fit(pretrained: Pretrained | None, net: Message, model: Net) -> list[str]:
    """Return the layers that will be loaded. Caffe itself would skip a misnamed one in silence."""
    stored = pretrained.parameters if pretrained else {}
    # The loss holds only its labels' variance, which each run measures anew.
    layers = [each for each in net.layer if each.name in model.params and each.type != nets.LOSS]
    loaded = [layer.name for layer in layers if layer.name in stored]
    if pretrained and not loaded:
        raise SpdrfError(
            f"{pretrained.name} matches no layer of the net; it has: {', '.join(stored) or 'none'}"
        )
    unused = {name: _shapes(blobs) for name, blobs in stored.items() if name not in loaded}
    problems = []
    for place, layer in enumerate(layers):
        name, shapes = layer.name, _shapes(model.params[layer.name])
        if name in stored:
            if shapes != _shapes(stored[name]):
                problems.append(
                    f"layer '{name}' has shapes {shapes}, but the weights have "
                    f"{_shapes(stored[name])}; rename it to start it anew"
                )
            continue
        twins = [other for other, other_shapes in unused.items() if other_shapes == shapes]
        hint = f" (is it '{twins[0]}', mistyped?)" if twins else ""
        if nets.lacks_filler(layer):
            problems.append(f"layer '{name}' is not loaded{hint}, and has no weight_filler")
        elif pretrained and nets.is_frozen(layer, len(shapes)):
            problems.append(f"layer '{name}' is not loaded{hint}, but is frozen")
        elif twins and any(later.name in stored for later in layers[place:]):
            problems.append(f"layer '{name}' is not loaded{hint}, but layers after it are")
    forms = {proto.GELUParameter.Form.Name(x.gelu_param.form) for x in nets.layers_of(net, "GELU")}
    if pretrained and pretrained.gelu and forms and pretrained.gelu not in forms:
        problems.append(
            f"they were trained with another GELU; give the Backbone gelu: {pretrained.gelu}"
        )
    heading = f"{pretrained.name} does not fit the net" if pretrained else "the net needs --weights"
    refuse_if_any(problems, heading)
    return loaded
