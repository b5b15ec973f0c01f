"""Random crops and simulated compression."""

import numpy as np
import pytest
import torch

from histobridge.training.augmentation.crops import CropSampler, Example
from histobridge.training.augmentation.degradation import resample_through_jpeg
from histobridge.training.evaluation.perturbations import compress_pixels
from phantoms import load_demo_pixels


@pytest.mark.parametrize("quality", [15, 50, 85])
def test_simulated_jpeg_has_the_error_of_real_jpeg(quality):
    pixels = load_demo_pixels()[:256, :256].copy()
    images = torch.tensor(pixels).permute(2, 0, 1)[None].float()
    torch.manual_seed(0)
    simulated_error = (resample_through_jpeg(images, 1, torch.full((1, 1, 1, 1), quality)) - images).abs().mean()
    expected_error = np.abs(compress_pixels(pixels, quality) - 1.0 * pixels).mean()
    assert simulated_error.item() == pytest.approx(expected_error, rel=0.1)


def test_targets_at_a_coarser_stride_stay_aligned_with_their_pixels():
    ramp = np.add.outer(np.arange(96), np.arange(128)).astype(np.uint8)
    examples = [Example(np.dstack([plane] * 3), plane[1::4, 2::4, None].copy(), "set") for plane in (ramp, 255 - ramp)]
    torch.manual_seed(0)
    crops = CropSampler(examples, {"set": 1}, [255], "cpu").sample(16, 32)
    errors = torch.nn.functional.avg_pool2d(crops.extract_pixels()[:, :1], 4) - 255 * crops.extract_targets(4)
    assert errors.abs().quantile(0.9) < 1


def test_crops_keep_pixels_targets_and_rays_aligned():
    rows, columns = np.indices((96, 128))
    distance_px = np.hypot(rows - 40, columns - 70)
    blob = (255 * np.exp(-(distance_px**2) / 50)).astype(np.uint8)
    example = Example(np.dstack([blob] * 3), blob[..., None], "set", (distance_px < 10).astype(np.int32))
    torch.manual_seed(0)
    crops = CropSampler([example], {"set": 1}, [255], "cpu").sample(16, 96)
    assert (crops.extract_pixels()[:, :1] / 255 - crops.extract_targets(1)).abs().max() < 1e-4
    _, rays_px, is_valid = crops.sample_rays(crops.extract_targets(2)[:, 0], 4)
    assert is_valid.sum() > 30
    assert rays_px[is_valid].mean().item() == pytest.approx(10, rel=0.1)
