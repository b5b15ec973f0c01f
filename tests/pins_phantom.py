"""Synthetic cores for PINS, and a small encoder that distinguishes their two kinds of patch."""

import cv2
import numpy as np
from typer.testing import CliRunner

from histobridge.cli import app

PATCH_PX = 224
STAIN_MATRIX = np.array([[0.62, 0.72, 0.31], [0.15, 0.85, 0.50]])


def draw_patch(is_spindled, rng):
    """Return a patch of round or spindled nuclei on eosin."""
    nuclei = np.zeros((PATCH_PX, PATCH_PX), np.uint8)
    for x, y in rng.integers(0, PATCH_PX, (70, 2)).tolist():
        cv2.ellipse(nuclei, (x, y), (30, 1) if is_spindled else (8, 8), 30, 0, 360, 1, -1)
    eosin = cv2.resize(rng.uniform(0.3, 0.9, (14, 14)), (PATCH_PX, PATCH_PX))
    return (255 * np.exp(-np.dstack([1.6 * nuclei, eosin * (1 - nuclei)]) @ STAIN_MATRIX)).astype(np.uint8)


def draw_core(spindled_mask, seed=0):
    """Return a mosaic with one patch for each element of the 2D `spindled_mask`."""
    rng = np.random.default_rng(seed)
    return np.vstack([np.hstack([draw_patch(is_spindled, rng) for is_spindled in row]) for row in spindled_mask])


def write_tiny_encoder(directory):
    """Write random weights for timm's `test_resnet`, which needs no download, and return their path."""
    import safetensors.torch
    import timm
    import torch

    torch.manual_seed(0)
    path = directory / "tiny.safetensors"
    safetensors.torch.save_file(timm.create_model("test_resnet", num_classes=0).state_dict(), path)
    return path


def run_pins_command(*arguments, exit_code=0, **options):
    """Run `histobridge pins` in this process, and return its output."""
    flags = [part for name, value in options.items() for part in (f"--{name.replace('_', '-')}", value)]
    result = CliRunner().invoke(app, ["pins", *map(str, (*arguments, *flags))], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output
