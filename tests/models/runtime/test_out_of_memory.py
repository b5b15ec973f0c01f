"""Recovery from simulated out-of-memory errors, with the real networks."""

import numpy as np
import pytest
import torch

from histobridge import CellSettings, TissueSettings, classify_tissue, detect_cells
from histobridge.models import Model
from histobridge.models.runtime.out_of_memory import run_with_batch_splitting
from histobridge.slides import ArraySource, Slide
from phantoms import load_demo_pixels


def limit_memory(monkeypatch, max_fraction_of_first_tile):
    predict, failed_sizes = Model.predict, []

    def predict_within_limit(model, pixels):
        if not failed_sizes or pixels.size > max_fraction_of_first_tile * failed_sizes[0]:
            failed_sizes.append(pixels.size)
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return predict(model, pixels)

    monkeypatch.setattr(Model, "predict", predict_within_limit)
    return failed_sizes


@pytest.fixture
def slide():
    return Slide("demo", ArraySource(load_demo_pixels()), 0.5)


def test_cells_from_subtiles_match_whole_tiles(slide, monkeypatch):
    expected = detect_cells(slide, CellSettings(threads=1))
    failed_sizes = limit_memory(monkeypatch, 0.5)
    cells = detect_cells(slide, CellSettings(threads=1))
    nearest = np.linalg.norm(expected.xy[:, None] - cells.xy, axis=2).argmin(1)
    assert len(failed_sizes) > 1
    assert len(cells) == pytest.approx(len(expected), rel=0.01)
    assert np.mean(np.abs(expected.outlines - cells.outlines[nearest]).max((1, 2)) < 0.5) > 0.98


def test_tissue_from_subtiles_matches_whole_tiles(slide, monkeypatch):
    expected = classify_tissue(slide, TissueSettings(threads=1))
    limit_memory(monkeypatch, 0.8)
    assert np.mean(classify_tissue(slide, TissueSettings(threads=1)).class_indices == expected.class_indices) > 0.99


def test_retries_end_at_the_minimum_subtile_size(slide, monkeypatch):
    limit_memory(monkeypatch, 0)
    with pytest.raises(torch.OutOfMemoryError):
        detect_cells(slide, CellSettings(threads=1))


def test_batch_is_halved_until_it_fits():
    def double_batch(batch):
        if len(batch) > 3:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return 2 * batch

    assert run_with_batch_splitting(double_batch, np.arange(13)).tolist() == list(range(0, 26, 2))
