"""A Dask cluster as an executor whose workers each take one job at a time, on all their cores."""

import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from spdrf.base.errors import SpdrfError

SECONDS_BETWEEN_LOOKS = 0.2


class Cluster:
    """Left to itself, Dask would give a worker a job for each of its threads."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._waiting: queue.SimpleQueue[tuple[Future[None], Callable[..., None], object]]
        self._waiting = queue.SimpleQueue()
        self._running: dict[str, tuple[Any, Future[None]]] = {}  # By worker.
        self.closed = threading.Event()

    def submit(self, work: Callable[..., None], job: object) -> Future[None]:
        future: Future[None] = Future()
        self._waiting.put((future, work, job))
        return future

    def hand_out(self) -> None:
        """Until it is closed. Workers may come and go meanwhile."""
        try:
            while not self.closed.wait(SECONDS_BETWEEN_LOOKS):
                self._collect()
                for worker in self._client.nthreads().keys() - self._running.keys():
                    if not self._waiting.empty():
                        self._start(worker, *self._waiting.get())
        except Exception as error:  # The thread that waits for the jobs must hear of it.
            lost = SpdrfError(f"the cluster was lost: {error}. Finished work is kept")
            for _, future in self._running.values():
                future.set_exception(lost)
            while not self.closed.wait(SECONDS_BETWEEN_LOOKS):
                if not self._waiting.empty():
                    self._waiting.get()[0].set_exception(lost)

    def _start(self, worker: str, future: Future[None], *call: object) -> None:
        task = self._client.submit(*call, workers=[worker], allow_other_workers=True, pure=False)
        self._running[worker] = task, future

    def _collect(self) -> None:
        for worker, (task, future) in list(self._running.items()):
            if task.done():
                error = task.exception()
                del self._running[worker]
                future.set_exception(error) if error else future.set_result(None)


@contextmanager
def connected(address: str) -> Iterator[Cluster]:
    from distributed import Client, KilledWorker

    try:
        client = Client(address, set_as_default=False)
    except ValueError as error:
        raise SpdrfError(f"'{address}' is not an address like tcp://HOST:8786: {error}") from error
    with client:
        cluster = Cluster(client)
        thread = threading.Thread(target=cluster.hand_out, daemon=True)
        thread.start()
        try:
            yield cluster
        except KilledWorker as error:
            raise SpdrfError(f"a job killed each worker that tried it: {error}") from error
        finally:
            cluster.closed.set()
            thread.join()


def own_worker() -> tuple[int, Callable[[], bool]]:
    """In a job: its worker's cores, and a test of whether the command that sent it has gone."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    return worker.state.nthreads, lambda: task.state == "cancelled"
