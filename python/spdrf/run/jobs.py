"""Runs jobs, each one method on one fold, in other processes: local ones, or a Dask cluster's."""

import functools
import importlib.util
import multiprocessing
import os
import resource
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from spdrf.base.errors import SpdrfError
from spdrf.base.progress import Progress
from spdrf.net import backend
from spdrf.run import cluster
from spdrf.run.experiment import Experiment
from spdrf.run.inputs import Inputs
from spdrf.run.options import Options
from spdrf.run.run_folder import RunFolder

LEAST_SECONDS_A_WORKER = 6  # Twice what one takes to start.

# Caffe's state is shared within a process, and a Dask worker may have several threads.
_one_at_a_time = threading.Lock()
_own_gpu: int | None = None


@dataclass(frozen=True)
class Job:
    options: Options
    contents: str  # Tells apart runs whose files have the same names, in a worker that lives on.
    inputs: str  # The same, of only their data and weights.
    run: Path
    method: str
    fold: int


@dataclass(frozen=True)
class Workers:
    count: int | None = 1  # None: to be chosen by `for_heads`.
    scheduler: str | None = None
    gpus: Sequence[int] = ()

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
        return Workers(
            len(gpus) if len(gpus) > 1 and count in (None, 1) else count, scheduler, gpus
        )

    @property
    def in_process(self) -> bool:
        return (self.count or 1) == 1 and not self.scheduler

    def for_heads(self, jobs: int, seconds: float) -> "Workers":
        """A small head gains nothing from threads, so by default each core takes jobs."""
        if self.count or self.scheduler or self.gpus:
            return self
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        # No worker needs more than this process has.
        fitting = memory // 2 // (1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        worthwhile = int(seconds / LEAST_SECONDS_A_WORKER)
        return replace(self, count=max(min(backend.thread_count(), jobs, fitting, worthwhile), 1))


def spread(needs: dict[Job, Job | None], workers: Workers, on_done: Callable[[Job], None]) -> None:
    """Run each job once the one that it needs, if that is listed, is done."""
    followers: dict[Job | None, list[Job]] = {}
    for job, needed in needs.items():
        followers.setdefault(needed if needed in needs else None, []).append(job)
    work = _work_on_a_cluster if workers.scheduler else _work_until_stopped
    with cluster.connected(workers.scheduler) if workers.scheduler else _local(workers) as executor:
        running: dict[Future[None], Job] = {}

        def submit_after(done: Job | None) -> None:
            for job in followers.get(done, []):
                running[executor.submit(work, job)] = job

        submit_after(None)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                future.result()
                job = running.pop(future)
                on_done(job)
                submit_after(job)


def _work(job: Job, progress: Progress) -> None:
    run = RunFolder(job.run)
    options = job.options
    if _own_gpu is not None:
        options = replace(options, hardware=replace(options.hardware, gpu=_own_gpu))
    with _one_at_a_time:
        if not run.net_file.exists():
            raise SpdrfError(f"a worker cannot see {job.run}; workers need a shared file system")
        experiment = _load(options, job.contents, job.inputs)
        options.hardware.activate()
        if conflict := run.changes(experiment.settings, [experiment.methods[job.method]]):
            raise SpdrfError(f"unlike what a worker sees, {job.run} has {'; '.join(conflict)}")
        experiment.carry_out(run, experiment.schedule(run, job.method, job.fold), progress)


@functools.lru_cache(maxsize=1)
def _load(options: Options, contents: str, inputs: str) -> Experiment:
    return Experiment(options, _inputs(inputs))


@functools.lru_cache(maxsize=1)
def _inputs(contents: str) -> Inputs:
    return Inputs()


@contextmanager
def _local(workers: Workers) -> Iterator[Executor]:
    context = multiprocessing.get_context("spawn")  # OpenMP and CUDA do not survive a fork.
    gpus, count = context.SimpleQueue(), workers.count or 1
    for worker in range(count):
        gpus.put(workers.gpus[worker % len(workers.gpus)] if workers.gpus else None)
    others = set(multiprocessing.active_children())
    share = gpus.get, max(backend.thread_count() // count, 1)
    with ProcessPoolExecutor(count, context, _start_worker, share) as pool:
        try:
            yield pool
        except BrokenProcessPool as error:
            raise SpdrfError(
                "a worker died; if memory ran out, use fewer --jobs. Finished work is kept"
            ) from error
        except BaseException:
            for child in set(multiprocessing.active_children()) - others:
                child.terminate()  # It saves a snapshot first.
            pool.shutdown(cancel_futures=True)
            raise


def _start_worker(take_gpu: Callable[[], int | None], threads: int) -> None:
    global _own_gpu
    _own_gpu = take_gpu()
    backend.set_thread_count(threads)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent passes it on, as SIGTERM.

    def die_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)  # An orphan would hold its fold's lock against a rerun.

    threading.Thread(target=die_with_parent, daemon=True).start()


def _work_until_stopped(job: Job) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _work(job, Progress(quiet=True))
    except KeyboardInterrupt:
        os._exit(1)  # Or the pool would start the job that it has queued.
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _work_on_a_cluster(job: Job) -> None:
    cores, is_abandoned = cluster.own_worker()
    backend.set_thread_count(cores)  # Dask's nanny sets OMP_NUM_THREADS=1.

    class Stoppable(Progress):
        def advance(self, steps: int) -> None:
            if is_abandoned():
                raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        _work(job, Stoppable(quiet=True))
