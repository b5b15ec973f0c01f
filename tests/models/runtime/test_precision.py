"""int8 and bfloat16 against float32, and the alternative architectures."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from histobridge import TilSettings, score_slide
from histobridge.models import Architecture, load_model
from histobridge.models.channels import TASK_SPECS
from histobridge.models.networks.network import Network
from histobridge.slides import ArraySource, Slide
from phantoms import load_demo_pixels


@pytest.mark.parametrize("task", TASK_SPECS)
def test_logits_match_float32(task):
    pixels = load_demo_pixels(TASK_SPECS[task].pixel_size_um)[:352, :352]
    with torch.inference_mode():
        actual, expected = (load_model(task, device=device).predict(pixels)[0] for device in ("cpu", "cpu:float32"))
    assert (actual - expected).abs().mean() < 0.07
    assert (actual - expected).mean((1, 2)).abs().max() < 0.07


def test_score_matches_float32():
    slide = Slide("demo", ArraySource(load_demo_pixels()), 0.5)
    actual, expected = (score_slide(slide, TilSettings(device=device)).summary for device in ("cpu", "cpu:float32"))
    assert actual.stil_density_per_mm2 == pytest.approx(expected.stil_density_per_mm2, rel=0.02)


def test_int8_does_not_overflow_on_avx2():
    """oneDNN can be restricted to AVX2, whose byte products saturate."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", Path(__file__), "-k", "float32"]
    process = subprocess.run(command, env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout


@pytest.mark.parametrize(("task", "decoder"), [("tissue", "deeplabv3"), ("cells", "unet"), ("tissue", "unet")])
def test_papers_architectures_have_the_expected_output_shape(task, decoder):
    architecture = Architecture(encoder="vgg11_bn", decoder=decoder, decoder_widths=(8, 16, 16), context_px=64)
    network = Network(task, architecture).convert_for_inference(torch.float32)
    logits, _ = network(torch.from_numpy(np.zeros((1, 3, 64, 96), np.uint8)))
    spec = TASK_SPECS[task]
    assert logits.shape == (1, len(spec.channels.names), 64 // spec.stride_px, 96 // spec.stride_px)
