"""Where a command's jobs run: in its own process, in local ones, or on a Dask cluster."""

import importlib.util
import os
import resource
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from spdrf.base.errors import SpdrfError
from spdrf.net import backend
from spdrf.run import cluster, processes

LEAST_SECONDS_A_WORKER = 6  # Twice what one takes to start.


@dataclass(frozen=True)
class Workers:
    count: int | None = 1  # None: to be chosen by `for_heads`.
    scheduler: str | None = None
    gpus: Sequence[int] = ()
    asked: int | None = 1  # The count, before the GPUs had a say.

    def __post_init__(self) -> None:
        if self.count is not None and self.count < 1:
            raise SpdrfError("jobs must be at least 1")
        if self.scheduler and (self.count or 1) > 1:
            raise SpdrfError("give --jobs or --scheduler, not both")
        if self.scheduler and not importlib.util.find_spec("distributed"):
            raise SpdrfError("--scheduler needs Dask: pip install distributed")

    @staticmethod
    def of(count: int | None, scheduler: str | None, gpus: Sequence[int]) -> "Workers":
        """Several local GPUs get a job each, unless more are asked for."""
        if len(gpus) > 1 and scheduler:
            raise SpdrfError("with --scheduler, give one --gpu: the one that each worker uses")
        one_each = len(gpus) > 1 and count in (None, 1)
        return Workers(len(gpus) if one_each else count, scheduler, gpus, count)

    def without_gpus(self) -> "Workers":
        return Workers(self.asked)

    @property
    def in_process(self) -> bool:
        return (self.count or 1) == 1 and not self.scheduler

    @property
    def have_remote_gpus(self) -> bool:
        return bool(self.scheduler and self.gpus)

    @property
    def own_gpu(self) -> int | None:
        """The one that the command's own process uses."""
        return self.gpus[0] if self.gpus and not self.scheduler else None

    def for_heads(self, jobs: int, seconds: float) -> "Workers":
        """A small head gains nothing from threads, so by default each core takes jobs."""
        if self.count or self.scheduler or self.gpus:
            return self
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        # No worker needs more than this process has.
        fitting = memory // 2 // (1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        worthwhile = int(seconds / LEAST_SECONDS_A_WORKER)
        return replace(self, count=max(min(backend.thread_count(), jobs, fitting, worthwhile), 1))

    def started(self) -> AbstractContextManager[processes.Pool | cluster.Pool]:
        gpus: list[int | None] = [*self.gpus] or [None]
        if self.scheduler:
            return cluster.connected(self.scheduler, gpus[0])
        return processes.started([gpus[place % len(gpus)] for place in range(self.count or 1)])
