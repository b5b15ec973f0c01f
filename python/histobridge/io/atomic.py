"""Atomic replacement of a set of files: a kill, a full disk or a concurrent run leaves the old set or the new."""

import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_exponential

from histobridge.core.errors import HistoBridgeError

FILE_LOCK_TIMEOUT_S = 10.0
_STAGE, _COMMITTED, _REMOVALS = "stage", "committed", "removals"


class FileInUseError(HistoBridgeError):
    """A file could not be renamed or deleted within `FILE_LOCK_TIMEOUT_S`."""


@contextmanager
def acquire_lock(lock_file: Path, on_wait: Callable[[], None] | None = None) -> Iterator[None]:
    """Wait for a lock that the system releases however its holder exits. `lock_file` is deleted afterwards."""
    from filelock import FileLock, Timeout

    lock = FileLock(lock_file, mode=0o666)  # Several users may share an output directory.
    try:
        lock.acquire(blocking=False)
    except Timeout:
        if on_wait:
            on_wait()
        lock.acquire()
    try:
        yield
    finally:
        with suppress(OSError):
            lock_file.unlink()  # A process that locks the unlinked file detects that, and reopens it.
        lock.release()


def get_hidden_name(name: str) -> str:
    """Return a fixed-length hidden name for the temporary files of `name`, which may have the maximum length."""
    return f".histobridge-{hashlib.sha256(os.fsencode(name.casefold())).hexdigest()[:12]}"


@contextmanager
def stage_directory(directory: Path, record_name: str) -> Iterator[Path]:
    """Yield a staging directory, and move its files into `directory` on success. Other files there are kept.

    The file `record_name` is deleted first and moved in last, so a directory that has it holds no mix of two
    versions. `recover_interrupted_commit` completes a move that was killed. Writers of one directory are serialized.
    """
    directory = directory.resolve()
    directory.parent.mkdir(parents=True, exist_ok=True)
    with acquire_lock(_get_lock_file(directory)):
        _complete_commit(directory, record_name)
        # On Windows a moved file keeps the permissions that it inherited, so it is created where it is to stay.
        scratch = (directory if directory.exists() else directory.parent) / get_hidden_name(directory.name)
        stage = scratch / _STAGE
        try:
            stage.mkdir(parents=True)
            (scratch / _REMOVALS).mkdir()
            yield stage
            for file in stage.iterdir():
                _retry_while_locked(directory / file.name, flush_file, file)
            if directory.exists():
                for file in (*stage.iterdir(), *(scratch / _REMOVALS).iterdir()):
                    _check_not_in_use(directory / file.name)
            target = scratch / _COMMITTED if directory.exists() else directory
            _retry_while_locked(directory, stage.rename, target)
            _complete_commit(directory, record_name)
        finally:
            _complete_commit(directory, record_name)  # also after Ctrl-C in the middle of the move


def mark_for_removal(stage: Path, file_name: str) -> None:
    """Make the commit of `stage`, which `stage_directory` yielded, delete `file_name` from its directory."""
    (stage.parent / _REMOVALS / file_name).touch()


def recover_interrupted_commit(directory: Path, record_name: str) -> None:
    """Complete or discard what a killed `stage_directory` left. A read-only `directory` is left as it is."""
    directory = directory.resolve()
    lock_file = _get_lock_file(directory)
    if os.access(lock_file.parent, os.W_OK) and any(map(Path.exists, (lock_file, *_list_scratch_paths(directory)))):
        with acquire_lock(lock_file):
            _complete_commit(directory, record_name)


def flush_file(file: Path) -> None:
    """Write `file` to the disk, so that a power cut cannot leave its new name without its content."""
    descriptor = os.open(file, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _retry_while_locked[*Arguments](
    reported_path: Path, operation: Callable[[*Arguments], object], *arguments: *Arguments
) -> None:
    """Windows refuses to rename or delete a file while a virus scanner or an indexer has it open."""
    retrying = Retrying(
        retry=retry_if_exception_type(PermissionError),
        stop=stop_after_delay(FILE_LOCK_TIMEOUT_S),
        wait=wait_exponential(multiplier=0.02, max=1),
        reraise=True,
    )
    try:
        retrying(operation, *arguments)
    except PermissionError as error:
        raise FileInUseError(
            f"{reported_path} is open in another program, such as Excel, or is write-protected; "
            "close it, and run the same command again."
        ) from error


def _check_not_in_use(file: Path) -> None:
    """Renaming a file to its own name changes nothing, and fails on Windows if another program has it open."""
    if file.exists():
        _retry_while_locked(file, file.replace, file)


def _list_scratch_paths(directory: Path) -> list[Path]:
    return [parent / get_hidden_name(directory.name) for parent in (directory.parent, directory)]


def _get_lock_file(directory: Path) -> Path:
    sibling_path, child_path = _list_scratch_paths(directory)
    is_parent_usable = os.access(directory.parent, os.W_OK) and not os.path.ismount(directory)
    return (sibling_path if is_parent_usable else child_path).with_suffix(".lock")


def _complete_commit(directory: Path, record_name: str) -> None:
    for scratch in filter(Path.exists, _list_scratch_paths(directory)):
        if (scratch / _COMMITTED / record_name).exists() and directory.is_dir():
            for name in (record_name, *(file.name for file in scratch.glob(f"{_REMOVALS}/*"))):
                _retry_while_locked(directory / name, (directory / name).unlink, True)
            for file in sorted((scratch / _COMMITTED).iterdir(), key=lambda file: file.name == record_name):
                _retry_while_locked(directory / file.name, file.replace, directory / file.name)
        _retry_while_locked(scratch, shutil.rmtree, scratch)
