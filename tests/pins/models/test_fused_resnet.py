import pytest
import torch

from histobridge.models import choose_device
from histobridge.pins.models.encoder import Encoder
from requirements import require

BATCH_NORM_RANGES = {"weight": (0.5, 1), "bias": (-1, 1), "running_mean": (-1, 1), "running_var": (1, 2)}


@pytest.mark.parametrize("device_name", ["cpu", "cuda"])
def test_fused_resnet_matches_the_unfused_encoder(device_name):
    require("gpu", device_name == "cpu" or torch.cuda.is_available(), "needs a CUDA GPU")
    torch.manual_seed(0)
    device, encoder = choose_device(device_name), Encoder("resnet34")
    for module in encoder.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            for name, (low, high) in BATCH_NORM_RANGES.items():
                torch.nn.init.uniform_(getattr(module, name), low, high)
    pixels = torch.randint(256, (4, 96, 96, 3), dtype=torch.uint8)
    with torch.no_grad():
        expected = encoder.eval()(pixels / 255)
    features = encoder.move_to(device).create_embedder(device)(pixels.to(device.name)).cpu()
    assert (features - expected).norm() < 0.02 * expected.norm()
