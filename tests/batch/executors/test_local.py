"""How CPUs, GPUs and memory are divided among workers, and what happens to a slide that exceeds them."""

import psutil
import pytest

from batch_helpers import read_rows, run_toy_batch, save_slides
from histobridge.batch.executors import local
from histobridge.batch.executors.base import WorkerResources, list_gpu_indices
from histobridge.til.settings import TilSettings


def mock_gpus(monkeypatch, capabilities):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: len(capabilities))
    monkeypatch.setattr("torch.cuda.get_device_capability", capabilities.__getitem__)
    monkeypatch.setattr("torch.cuda.get_arch_list", lambda: ["sm_80"])


def assign_devices(worker_count):
    return [WorkerResources(index, 2).apply_to_settings(TilSettings()).device for index in range(worker_count)]


def test_slides_that_crash_or_exhaust_memory_fail_alone(tmp_path):
    table = save_slides(tmp_path / "in", a=1, crash=2, over_limit=3, memory_error=4, killed_once=5, z=6)
    (tmp_path / "in" / "a.png").write_bytes(b"not an image")
    other_children = psutil.Process().children()
    run_toy_batch(table, tmp_path / "out", workers=2, memory_gb=0.4)
    rows = read_rows(tmp_path / "out" / "cohort.csv")
    causes = {
        "a.png": "cannot be read",
        "crash.png": "Segmentation fault",
        "over_limit.png": "0.4 GB of memory",
        "memory_error.png": "out of memory",
    }
    for name, cause in causes.items():
        assert rows[name]["status"] == "failed"
        assert rows[name]["reason"].startswith(f"{name} ")
        assert cause in rows[name]["reason"]
    assert (rows["killed_once.png"]["brightness"], rows["z.png"]["brightness"]) == ("5", "6")
    assert set(psutil.Process().children()) <= set(other_children)


@pytest.mark.parametrize(
    ("cpu_count", "gpu_count", "free_gb", "expected_count"),
    [(16, 0, 128, 16), (16, 0, 10, 3), (2, 0, 1, 1), (16, 1, 128, 4), (8, 4, 64, 4)],
)
def test_default_uses_all_cpus_or_gpus_that_memory_allows(cpu_count, gpu_count, free_gb, expected_count):
    assert local.choose_worker_count(cpu_count, gpu_count, free_gb * 1e9) == expected_count


def test_memory_limit_is_that_of_the_container(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "_CGROUP_ROOT", tmp_path)
    (tmp_path / "memory.max").write_text("max\n")
    assert local.get_memory_limit_bytes() == psutil.virtual_memory().total
    (tmp_path / "memory.max").write_text("1000000\n")
    assert local.get_memory_limit_bytes() == 1e6


def test_workers_are_distributed_over_the_gpus(monkeypatch):
    mock_gpus(monkeypatch, [(8, 0)] * 3)
    assert assign_devices(4) == ["auto", "cuda:1", "cuda:2", "cuda:0"]
    settings = WorkerResources(1, 2).apply_to_settings(TilSettings(device="cuda:2"))
    assert settings == TilSettings(device="cuda:2", threads=2)


def test_gpus_without_kernels_get_no_worker(monkeypatch):
    mock_gpus(monkeypatch, [(6, 1), (8, 0), (6, 1), (8, 6)])
    assert (list_gpu_indices("auto"), assign_devices(3)) == ([1, 3], ["auto", "cuda:3", "cuda:1"])
    mock_gpus(monkeypatch, [(6, 1), (6, 1)])
    assert (list_gpu_indices("auto"), assign_devices(2)) == ([], ["auto", "auto"])
