import torch
from torchvision.transforms import functional as reference

from histobridge.pins.training.augmentation import augment_patches


def test_color_jitter_matches_torchvision():
    torch.manual_seed(0)
    pixels, random_values = torch.randint(256, (6, 8, 8, 3), dtype=torch.uint8), torch.rand(6, 7)
    random_values[:, :3] = 1
    for patch, values, actual in zip(pixels, random_values, augment_patches(pixels, random_values), strict=True):
        brightness, contrast, saturation, hue = (2 * values[3:] - 1).tolist()
        expected = reference.adjust_brightness(patch.permute(2, 0, 1) / 255, 1 + 0.1 * brightness)
        expected = reference.adjust_contrast(expected, 1 + 0.05 * contrast)
        expected = reference.adjust_hue(reference.adjust_saturation(expected, 1 + 0.2 * saturation), 0.2 * hue)
        assert torch.allclose(actual, expected.permute(1, 2, 0), atol=1e-3)


def test_augmentation_gives_all_eight_symmetries():
    pixels = (torch.arange(4, dtype=torch.uint8) * 60).view(1, 2, 2, 1).expand(8, 2, 2, 3)
    random_values = torch.cat([torch.cartesian_prod(*[torch.tensor([0.0, 1.0])] * 3), torch.full((8, 4), 0.5)], 1)
    assert len(augment_patches(pixels, random_values).flatten(1).unique(dim=0)) == 8
