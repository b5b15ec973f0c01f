"""Calls spread over this machine's CPUs and GPUs, each in a worker process."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from histobridge.batch.executors.base import (
    MEMORY_LIMIT_FRACTION,
    Call,
    CallResult,
    DeviceInfo,
    Preflight,
    WorkerResources,
)
from histobridge.batch.executors.worker_process import WorkerLostError, WorkerProcess
from histobridge.batch.settings import BatchSettings
from histobridge.core.errors import HistoBridgeError
from histobridge.core.parallelism import get_cpu_count
from histobridge.core.progress import Progress

WORKER_MEMORY_BYTES = 3e9  # the free memory that each worker needs, when their number is chosen
_CPUS_PER_GPU_WORKER, _MAX_WORKERS_PER_GPU = 4, 4
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMORY_LIMITS = (
    "memory.max",
    "memory.high",
    "memory/memory.limit_in_bytes",
    "memory/memory.soft_limit_in_bytes",
)


def choose_worker_count(
    cpu_count: int, gpu_count: int, free_bytes: float, worker_memory_bytes: float = WORKER_MEMORY_BYTES
) -> int:
    """Return one worker for each CPU, or a few for each GPU, since workers also spend time on reading and outlining."""
    worker_count = cpu_count
    if gpu_count:
        worker_count = gpu_count * min(max(cpu_count // gpu_count // _CPUS_PER_GPU_WORKER, 1), _MAX_WORKERS_PER_GPU)
    return max(1, min(worker_count, int(free_bytes // worker_memory_bytes)))


def get_memory_limit_bytes() -> int:
    """Return the machine's memory, or the lower limit of a container or of a scheduler's job."""
    limits = [psutil.virtual_memory().total]
    for name in _CGROUP_MEMORY_LIMITS:
        with suppress(OSError, ValueError):  # The file is missing, or says "max".
            limits.append(int((_CGROUP_ROOT / name).read_text()))
    if hasattr(psutil, "RLIMIT_RSS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_RSS)[1])
    return min(limit for limit in limits if limit > 0)


class LocalExecutor:
    """`thread_count` is shared by all workers; 0 uses every CPU. `keeps_models` reuses the preflight's process."""

    def __init__(
        self,
        batch: BatchSettings,
        thread_count: int,
        worker_memory_bytes: float = WORKER_MEMORY_BYTES,
        keeps_models: bool = True,
    ) -> None:
        self._batch, self._cpu_count, self._device = batch, thread_count or get_cpu_count(), DeviceInfo()
        self._worker_memory_bytes, self._keeps_models = worker_memory_bytes, keeps_models
        machine_bytes = get_memory_limit_bytes()
        self._free_bytes = min(machine_bytes, psutil.virtual_memory().available)
        limit_bytes = batch.memory_gb * 1e9 if batch.memory_gb else MEMORY_LIMIT_FRACTION * machine_bytes
        self._create_worker = partial(WorkerProcess, limit_bytes, batch.stall_minutes * 60)
        self._workers = [self._create_worker()]

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def start(self, preflight: Preflight | None, call_count: int) -> list[str]:
        device = self._workers[0].call(preflight, Progress()) if preflight else DeviceInfo()
        if isinstance(device, WorkerLostError):
            raise HistoBridgeError("Starting a worker ", *device.args)
        if isinstance(device, HistoBridgeError):
            raise device
        self._device = device
        if not self._keeps_models:
            self.close()
        default_count = choose_worker_count(
            self._cpu_count, device.gpu_count, self._free_bytes, self._worker_memory_bytes
        )
        worker_count = min(call_count, self._batch.workers or default_count)
        self._workers += [self._create_worker() for _ in range(worker_count - 1)]
        lines = [f"Device: {device.description}"] if device.description else []
        if worker_count > 1:
            gpus = f" on {min(device.gpu_count, worker_count)} GPUs" if device.gpu_count > 1 else ""
            lines.append(f"Workers: {worker_count}{gpus}")
        return lines

    def run(self, calls: Sequence[Call], start_call: Callable[[int], Progress]) -> Generator[CallResult]:
        """A call that ran out of memory, which another worker or program may have held, is retried alone at the end."""
        retry_queue = []
        with closing(self._run_on_workers(list(enumerate(calls)), self._workers, start_call)) as call_results:
            for index, result in call_results:
                if isinstance(result, WorkerLostError) and result.is_out_of_memory:
                    retry_queue.append((index, calls[index]))
                else:
                    yield index, result
        if retry_queue:
            self.close()
            yield from self._run_on_workers(retry_queue, self._workers[:1], start_call)

    def _run_on_workers(
        self, queue: list[tuple[int, Call]], workers: list[WorkerProcess], start_call: Callable[[int], Progress]
    ) -> Generator[CallResult]:
        cpus_per_worker, remainder = divmod(self._cpu_count, len(workers))
        idle = [
            WorkerResources(index, max(1, cpus_per_worker + (index < remainder)), self._device.gpu_indices)
            for index in reversed(range(len(workers)))
        ]
        running: dict[Future[Any], tuple[int, WorkerResources, Progress]] = {}
        queue.reverse()
        with ThreadPoolExecutor(len(workers)) as threads:
            try:
                while queue or running:
                    while queue and idle:
                        (index, call), resources = queue.pop(), idle.pop()
                        # The last slide also gets the CPUs of the workers that stay idle.
                        spare_count = 0 if queue else sum(other.thread_count for other in idle)
                        thread_count = min(self._cpu_count, resources.thread_count + spare_count)
                        function = partial(call, replace(resources, thread_count=thread_count))
                        progress = start_call(index)
                        future = threads.submit(workers[resources.worker_index].call, function, progress)
                        running[future] = index, resources, progress
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        index, resources, _ = running.pop(future)
                        idle.append(resources)
                        yield index, future.result()
            finally:
                for _, _, progress in running.values():
                    progress.cancel()
