"""What the executors share: the resources of a worker, the check before a batch, and the loop over its calls."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

from histobridge.core.errors import HistoBridgeError, Parameter, format_error, format_keyword
from histobridge.core.progress import Progress
from histobridge.core.settings import RunSettings, Settings
from histobridge.jobs.definition import AnyJob

MEMORY_LIMIT_FRACTION = 0.8  # of the machine's memory: the default limit of one slide


@dataclass(frozen=True)
class WorkerResources:
    worker_index: int
    thread_count: int
    gpu_indices: Sequence[int] | None = None  # that all workers share; None if the worker must list them

    def apply_to_settings[SettingsT: Settings](self, settings: SettingsT) -> SettingsT:
        """In the worker: return `settings` with its threads, and with its own GPU unless they name one."""
        if not isinstance(settings, RunSettings):
            return settings
        update: dict[str, object] = {"threads": self.thread_count}
        if self.worker_index:
            indices = list_gpu_indices(settings.device) if self.gpu_indices is None else self.gpu_indices
            if len(indices) > 1:
                update["device"] = f"cuda:{indices[self.worker_index % len(indices)]}"
        return settings.model_copy(update=update)


class DeviceInfo(NamedTuple):
    description: str = ""  # empty if no network runs
    gpu_count: int = 0
    gpu_indices: Sequence[int] = ()  # of the CUDA devices to choose from


type Call = Callable[[WorkerResources, Progress], Any]
type CallResult = tuple[int, Any]  # a call's index, and its result or HistoBridgeError
type Preflight = Callable[[Progress], DeviceInfo]  # Raises if no call could succeed.


class BatchListener:
    """Receives the events of a batch. This base class ignores them."""

    def print_line(self, line: str) -> None:
        pass

    def start_batch(self, slide_count: int) -> None:
        pass

    def start_slide(self, name: str) -> Progress:
        return Progress()

    def finish_slide(self, name: str, line: str, failed: bool) -> None:
        pass

    def format_parameter(self, parameter: Parameter) -> str:
        """Spell `parameter` as this front end's users give it."""
        return format_keyword(parameter)

    def format_error(self, error: BaseException) -> str:
        return format_error(error, self.format_parameter)


class Executor(Protocol):
    def start(self, preflight: Preflight | None, call_count: int, /) -> list[str]:
        """Return lines that describe the workers."""

    def run(self, calls: Sequence[Call], start_call: Callable[[int], Progress], /) -> Generator[CallResult]:
        """Yield the results in the order of completion."""

    def close(self) -> None: ...


def run_calls(
    executor: Executor,
    job: AnyJob | None,
    named_calls: Sequence[tuple[str, Call]],
    listener: BatchListener,
    format_result: Callable[[Any], str],
) -> Generator[CallResult]:
    """Check `job`, run calls that are named after their slides, and close `executor`. An error names its slide."""
    from histobridge.batch.executors.worker_process import WorkerLostError  # A single image needs no psutil.

    names, calls = [name for name, _ in named_calls], [call for _, call in named_calls]
    with closing(executor):
        for line in executor.start(partial(_run_preflight, job) if job else None, len(calls)):
            listener.print_line(line)
        listener.start_batch(len(calls))
        with closing(executor.run(calls, lambda index: listener.start_slide(names[index]))) as call_results:
            for index, result in call_results:
                name, has_failed = names[index], isinstance(result, HistoBridgeError)
                if isinstance(result, WorkerLostError):
                    result = HistoBridgeError(f"{name} ", *result.args)
                elif has_failed and name not in str(result):
                    result = HistoBridgeError(f"{name}: ", *result.args)
                yield index, result
                line = listener.format_error(result) if has_failed else format_result(result)
                listener.finish_slide(name, line, has_failed)


def list_gpu_indices(device: str) -> list[int]:
    """Return the CUDA devices that `device` leaves to choose from, and that the installed PyTorch can use."""
    if device not in ("auto", "cuda"):
        return []
    import torch

    from histobridge.models.runtime.device import has_cuda_kernels

    return list(filter(has_cuda_kernels, range(torch.cuda.device_count()))) if torch.cuda.is_available() else []


def _run_preflight(job: AnyJob, _progress: Progress) -> DeviceInfo:
    job.load_models()
    if job.device is None:
        return DeviceInfo()
    from histobridge.models import choose_device

    device, gpu_indices = choose_device(job.device), list_gpu_indices(job.device)
    return DeviceInfo(device.description, max(len(gpu_indices), device.is_gpu), gpu_indices)
