"""Steps a solver to its end, with snapshots from which it goes on exactly."""

import math
import signal
import threading
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

import numpy as np

from spdrf.base.errors import SpdrfError
from spdrf.base.files import log, replacing, write_text
from spdrf.net import backend
from spdrf.net.backend import Message, Solver

SECONDS_BETWEEN_CHECKS = 0.5
LOSSES, LOSSES_KEPT, FEWEST_STEPS_A_LOSS = "loss.csv", 50, 5
# Routing saturates long before this, and then a diverged net's loss stays finite.
LARGEST_SANE_FEATURE = 1e5
UNUSED_FIELDS = [
    "net",
    "test_net",
    "test_net_param",
    "test_state",
    "test_iter",
    "test_interval",
    "snapshot",
]


def settings_from(recipes: Message) -> Message:
    """For the active device, and without what the driver does by itself: testing and saving."""
    settings = deepcopy(recipes)
    for field, _ in recipes.ListFields():
        if field.name in UNUSED_FIELDS:
            settings.ClearField(field.name)
    settings.solver_mode = "GPU" if backend.on_gpu() else "CPU"
    return settings


def solve(
    solver: Solver,
    folder: Path,
    features: str,
    snapshot_seconds: float,
    on_steps: Callable[[int], None],
) -> None:
    """Go on from the newest whole snapshot in `folder`. Ctrl-C and SIGTERM save one, and raise.

    At the end it writes the loss of some evenly spaced steps there.
    """
    losses = _restore(solver, folder)
    on_steps(solver.iter)
    net, steps = solver.net, solver.param.max_iter
    watched = net.blobs[features]
    terms = [(net.blobs[name], weight) for name, weight in net.blob_loss_weights.items() if weight]
    between_losses = min(max(math.ceil(steps / LOSSES_KEPT), FEWEST_STEPS_A_LOSS), steps)
    chunk, saved_at = 1, time.monotonic()
    with _stops_deferred() as stop:
        while solver.iter < steps:
            to_next_loss = between_losses - solver.iter % between_losses
            count, started = min(chunk, to_next_loss, steps - solver.iter), time.monotonic()
            with backend.caffe_errors("in the solver"):
                solver.step(count)
            if not np.abs(watched.data).max() < LARGEST_SANE_FEATURE:
                raise diverged(f"by step {solver.iter} of {folder}")
            if count == to_next_loss:
                losses.append(float(sum(weight * blob.data.sum() for blob, weight in terms)))
            try:
                on_steps(count)
            except KeyboardInterrupt:  # Its way to stop where no signal reaches.
                stop.set()
            if count == chunk and time.monotonic() - started < SECONDS_BETWEEN_CHECKS / 2:
                chunk *= 2
            stopping = stop.is_set()
            if stopping or time.monotonic() - saved_at >= snapshot_seconds:
                _save(solver, folder, losses)
                saved_at = time.monotonic()
            if stopping:
                break
    if stop.is_set():
        raise KeyboardInterrupt
    # Counted from the end, since an older snapshot has none.
    at = range(between_losses, steps + 1, between_losses)[::-1]
    lines = [f"{step},{loss:.6g}\n" for step, loss in zip(at, reversed(losses), strict=False)]
    write_text(folder / LOSSES, "step,loss\n" + "".join(reversed(lines)))


def diverged(when: str) -> SpdrfError:
    return SpdrfError(
        f"training diverged {when}; lower base_lr in solver.prototxt. Finished paces are kept"
    )


def snapshots(folder: Path) -> list[Path]:
    """Newest first."""
    return sorted(folder.glob("snapshot-*.npz"), reverse=True)


def _save(solver: Solver, folder: Path, losses: list[float]) -> None:
    path = folder / f"snapshot-{solver.iter:010d}.npz"
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(
            file,
            *backend.state_of(solver),
            steps=solver.iter,
            random=backend.random_state(),
            losses=losses,
        )
    for old in snapshots(folder)[2:]:
        old.unlink()


def _restore(solver: Solver, folder: Path) -> list[float]:
    """Returns the losses so far."""
    for path in snapshots(folder):
        state = backend.state_of(solver)
        try:
            with zipfile.ZipFile(path) as archive:
                # NumPy parses an array's header before the archive has checked it.
                if archive.testzip():
                    raise ValueError("a checksum differs")
            with np.load(path) as file:
                stored = [file[f"arr_{i}"].reshape(blob.shape) for i, blob in enumerate(state)]
                steps, random_state = int(file["steps"]), str(file["random"])
                losses: list[float] = file["losses"].tolist() if "losses" in file else []
        except (zipfile.BadZipFile, ValueError, KeyError, OSError, EOFError, RuntimeError) as error:
            log.warning(f"{path} is damaged ({error}); going on from the state before it")
            path.unlink()
            continue
        for blob, values in zip(state, stored, strict=True):
            blob[...] = values
        backend.resume_at(solver, steps, random_state)
        return losses
    return []


@contextmanager
def _stops_deferred() -> Iterator[threading.Event]:
    """Note the signals that would raise KeyboardInterrupt. A program's own handlers stay."""
    stop = threading.Event()
    on_main = threading.current_thread() is threading.main_thread()
    taken = [
        number
        for number in (signal.SIGINT, signal.SIGTERM)
        if on_main and signal.getsignal(number) is signal.default_int_handler
    ]
    for number in taken:
        signal.signal(number, lambda *_: stop.set())
    try:
        yield stop
    finally:
        for number in taken:
            signal.signal(number, signal.default_int_handler)
