"""A Dask cluster's workers, each of which takes one job at a time on all its cores.

Jobs are handed to named workers. Left to itself, even with a resource that each worker has once,
Dask queues a job for each of a worker's threads, and a worker that joins later gets none of them.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from spdrf.base.errors import SpdrfError
from spdrf.base.progress import Progress
from spdrf.net import backend


@dataclass(frozen=True)
class Pool:
    client: Any
    gpu: int | None

    def workers(self) -> dict[Any, int | None]:
        """The address of each one that is there just now, and its GPU."""
        with _noticing_its_loss():
            return dict.fromkeys(self.client.nthreads(), self.gpu)

    def submit(self, worker: Any, work: Callable[[Progress], None]) -> Future[None]:
        executor = self.client.get_executor(workers=[worker], allow_other_workers=True, pure=False)
        with _noticing_its_loss():
            future: Future[None] = executor.submit(_work_until_abandoned, work)
        return future


@contextmanager
def connected(address: str, gpu: int | None) -> Iterator[Pool]:
    from distributed import Client, KilledWorker

    try:
        client = Client(address, set_as_default=False)
    except ValueError as error:
        raise SpdrfError(f"'{address}' is not an address like tcp://HOST:8786: {error}") from error
    with client:
        try:
            yield Pool(client, gpu)
        except KilledWorker as error:
            raise SpdrfError(f"a job killed each worker that tried it: {error}") from error
        except CancelledError as error:
            raise SpdrfError("the cluster was lost. Finished work is kept") from error


@contextmanager
def _noticing_its_loss() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Dask's errors share no base class.
        raise SpdrfError(f"the cluster was lost: {error}. Finished work is kept") from error


def _work_until_abandoned(work: Callable[[Progress], None]) -> None:
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    backend.set_thread_count(worker.state.nthreads)  # Dask's nanny sets OMP_NUM_THREADS=1.

    class Stoppable(Progress):
        def advance(self, steps: int) -> None:
            if task.state == "cancelled":  # The command that sent it has gone.
                raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        work(Stoppable(quiet=True))
