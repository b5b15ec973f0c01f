"""A process that runs one call after another, keeps its models loaded, and may crash without harm to its parent.

Both sides send pickles over the child's standard streams, so no socket is opened. The child exits when its input
closes, which happens however the parent exits.
"""

import gc
import os
import pickle
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from typing import IO, Any, NamedTuple

import psutil

from histobridge.core.errors import HistoBridgeError, Parameter, format_error
from histobridge.core.process import tune_process
from histobridge.core.progress import Progress

_POLL_INTERVAL_S = 0.25
_OUT_OF_MEMORY_PHRASES = ("out of memory", "allocate memory", "insufficient memory")


class WorkerLostError(HistoBridgeError):
    """The call ended its process or ran out of memory. The message lacks its subject, the slide's name."""

    def __init__(self, *parts: str | Parameter, is_out_of_memory: bool = False) -> None:
        super().__init__(*parts)
        self.is_out_of_memory = is_out_of_memory  # of the machine or GPU, so that it may succeed alone


class _Heartbeat(NamedTuple):
    stage: str
    done: int
    total: int


class _Reply(NamedTuple):
    result: Any = None
    error: HistoBridgeError | None = None


class WorkerProcess:
    """Starts its process on the first call, and again after a crash. Not thread-safe."""

    def __init__(self, memory_limit_bytes: float, stall_timeout_s: float) -> None:
        self.memory_limit_bytes, self.stall_timeout_s = memory_limit_bytes, stall_timeout_s
        self._process: psutil.Popen | None = None
        self._messages: SimpleQueue[_Heartbeat | _Reply | None] = SimpleQueue()

    def call[Result](self, function: Callable[[Progress], Result], progress: Progress) -> Result | HistoBridgeError:
        """Return the result of the picklable `function`, or its error. Cancelling `progress` kills the process."""
        process = self._process if self._process and self._process.poll() is None else self._start()
        try:
            with suppress(BrokenPipeError):  # `_wait_for_reply` reports the exit.
                process.stdin.write(pickle.dumps(function))
                process.stdin.flush()
            reply = self._wait_for_reply(process, progress)
        except HistoBridgeError as error:
            self.close()
            return error
        except BaseException:
            self.close()
            raise
        if isinstance(reply.error, WorkerLostError):
            self.close()  # A GPU stays unusable after a fault.
        return reply.error or reply.result

    def close(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(psutil.NoSuchProcess):
                process.kill()
            process.wait()
            with suppress(BrokenPipeError):
                process.stdin.close()

    def _start(self) -> psutil.Popen:
        self.close()
        # The child imports the parent's modules, and none from the working directory. Ctrl-C reaches the parent only.
        self._process = psutil.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve_calls; serve_calls()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,  # POSIX only
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # Windows only
        )
        self._messages = SimpleQueue()
        Thread(target=_receive_messages, args=(self._process.stdout, self._messages.put), daemon=True).start()
        return self._process

    def _wait_for_reply(self, process: psutil.Popen, progress: Progress) -> _Reply:
        last_heartbeat_time = last_memory_check_time = time.monotonic()
        while True:
            with suppress(Empty):
                message = self._messages.get(timeout=_POLL_INTERVAL_S)
                if message is None:
                    raise _create_exit_error(process.wait())
                if isinstance(message, _Reply):
                    return message
                last_heartbeat_time = time.monotonic()
                progress.start_stage(message.stage, message.total)
                progress.advance(message.done)
            progress.raise_if_cancelled()
            if time.monotonic() - last_heartbeat_time > self.stall_timeout_s:
                raise WorkerLostError(
                    f"made no progress for {self.stall_timeout_s / 60:g} minutes; check the file, or raise ",
                    Parameter("stall_minutes"),
                    ".",
                )
            if time.monotonic() - last_memory_check_time >= _POLL_INTERVAL_S:
                last_memory_check_time = time.monotonic()
                if _measure_resident_bytes(process) > self.memory_limit_bytes:
                    raise WorkerLostError(
                        f"needed more than {self.memory_limit_bytes / 1e9:.3g} GB of memory; "
                        "save it as a tiled pyramid, or raise ",
                        Parameter("memory_gb"),
                        ".",
                    )


def _measure_resident_bytes(process: psutil.Process) -> int:
    try:
        return sum(member.memory_info().rss for member in (process, *process.children()))
    except psutil.Error:
        return 0


def _create_exit_error(exit_status: int | None) -> WorkerLostError:
    if exit_status == -9:
        return WorkerLostError(
            "was stopped by the system, most likely for lack of memory; save it as a tiled pyramid, or use more.",
            is_out_of_memory=True,
        )
    cause = signal.strsignal(-exit_status) if exit_status and exit_status < 0 else f"exit status {exit_status}"
    return WorkerLostError(
        f"crashed the process that read it ({cause}); copy it again, or export it as a tiled 8-bit RGB OME-TIFF."
    )


def _receive_messages(stream: IO[bytes], on_message: Callable[[Any], None]) -> None:
    """Call `on_message` with each pickle in `stream`, and then with None."""
    with stream, suppress(EOFError, pickle.UnpicklingError):
        while True:
            on_message(pickle.load(stream))
    on_message(None)


def serve_calls() -> None:
    """The child's main loop."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # A scheduler may signal every process of a job.
    tune_process()
    read_descriptor, write_descriptor = detach_standard_streams()
    from_parent, to_parent = os.fdopen(read_descriptor, "rb"), os.fdopen(write_descriptor, "wb")
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # Linux's OOM killer then prefers this to the parent.
    calls: SimpleQueue[Callable[[Progress], object]] = SimpleQueue()
    send_lock = Lock()

    def receive_calls() -> None:
        try:
            _receive_messages(from_parent, lambda call: calls.put(call) if call else os._exit(0))
        finally:
            traceback.print_exc()
            os._exit(1)

    def send_message(message: _Heartbeat | _Reply) -> None:
        with send_lock:
            try:
                to_parent.write(pickle.dumps(message))
                to_parent.flush()
            except BrokenPipeError:
                os._exit(0)

    Thread(target=receive_calls, daemon=True).start()
    while True:
        send_message(_run_call(calls.get(), Progress(lambda *state: send_message(_Heartbeat(*state)))))
        gc.collect(1)  # A failure's traceback is a reference cycle, and holds the slide's arrays.


def detach_standard_streams() -> tuple[int, int]:
    """Move the parent's pipes off descriptors 0 and 1, which libraries and child processes use, and return them."""
    descriptors = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(sys.stderr.fileno(), 1)
    return descriptors


def _run_call(function: Callable[[Progress], object], progress: Progress) -> _Reply:
    try:
        return _Reply(function(progress))
    except Exception as error:
        return _Reply(error=_convert_error(error))


def _convert_error(error: Exception) -> HistoBridgeError:
    """Return a picklable error that keeps the `Parameter` parts of the message."""
    if isinstance(error, HistoBridgeError):
        return HistoBridgeError(*error.args)
    if isinstance(error, OSError):
        return HistoBridgeError(format_error(error))
    if isinstance(error, MemoryError):
        remedy = "save it as a tiled pyramid, or use a machine with more."
        return WorkerLostError(f"ran out of memory; {remedy}", is_out_of_memory=True)
    cause = next(iter(str(error).splitlines()), "")
    if any(phrase in cause.lower() for phrase in _OUT_OF_MEMORY_PHRASES):
        parts = "ran out of memory; lower ", Parameter("tile_px"), ", or use a machine with more."
        return WorkerLostError(*parts, is_out_of_memory=True)
    traceback.print_exception(error)
    return WorkerLostError(f"failed with {type(error).__name__} ({cause}); please report this.")
