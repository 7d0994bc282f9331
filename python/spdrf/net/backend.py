"""The one module that imports caffe."""

import functools
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import caffe
import numpy as np
from caffe import _caffe
from caffe.proto import caffe_pb2 as proto
from numpy.typing import NDArray

from spdrf.base.errors import SpdrfError
from spdrf.base.files import cache_folder

# Neither pycaffe nor the generated messages have types.
type Net = Any
type Solver = Any
type Message = Any
# Each layer's blobs, by its name. "Weights" alone always means those of samples.
type Parameters = dict[str, list[NDArray[np.float32]]]

__all__ = ["proto"]

CAFFE_VERSION: str = caffe.__version__
NOTE_LAYER = "spdrf/card"
ENGINES = ("fast", "caffe")
IMAGES_THAT_REPAY_TUNING = 200_000  # A minute or two of VGG-16 on an H100.
PRECISIONS = ("fp32", "bf16", "int8")


@dataclass(frozen=True)
class Hardware:
    """Where and how nets run.

    Attributes:
        gpu: The GPU's number, or None for the CPU.
        engine: "fast", or "caffe" for Caffe's own code. None takes the net's own.
        precision: "fp32", "bf16", or "int8" for a transformer's frozen blocks. None takes the
            net's own.
    """

    gpu: int | None = None
    engine: str | None = None
    precision: str | None = None

    @property
    def device(self) -> str:
        """As results.json records it: "cpu", or "gpu" and its number."""
        return "cpu" if self.gpu is None else f"gpu {self.gpu}"

    def activate(self) -> None:
        """Make it the device of this thread's nets."""
        if self.gpu is None:
            caffe.set_mode_cpu()
            return
        count = gpu_count()
        if count < 0:
            raise SpdrfError(
                "this build has no GPU support: put CUDA 13's nvcc on PATH, "
                "then run `SPDRF_CUDA=ON ./tools/setup.sh`"
            )
        if not 0 <= self.gpu < count:
            found = f"GPUs 0 to {count - 1}" if count else "no GPU, or no driver for CUDA 13"
            raise SpdrfError(f"there is no GPU {self.gpu}: this machine has {found}")
        with caffe_errors():
            caffe.set_device(self.gpu)
        caffe.set_mode_gpu()

    def configure(self, net: Message) -> None:
        """Write the engine and the precision into a net.

        Args:
            net: A NetParameter.
        """
        for field, choices in (("engine", ENGINES), ("precision", PRECISIONS)):
            choice = getattr(self, field)
            if choice is None:
                continue
            if choice not in choices:
                raise SpdrfError(f"{field} must be {' or '.join(choices)}, not '{choice}'")
            setattr(net, field, choice.upper())
        if net.engine == net.CAFFE and net.precision != net.FP32 and not self.precision:
            net.ClearField("precision")  # The reference has only fp32.


_running: list[tuple[Hardware, Path | str, int, bool]] = []
_one_thread = threading.RLock()


@contextmanager
def running(
    hardware: Hardware, log: Path | str = os.devnull, shards: int = 0, images: int = 0
) -> Iterator[None]:
    """Set all of Caffe's global state for a while, during which other threads wait.

    Sums are split into `shards` pieces whatever the threads, or with 0 into one for each thread.
    `images` is how many the whole work puts through convolutions, which may repay timing those.
    """

    def apply(hardware: Hardware, log: Path | str, shards: int, tunes: bool) -> None:
        _silence()
        _caffe.log_to_file(str(log))
        _caffe.set_shards(shards)
        _caffe.set_tunes_kernels(tunes)
        hardware.activate()

    with _one_thread:
        _caffe.set_tuning_folder(str(cache_folder()))
        _running.append((hardware, log, shards, images >= IMAGES_THAT_REPAY_TUNING))
        try:
            apply(*_running[-1])
            yield
        finally:
            _running.pop()
            apply(*_running[-1] if _running else (Hardware(), os.devnull, 0, True))


@functools.cache
def _silence() -> None:
    """Caffe's log would go to the terminal."""
    _caffe.log_to_file(os.devnull)


@contextmanager
def caffe_errors(context: str = "Caffe") -> Iterator[None]:
    _silence()
    try:
        yield
    except RuntimeError as error:
        raise SpdrfError(f"{context}: {error}") from error


def gpu_count() -> int:
    """-1 in a build without CUDA."""
    return int(_caffe.gpu_count())


def cpu_has_bf16() -> bool:
    return bool(_caffe.cpu_has_bf16())


def thread_count() -> int:
    return int(_caffe.thread_count())


def set_thread_count(count: int) -> None:
    _caffe.set_thread_count(count)


def synchronize() -> None:
    _caffe.synchronize()


def label_log(label: str) -> None:
    """Start each line with this, since jobs share a log."""
    _caffe.label_log(label)


def upgrade(net: Message) -> Message:
    """The net in today's syntax."""
    with caffe_errors("in the net"):
        return proto.NetParameter.FromString(_caffe.upgrade_net(net.SerializeToString()))


def filter_by_state(net: Message) -> Message:
    """The net with only the layers that its phase, level and stages include."""
    with caffe_errors("in the net"), _logging_only_warnings():
        return proto.NetParameter.FromString(_caffe.filter_net(net.SerializeToString()))


@contextmanager
def _logging_only_warnings() -> Iterator[None]:
    """Or nets that only score would fill the log with their layers."""
    before = _caffe.set_least_log_level(1)
    try:
        yield
    finally:
        _caffe.set_least_log_level(before)


@contextmanager
def _making(what: str, lean: bool) -> Iterator[None]:
    """A lean net keeps no blobs between the fast engine's layers, but those that Silence reads."""
    before = _caffe.set_lean_nets(lean)
    try:
        with caffe_errors(f"in the {what}"):
            yield
    finally:
        _caffe.set_lean_nets(before)


def make_net(definition: Message, seed: int = 0, lean: bool = True) -> Net:
    """Build a net in the phase of its own state."""
    with tempfile.NamedTemporaryFile("w", suffix=".prototxt") as file:
        print(definition, file=file, flush=True)
        caffe.set_random_seed(seed)
        with _making("net", lean), _logging_only_warnings():
            return caffe.Net(file.name, definition.state.phase)


def share(net: Net, source: Net) -> None:
    """Give the net the source's parameters, without a copy."""
    with _logging_only_warnings():
        net.share_with(source)


def make_solver(path: Path) -> Solver:
    with _making("solver", lean=True):
        return caffe.get_solver(str(path))


def collect_outputs(net: Net, blobs: list[str], batches: int) -> NDArray[np.float32]:
    """Run the net forward `batches` times. Row i has all that blobs[i] held."""
    with caffe_errors():
        return np.array(_caffe.collect_outputs(net, blobs, batches).data).reshape(len(blobs), -1)


@dataclass(frozen=True)
class Caffemodel:
    parameters: Parameters
    types: set[str]  # Of its layers.
    note: str | None


def read_caffemodel(path: Path) -> Caffemodel:
    if not path.is_file():
        raise SpdrfError(f"{path}: no such file")
    _silence()
    try:
        layers, types, texts = _caffe.read_caffemodel(str(path))
    except RuntimeError as error:
        raise SpdrfError(f"{path} is not a .caffemodel, or is cut short") from error
    parameters = {name: [blob.data for blob in blobs] for name, blobs in layers}
    return Caffemodel(parameters, set(types.values()), texts.get(NOTE_LAYER))


def add_note(path: Path, note: str) -> None:
    """Keep text in a .caffemodel, as a layer that Caffe ignores."""
    _append(path, {"name": NOTE_LAYER, "python_param": {"param_str": note}})


def add_layers(path: Path, parameters: Parameters) -> None:
    for name, values in parameters.items():
        blobs = [{"shape": {"dim": x.shape}, "data": x.ravel().tolist()} for x in values]
        _append(path, {"name": name, "blobs": blobs})


def _append(path: Path, layer: dict[str, object]) -> None:
    with path.open("ab") as file:  # Joined messages read as one.
        file.write(proto.NetParameter(layer=[layer]).SerializeToString())


def set_parameters(net: Net, parameters: Parameters) -> None:
    for name, blobs in net.params.items():
        for blob, values in zip(blobs, parameters.get(name, []), strict=False):
            blob.data[...] = values.reshape(blob.data.shape)


def load_caffemodel(net: Net, path: Path) -> list[str]:
    """Read one of our own models straight into the net, and name the layers that it filled."""
    with caffe_errors(str(path)):
        return list(_caffe.load_caffemodel(net, str(path)))


def save_layers(net: Net, names: list[str], path: Path) -> None:
    with caffe_errors(f"cannot write in {path.parent}"):
        _caffe.save_layers(net, names, str(path))


def state_of(solver: Solver) -> list[NDArray[np.float32]]:
    """Views of the weights, the momentum and the batches that await a leaf update."""
    return [blob.data for blob in _caffe.state_of(solver)]


def random_state() -> str:
    return str(_caffe.random_state())


def resume_at(solver: Solver, steps: int, random_state: str) -> None:
    _caffe.resume_at(solver, steps, random_state)


def on_gpu() -> bool:
    return bool(_caffe.on_gpu())
