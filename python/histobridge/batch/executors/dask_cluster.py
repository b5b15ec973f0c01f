"""Calls on a Dask cluster.

Each thread of a Dask worker keeps one `WorkerProcess`. Dask's nanny could only restart the whole worker, with the
slides of its other threads, and knows neither `memory_gb` nor `stall_minutes`.
"""

import logging
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from uuid import uuid4

from histobridge.batch.executors.base import MEMORY_LIMIT_FRACTION, Call, CallResult, WorkerResources
from histobridge.batch.executors.local import get_memory_limit_bytes
from histobridge.batch.executors.worker_process import WorkerLostError, WorkerProcess
from histobridge.batch.settings import BatchSettings
from histobridge.core.errors import HistoBridgeError, Parameter
from histobridge.core.progress import Progress

_CONNECT_TIMEOUT_S = 15
_thread_state, _worker_indices = threading.local(), count()


class DaskExecutor:
    """`address` is the scheduler's, or its scheduler file. `thread_count` is for each slide."""

    def __init__(self, address: str, batch: BatchSettings, thread_count: int) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            remedy = " needs Dask; install it with: pip install 'histobridge[dask]'"
            raise HistoBridgeError(Parameter("scheduler"), remedy) from error

        self._address, self._batch, self._thread_count = address, batch, thread_count or 1
        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # Failures arrive as exceptions.
        is_file = address.endswith(".json")
        if is_file and not Path(address).is_file():
            raise HistoBridgeError(f"{address} does not exist; start the scheduler with --scheduler-file first.")
        try:
            location = {"scheduler_file" if is_file else "address": address}
            self._client = Client(**location, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise HistoBridgeError(
                f"No Dask scheduler answers at {address} ({error}); start it, or leave out ",
                Parameter("scheduler"),
                ".",
            ) from error

    def close(self) -> None:
        self._client.close()

    def start(self, _preflight: object, _call_count: int) -> list[str]:
        worker_count = sum(self._client.nthreads().values())
        return [f"Workers: {worker_count}, on Dask" if worker_count else "Waiting for Dask workers to join."]

    def run(self, calls: Sequence[Call], _start_call: Callable[[int], Progress]) -> Generator[CallResult]:
        """Dask reassigns the slide of a lost worker."""
        from distributed import KilledWorker, as_completed

        run_id = uuid4().hex
        run_call = partial(_run_on_dask_worker, self._batch, self._thread_count)
        indices = {
            self._client.submit(run_call, call, key=f"histobridge-{run_id}-{index}"): index
            for index, call in enumerate(calls)
        }
        for future in as_completed(list(indices), loop=self._client.loop):
            try:
                result = future.result()
            except KilledWorker:
                result = WorkerLostError("was running on several Dask workers that died; give them more memory.")
            except (CancelledError, OSError) as error:
                raise HistoBridgeError(
                    f"The Dask scheduler at {self._address} was lost; start it, and run this again to resume."
                ) from error
            except Exception as error:
                result = WorkerLostError(
                    f"could not start on a Dask worker ({error}); install the same HistoBridge on all of them."
                )
            yield indices.pop(future), result
            future.release()  # Otherwise Dask would recompute the finished slides of a lost worker.


def _run_on_dask_worker(batch: BatchSettings, thread_count: int, call: Call) -> Any:
    from distributed import get_worker

    machine_bytes = get_worker().memory_manager.memory_limit or get_memory_limit_bytes()
    if not hasattr(_thread_state, "worker"):
        _thread_state.worker, _thread_state.worker_index = WorkerProcess(0, 0), next(_worker_indices)
    worker = _thread_state.worker
    worker.memory_limit_bytes = batch.memory_gb * 1e9 if batch.memory_gb else MEMORY_LIMIT_FRACTION * machine_bytes
    worker.stall_timeout_s = batch.stall_minutes * 60
    return worker.call(partial(call, WorkerResources(_thread_state.worker_index, thread_count)), Progress())
