"""Other programs' methods: `PYTHON -m benchmarks.peers FUNCTION [ARGUMENT]...` prints the function's result.

PYTHON may be an older interpreter without histobridge or Typer. A `time_*` function returns the CPU seconds per mm²
of the forward pass alone, with random weights.
"""

import sys
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pydoc import locate
from time import process_time
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

TILE_PX = 1024
TILE_MM2 = (TILE_PX * 0.5e-3) ** 2


def measure_cpu_s(function: Callable[[], object], repeat_count: int) -> float:
    """Return the minimum CPU time of `repeat_count` calls after a warm-up call."""
    function()
    return min(timeit.repeat(function, timer=process_time, repeat=repeat_count, number=1))


def read_rgb(path: str | Path) -> NDArray[Any]:
    return np.ascontiguousarray(np.asarray(cv2.imread(str(path)))[..., ::-1])


def time_stardist() -> float:
    """StarDist's default 2D network as its H&E model uses it: 32 rays, on a grid of 2."""
    import tensorflow as tf
    from stardist.models import Config2D, StarDist2D

    tf.config.threading.set_intra_op_parallelism_threads(1)
    network = tf.function(StarDist2D(Config2D(n_channel_in=3, grid=(2, 2)), basedir=None).keras_model)
    image = tf.constant(np.random.default_rng(0).random((1, TILE_PX, TILE_PX, 3), np.float32))
    return measure_cpu_s(lambda: network(image), 6) / TILE_MM2


def time_paper_networks() -> float:
    """VGG-16 with DeepLabV3 at 1 µm/px and VGG-16 with a U-Net at 0.5 µm/px, in float32 PyTorch."""
    import torch
    from torch import nn
    from torchvision.models import vgg16
    from torchvision.models.segmentation.deeplabv3 import DeepLabHead

    torch.set_num_threads(1)
    encoder, convolution = vgg16().features[:30].eval(), partial(nn.Conv2d, kernel_size=3, padding=1)
    stages = [encoder[start:stop] for start, stop in ((0, 4), (4, 9), (9, 16), (16, 23), (23, 30))]
    tissue_network = nn.Sequential(encoder, DeepLabHead(512, 4)).eval()
    decoder = [
        nn.Sequential(convolution(4 * width, width), nn.ReLU(), convolution(width, width), nn.ReLU())
        for width in (256, 128, 64, 32)
    ]
    image = torch.rand(1, 3, TILE_PX // 2, TILE_PX // 2)

    def run_cell_network() -> None:
        skips = [image]
        for stage in stages:
            skips.append(stage(skips[-1]))
        features = skips.pop()
        for block in decoder:
            features = block(torch.cat([nn.functional.interpolate(features, scale_factor=2), skips.pop()], 1))

    with torch.inference_mode():
        return (4 * measure_cpu_s(run_cell_network, 2) + measure_cpu_s(lambda: tissue_network(image), 2)) / TILE_MM2


def time_tiatoolbox() -> float:
    """TIAToolbox's tissue and nucleus networks, with the patch sizes and strides of its registry."""
    import torch
    from tiatoolbox import rcParam

    torch.set_num_threads(1)
    cpu_s_per_mm2 = 0.0
    for name in ("fcn_resnet50_unet-bcss", "hovernet_fast-pannuke"):
        entry = rcParam["pretrained_model_info"][name]
        network_class: Any = locate(f"tiatoolbox.models.architecture.{entry['architecture']['class']}")
        model, tiling = network_class(**entry["architecture"]["kwargs"]), entry["ioconfig"]["kwargs"]
        patch = torch.randint(255, (1, *tiling["patch_input_shape"], 3), dtype=torch.uint8)
        stride_mm = tiling["stride_shape"][0] * tiling["input_resolutions"][0]["resolution"] / 1000
        cpu_s_per_mm2 += measure_cpu_s(partial(model.infer_batch, model, patch, device="cpu"), 1) / stride_mm**2
    return cpu_s_per_mm2


def normalize_with_tiatoolbox(output_directory: str, reference_file: str, *field_files: str) -> str:
    """Write INDEX.npz for each field: TIAToolbox's Vahadane normalization, with its own stains and with SPAMS's."""
    import spams
    from tiatoolbox.tools.stainnorm import VahadaneNormalizer
    from tiatoolbox.utils.misc import get_luminosity_tissue_mask
    from tiatoolbox.utils.transforms import rgb2od

    def estimate_spams_stains(pixels: NDArray[Any]) -> Any:
        density = np.asfortranarray(rgb2od(pixels.copy())[get_luminosity_tissue_mask(pixels, 0.8)].T)
        options = {"K": 2, "lambda1": 0.1, "mode": 2, "posAlpha": True, "posD": True, "iter": 1000, "numThreads": 1}
        stains = spams.trainDL(density, verbose=False, **options).T
        return (stains / np.linalg.norm(stains, axis=1, keepdims=True))[np.argsort(-stains[:, 0])]

    cv2.setNumThreads(1)
    normalizer, spams_normalizer = VahadaneNormalizer(), VahadaneNormalizer()
    normalizer.fit(read_rgb(reference_file))
    reference_stains = estimate_spams_stains(read_rgb(reference_file))
    spams_normalizer.extractor.get_stain_matrix = lambda _: reference_stains
    spams_normalizer.fit(read_rgb(reference_file))
    for index, pixels in enumerate(map(read_rgb, field_files)):
        stains = estimate_spams_stains(pixels)
        spams_normalizer.extractor.get_stain_matrix = lambda _, stains=stains: stains
        np.savez(
            Path(output_directory, f"{index}.npz"),
            results=[normalizer.transform(pixels.copy()) for _ in range(2)],
            cpu_s=measure_cpu_s(partial(normalizer.transform, pixels.copy()), 1),
            stains=normalizer.extractor.get_stain_matrix(pixels.copy()),
            spams_result=spams_normalizer.transform(pixels.copy()),
            spams_stains=[stains, reference_stains],
        )
    return output_directory


if __name__ == "__main__":
    print(globals()[sys.argv[1]](*sys.argv[2:]))
