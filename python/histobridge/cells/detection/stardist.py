"""Nucleus detection with a published or user-trained StarDist model."""

import hashlib
import io
import math
import os
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from shapely.geometry.base import BaseGeometry

from histobridge.cells.detection.network import filter_by_region, find_cell_tiles
from histobridge.cells.settings import CellJobSettings
from histobridge.core.arrays import Array
from histobridge.core.errors import HistoBridgeError, Parameter
from histobridge.core.progress import Progress
from histobridge.objects import Box, Cells
from histobridge.objects.coverage import find_coverage
from histobridge.slides import Slide
from histobridge.stains.deconvolution import deconvolve_stains

_CONTEXT_PX = 128  # exceeds the default network's receptive field plus a large nucleus
_PERCENTILES = (1, 99.8)  # as the published models were trained
_SAMPLE_TILE_UM, _MAX_SAMPLE_TILE_COUNT = 128, 64
# Normalizing a smaller range of RGB or hematoxylin to [0, 1] would amplify background noise.
_MIN_RANGE_BY_CHANNEL_COUNT = {3: 64.0, 1: 0.25}
_MIN_RAY_PX = 1.0


@dataclass(frozen=True)
class StarDistModel:
    network: Any
    description: dict[str, object]

    @property
    def channel_count(self) -> int:
        return int(self.network.config.n_channel_in)

    def read_input(self, slide: Slide, um_per_px: float, corner: Array, size: Array) -> Array:
        """Return RGB or, for a one-channel model, hematoxylin density, in which nuclei are bright."""
        pixels = slide.read_region(um_per_px, *corner.tolist(), *size.tolist())
        return pixels.astype(np.float32) if self.channel_count == 3 else deconvolve_stains(pixels)[..., :1]


def detect_with_stardist(
    slide: Slide, settings: CellJobSettings, progress: Progress, region: BaseGeometry | None
) -> Array:
    """Return the outlines (nucleus, vertex, xy) of the nuclei whose center is in `region`."""
    coverage, tiles = find_cell_tiles(slide, settings, progress, region, settings.stardist_pixel_um)
    progress.start_stage("Loading the StarDist model")
    model, um_per_px = load_stardist(settings), settings.stardist_pixel_um
    if not tiles:
        return np.empty((0, 3, 2), np.float32)
    offset, scale = _estimate_normalization(model, slide, settings, progress)
    config = model.network.config
    step_px = math.lcm(*config.grid) * math.lcm(*config.unet_pool) ** config.unet_n_depth

    def detect_in_tile(tile: Box) -> Cells:
        start, stop = np.array(tile[:2]) / um_per_px, np.add(tile[:2], tile[2:]) / um_per_px
        # Aligned to the network's stride, so that adjacent tiles predict the same for a nucleus between them.
        corner = ((start - _CONTEXT_PX) // step_px * step_px).astype(int)
        size = (np.ceil((stop + _CONTEXT_PX - corner) / step_px) * step_px).astype(int)
        image = (model.read_input(slide, um_per_px, corner, size) - offset) / scale
        _, prediction = model.network.predict_instances(
            image, axes="YXC", return_labels=False, show_tile_progress=False
        )
        points = prediction["points"][:, ::-1]
        rays = prediction["coord"].transpose(0, 2, 1)[..., ::-1] - points[:, None]
        lengths = np.maximum(np.linalg.norm(rays, axis=2, keepdims=True), _MIN_RAY_PX)
        angles = np.linspace(0, 2 * np.pi, config.n_rays, endpoint=False)
        centers = points + corner + 0.5
        outlines = centers[:, None] + lengths * np.column_stack([np.cos(angles), np.sin(angles)])
        to_slide_px = um_per_px / slide.pixel_size.xy_um
        xy = centers * to_slide_px
        is_in_tile = (centers >= np.maximum(start, 0)) & (centers < stop) & (xy < (slide.width, slide.height))
        outlines = (outlines * to_slide_px).astype(np.float32)
        return Cells(xy, np.zeros(len(xy), np.uint8), outlines).select(is_in_tile.all(1))

    # One thread, since TensorFlow parallelizes each tile.
    nuclei = Cells.concatenate(list(progress.map_in_threads("Finding cells", detect_in_tile, tiles, 1)))
    outlines = filter_by_region(nuclei, coverage, region).outlines
    assert outlines is not None
    return outlines


def _estimate_normalization(
    model: StarDistModel, slide: Slide, settings: CellJobSettings, progress: Progress
) -> tuple[Array, Array]:
    """Return each channel's offset and scale over all tissue, independent of the region and the tile size."""
    coverage = find_coverage(slide, None, 0, progress, settings.thread_count)
    tiles = coverage.grid.plan_tiles(coverage.candidate_mask & coverage.roi_mask, _SAMPLE_TILE_UM)
    um_per_px = settings.stardist_pixel_um

    def sample_tile(tile: Box) -> Array:
        corner, size = (np.reshape(tile, (2, 2)) / um_per_px).astype(int)
        remaining_px = np.array([slide.width_um, slide.height_um]) // um_per_px - corner
        size = np.clip(remaining_px, 1, size).astype(int)  # Exclude the padding beyond the slide's edge.
        return model.read_input(slide, um_per_px, corner, size)[::2, ::2].reshape(-1, model.channel_count)

    sample_tiles = (
        tiles[:: math.ceil(len(tiles) / _MAX_SAMPLE_TILE_COUNT)] if tiles else [Box(0, 0, *(_SAMPLE_TILE_UM,) * 2)]
    )
    values = np.concatenate(
        list(progress.map_in_threads("Normalising", sample_tile, sample_tiles, settings.thread_count))
    )
    offset, maximum = np.percentile(values, _PERCENTILES, axis=0).astype(np.float32)
    scale = np.maximum(maximum - offset, np.float32(_MIN_RANGE_BY_CHANNEL_COUNT[model.channel_count]))
    return (
        maximum - scale if model.channel_count == 3 else offset
    ), scale  # The background maps to 1 in RGB, and 0 otherwise.


def load_stardist(settings: CellJobSettings) -> StarDistModel:
    """Load `settings.stardist_model`, which is a directory or the name of a published model."""
    name = str(settings.stardist_model)
    if settings.cell_model:
        raise HistoBridgeError(
            Parameter("cell_model"), " and ", Parameter("stardist_model"), " are both set; set only one."
        )
    if not (find_spec("stardist") and find_spec("tensorflow")):
        raise HistoBridgeError(
            f"The StarDist model {name} needs the stardist extra; "
            "in HistoBridge's directory, run `pip install '.[stardist]'`."
        )
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow as tf

    with suppress(RuntimeError):  # TensorFlow accepts these only before its first use.
        tf.config.threading.set_intra_op_parallelism_threads(settings.thread_count)
        if settings.device.startswith("cpu"):
            tf.config.set_visible_devices([], "GPU")
    directory = Path(name).expanduser()
    directory = directory if directory.is_dir() else _download_model(name)
    weights = sorted([*directory.glob("*.h5"), *directory.glob("*.hdf5")])
    # StarDist itself would only warn, and detect with random weights.
    if not weights or not (directory / "config.json").is_file():
        raise HistoBridgeError(f"{name} lacks config.json or .h5 weights; name StarDist's training directory.")
    checksum = hashlib.sha256()
    for file in (*weights, *sorted(directory.glob("*.json"))):
        checksum.update(file.read_bytes())
    return _load_cached(directory.resolve(), checksum.hexdigest())


def _download_model(name: str) -> Path:
    """Return the directory of a published model, which StarDist downloads, verifies and caches."""
    from csbdeep.models import pretrained
    from stardist.models import StarDist2D

    names, aliases = pretrained.get_registered_models(StarDist2D)
    if name not in names and not any(name in others for others in aliases.values()):
        raise HistoBridgeError(
            f"{name} is neither a directory nor a published StarDist model; the published ones are {', '.join(names)}."
        )
    try:
        return Path(pretrained.get_model_folder(StarDist2D, name))
    except Exception as error:  # Keras raises the bare class.
        raise HistoBridgeError(
            f"The StarDist model {name} cannot be downloaded ({error}); unpack it manually and name its directory."
        ) from error


@lru_cache(maxsize=1)
def _load_cached(directory: Path, sha256: str) -> StarDistModel:
    from stardist.models import StarDist2D

    try:
        with redirect_stdout(io.StringIO()):
            network = StarDist2D(None, directory.name, str(directory.parent))
    except Exception as error:
        raise HistoBridgeError(
            f"{directory} cannot be loaded as a 2D StarDist model ({error}); copy the model again."
        ) from error
    if network.config.n_channel_in not in _MIN_RANGE_BY_CHANNEL_COUNT:
        raise HistoBridgeError(
            f"{directory} takes {network.config.n_channel_in} channels; name a model for RGB or for one channel."
        )
    thresholds = {key: float(value) for key, value in network.thresholds._asdict().items()}
    return StarDistModel(network, {"name": directory.name, "sha256": sha256, "thresholds": thresholds})
