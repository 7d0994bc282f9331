"""Workers on this machine, which share out its cores."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from spdrf.base.errors import SpdrfError
from spdrf.base.progress import Progress
from spdrf.net import backend


@dataclass(frozen=True)
class Pool:
    executors: list[ProcessPoolExecutor]  # Of one process each.
    gpus: Sequence[int | None]

    def workers(self) -> dict[Any, int | None]:
        """Each one's name, and its GPU."""
        return dict(enumerate(self.gpus))

    def submit(self, worker: Any, work: Callable[[Progress], None]) -> Future[None]:
        executor: ProcessPoolExecutor = self.executors[worker]
        return executor.submit(_work_until_stopped, work)


@contextmanager
def started(gpus: Sequence[int | None]) -> Iterator[Pool]:
    context = multiprocessing.get_context("spawn")  # OpenMP and CUDA do not survive a fork.
    others = set(multiprocessing.active_children())
    threads = max(backend.thread_count() // len(gpus), 1)
    with ExitStack() as held:
        executors = [ProcessPoolExecutor(1, context, _start, (threads,)) for _ in gpus]
        try:
            yield Pool(list(map(held.enter_context, executors)), gpus)
        except BaseException as error:
            for child in set(multiprocessing.active_children()) - others:
                child.terminate()  # It saves a snapshot first.
            if not isinstance(error, BrokenProcessPool):
                raise
            raise SpdrfError(
                "a worker died; if memory ran out, use fewer --jobs. Finished work is kept"
            ) from error


def _start(threads: int) -> None:
    backend.set_thread_count(threads)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent passes it on, as SIGTERM.

    def die_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)  # An orphan would hold its fold's lock against a rerun.

    threading.Thread(target=die_with_parent, daemon=True).start()


def _work_until_stopped(work: Callable[[Progress], None]) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        work(Progress(quiet=True))
    except KeyboardInterrupt:
        os._exit(1)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
