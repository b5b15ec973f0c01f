"""A worker process's timeout, signals and lifetime."""

import os
import signal
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from batch_helpers import save_slides, wait_until
from histobridge.batch.executors.worker_process import WorkerLostError, WorkerProcess
from histobridge.core.progress import Progress
from toy_job import get_process_id, sleep_long


def test_call_that_hangs_fails():
    with closing(WorkerProcess(memory_limit_bytes=1e9, stall_timeout_s=0.5)) as worker:
        error = worker.call(sleep_long, Progress())
    assert (type(error), "no progress" in str(error), error.parameter) == (WorkerLostError, True, "stall_minutes")


def test_worker_survives_the_interrupt_signal():
    with closing(WorkerProcess(memory_limit_bytes=1e9, stall_timeout_s=60)) as worker:
        process_id = worker.call(get_process_id, Progress())
        os.kill(process_id, signal.SIGINT)
        assert worker.call(get_process_id, Progress()) == process_id


def test_worker_gets_its_own_process_group_on_windows(monkeypatch):
    def raise_creation_flags(*_, **options):
        raise NotImplementedError(options["creationflags"])

    monkeypatch.setattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0x200, raising=False)
    monkeypatch.setattr(psutil, "Popen", raise_creation_flags)
    with pytest.raises(NotImplementedError, match=str(0x200)):
        WorkerProcess(memory_limit_bytes=1e9, stall_timeout_s=60).call(get_process_id, Progress())


def test_worker_exits_when_its_parent_is_killed(tmp_path):
    script = "import sys, pathlib, batch_helpers; batch_helpers.run_toy_batch(*map(pathlib.Path, sys.argv[1:]))"
    arguments = [sys.executable, "-c", script, save_slides(tmp_path / "in", hang=1), tmp_path / "out"]
    with psutil.Popen(arguments, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}) as parent:
        wait_until(lambda: list((tmp_path / "out").glob("*claim*")) or parent.poll() is not None)
        (worker,) = parent.children()
        parent.kill()
    wait_until(lambda: not psutil.pid_exists(worker.pid) or worker.status() == psutil.STATUS_ZOMBIE, timeout_s=10)
