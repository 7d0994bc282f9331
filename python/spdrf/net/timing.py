"""Times whole solver steps of any net, on random input."""

import tempfile
import time
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path

import numpy as np

from spdrf.base.errors import SpdrfError
from spdrf.net import backend, nets
from spdrf.net.backend import Hardware, Message, Net, proto
from spdrf.net.recipe import read_net

WARM_UP_STEPS = 2
LABEL_QUANTILES = 256


class Stepper:
    """A net ready to be timed. Its Input layers are filled once, at random."""

    def __init__(
        self, net: Message, forward_only: bool, hardware: Hardware, settings: Message = None
    ) -> None:
        hardware.activate()
        net = nets.in_phase(net, "TEST" if forward_only else "TRAIN")
        # Zero weights would time work on zeros.
        for layer in filter(nets.lacks_filler, net.layer):
            getattr(layer, nets.FILLED[layer.type]).weight_filler.type = "msra"
        hardware.configure(net)
        self._step: Callable[[], object]
        if forward_only:
            self.net: Net = backend.make_net(net)
            self._step = lambda: self.net._forward(0, len(self.net.layers) - 1)
        else:
            solver = _make_solver(_with_loss(net), settings)
            self.net, self._step = solver.net, lambda: solver.step(1)
        random = np.random.default_rng(0)
        for name in self.net.inputs:
            data = self.net.blobs[name].data
            # Labels in [0, 1) suit every loss: as a class, they are class 0.
            data[...] = (
                random.normal(size=data.shape) if data.ndim > 1 else random.random(data.shape)
            )
        self.batch_size: int = next(iter(self.net.blobs.values())).shape[0]
        self.seconds_a_step(WARM_UP_STEPS)

    def seconds_a_step(self, steps: int) -> float:
        with backend.caffe_errors():
            backend.synchronize()
            started = time.perf_counter()
            for _ in range(steps):
                self._step()
            backend.synchronize()
        return (time.perf_counter() - started) / steps


def time_net(
    path: Path, iterations: int, forward_only: bool, hardware: Hardware
) -> tuple[float, int]:
    """Seconds a step, and the batch size."""
    net = read_net(path)
    if not net.layer:
        raise SpdrfError(f"{path} has no layers")
    with backend.running(hardware, images=backend.IMAGES_THAT_REPAY_TUNING):
        stepper = Stepper(with_random_input(net), forward_only, hardware)
        return stepper.seconds_a_step(iterations), stepper.batch_size


def with_random_input(net: Message) -> Message:
    result = deepcopy(net)
    for layer in nets.layers_of(result, *nets.DATA):
        side = layer.face_param.crop_size or layer.face_param.face_size
        if not side and layer.type == nets.FACE_DATA:
            raise SpdrfError(f"layer '{layer.name}' needs a crop_size or face_size to be timed")
        if layer.type == nets.FEATURE_DATA and not layer.feature_param.shape:
            raise SpdrfError(f"layer '{layer.name}' needs a feature_param shape to be timed")
        batch = layer.sample_param.batch_size
        own = [[batch, *shape.dim] for shape in layer.feature_param.shape]
        shapes = [*(own or [[batch, 3, side, side]]), [batch], [batch], [LABEL_QUANTILES]]
        layer.type = "Input"
        for shape in shapes[: len(layer.top)]:
            layer.input_param.shape.add(dim=shape)
    return result


def _with_loss(net: Message) -> Message:
    """Give a deploy net something to descend."""
    if not any(map(nets.is_loss, net.layer)):
        output = net.layer[-1].top[0]
        net.layer.add(
            name="spdrf/loss", type="BNLL", bottom=[output], top=["spdrf/loss"], loss_weight=[1e-3]
        )
    return net


def _make_solver(net: Message, given: Message) -> backend.Solver:
    settings = proto.SolverParameter(lr_policy="fixed", momentum=0.9, weight_decay=5e-4)
    if given:
        settings.CopyFrom(given)
    settings.MergeFrom(proto.SolverParameter(net_param=net, base_lr=1e-5, random_seed=0))
    with tempfile.NamedTemporaryFile("w", suffix=".prototxt") as file:
        print(settings, file=file, flush=True)
        return backend.make_solver(Path(file.name))
