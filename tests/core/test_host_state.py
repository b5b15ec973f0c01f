"""A program that imports HistoBridge keeps its own settings."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import pytest
import torch
from PIL import Image

import histobridge as hb
from histobridge.core.errors import Cancelled
from histobridge.core.parallelism import limit_torch_threads, restore_opencv_threads, set_thread_count
from histobridge.slides import ArraySource, Slide
from phantoms import load_demo_pixels

HOST_THREAD_COUNT = 5


@pytest.fixture
def slide():
    return Slide("demo", ArraySource(load_demo_pixels()[:400, :400]), 0.5)


@pytest.fixture
def host_thread_counts(monkeypatch):
    monkeypatch.setattr(restore_opencv_threads, "is_enabled", True)  # An earlier test may have run the command line.
    saved_thread_count = cv2.getNumThreads()
    cv2.setNumThreads(HOST_THREAD_COUNT)
    with limit_torch_threads(HOST_THREAD_COUNT):
        yield
    cv2.setNumThreads(saved_thread_count)


def get_thread_counts():
    """OpenCV's, PyTorch's, and the count that PyTorch gives a new thread."""
    with ThreadPoolExecutor(1) as pool:
        return {cv2.getNumThreads(), torch.get_num_threads(), pool.submit(torch.get_num_threads).result()}


@pytest.mark.usefixtures("host_thread_counts")
@pytest.mark.parametrize(
    ("job", "settings"),
    [
        (hb.score_slide, hb.TilSettings(threads=1)),
        (hb.classify_tissue, hb.TissueSettings(threads=1)),
        (hb.detect_cells, hb.CellSettings(threads=2, tile_px=256)),
    ],
)
def test_job_restores_thread_counts(slide, job, settings):
    job(slide, settings)
    assert get_thread_counts() == {HOST_THREAD_COUNT}


@pytest.mark.usefixtures("host_thread_counts")
def test_cancelled_job_restores_thread_counts(slide):
    progress = hb.Progress(lambda stage, *_: stage == "Finding cells" and progress.cancel())
    with pytest.raises(Cancelled):
        hb.detect_cells(slide, hb.CellSettings(threads=1), progress)
    assert get_thread_counts() == {HOST_THREAD_COUNT}


@pytest.mark.usefixtures("host_thread_counts")
def test_last_of_overlapping_jobs_restores_opencv():
    first, second = restore_opencv_threads(), restore_opencv_threads()
    first.__enter__()
    set_thread_count(1)
    with second:
        first.__exit__(None, None, None)
        assert cv2.getNumThreads() == 1
    assert cv2.getNumThreads() == HOST_THREAD_COUNT


def test_import_keeps_pillow_limit():
    code = (
        "from PIL import Image as I; I.MAX_IMAGE_PIXELS = 7; import histobridge.slides.files; print(I.MAX_IMAGE_PIXELS)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "7"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_image_above_pillow_limit_opens(tmp_path, monkeypatch, suffix):
    Image.fromarray(load_demo_pixels()[:400, :400]).save(tmp_path / f"large.{suffix}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10_000)
    with hb.open_slide(tmp_path / f"large.{suffix}", 0.5) as slide:
        assert slide.read_region(0.5, 0, 0, 64, 64).shape == (64, 64, 3)
    assert Image.MAX_IMAGE_PIXELS == 10_000
