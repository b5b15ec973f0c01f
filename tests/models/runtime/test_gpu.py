"""The GPU code path and float16, on a mock GPU and on a real one if there is one."""

import time
from dataclasses import dataclass, replace
from threading import get_ident

import numpy as np
import pytest
import torch

from histobridge import CellSettings, TilSettings, detect_cells, score_slide
from histobridge.core.progress import Progress
from histobridge.models import Device, Model, load_model
from histobridge.models.networks.network import Network
from histobridge.objects import Box
from histobridge.slides import ArraySource, Slide
from phantoms import load_demo_pixels
from requirements import require

REFERENCE_DEVICE = "cpu:float32"


@dataclass(frozen=True)
class MockGpu(Device):
    is_gpu = True


def mock_gpu_device(monkeypatch, precision):
    monkeypatch.setattr("histobridge.models.model.choose_device", lambda _: MockGpu("cpu", precision, "mock"))


@pytest.fixture
def slide():
    return Slide("demo", ArraySource(load_demo_pixels()[:512, :512]), 0.5)


@pytest.fixture(params=["mock", "cuda"])
def switch_to_gpu(request, monkeypatch):
    require("gpu", request.param == "mock" or torch.cuda.is_available(), "needs a GPU")
    return lambda: request.param == "mock" and mock_gpu_device(monkeypatch, torch.float16)


def test_score_matches_float32(slide, switch_to_gpu):
    expected = score_slide(slide, TilSettings(device=REFERENCE_DEVICE)).summary
    switch_to_gpu()
    summary = score_slide(slide).summary
    assert summary.stil_density_per_mm2 == pytest.approx(expected.stil_density_per_mm2, rel=0.02)
    assert summary.stroma_area_mm2 == pytest.approx(expected.stroma_area_mm2, rel=0.02)


def test_outlines_match_float32(slide, switch_to_gpu):
    expected = detect_cells(slide, CellSettings(device=REFERENCE_DEVICE))
    switch_to_gpu()
    cells = detect_cells(slide)
    nearest = np.linalg.norm(expected.xy[:, None] - cells.xy, axis=2).argmin(1)
    assert len(cells) == pytest.approx(len(expected), rel=0.01)
    assert np.mean(np.abs(expected.outlines - cells.outlines[nearest]).max((1, 2)) < 0.25) > 0.99


def test_network_runs_on_one_thread_with_one_input_size(slide, monkeypatch):
    forward, calls = Network.forward, set()

    def record_forward(network, image):
        calls.add((get_ident(), image.shape, image.is_contiguous(memory_format=torch.channels_last)))
        return forward(network, image)

    mock_gpu_device(monkeypatch, torch.float32)
    monkeypatch.setattr(Network, "forward", record_forward)
    for tile_px in (256, 512):
        detect_cells(slide, CellSettings(threads=4, tile_px=tile_px))
    assert [call[1:] for call in calls] == [((1, 3, 640, 640), True)]


def test_mps_processes_one_tile_at_a_time(slide, monkeypatch):
    active_tiles = []

    def decode(tile, *_):
        active_tiles.append(tile)
        time.sleep(0.02)
        concurrent_count = len(active_tiles)
        active_tiles.pop()
        return concurrent_count

    monkeypatch.setattr(Model, "predict", lambda *_: (None, None))
    model = replace(load_model("cells", device="cpu"), device=Device("mps", torch.float16, "Apple"))
    assert set(model.map_tiles("", slide, [Box(0, 0, 32, 32)] * 8, decode, CellSettings(threads=4), Progress())) == {1}
