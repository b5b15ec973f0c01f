"""Examples of input that must get no score, made from H&E fields: a wrong pixel size, and other dyes."""

from collections import Counter
from collections.abc import Sequence

import cv2
import numpy as np

from histobridge.core.arrays import Rgb
from histobridge.core.progress import Progress
from histobridge.stains.deconvolution import HE_STAINS, deconvolve_stains
from histobridge.training.augmentation.crops import Example
from histobridge.training.datasets.catalog import GLASS_BIT
from histobridge.training.datasets.fields import DatasetField
from histobridge.training.tasks.tissue_targets import UM_PER_PX, assemble_example, find_evident_classes

_MAX_EXAMPLE_COUNT = 200  # for each flag
_MAX_SIDE_PX = 512
_MIN_REDUCED_SIDE_PX = 120
# RGB optical densities of aniline blue, light green, picric acid, DAB, silver, Alcian blue, and no dye.
_DYES = np.array(
    [
        (0.85, 0.5, 0.15),
        (0.85, 0.2, 0.45),
        (0.05, 0.25, 0.95),
        (0.27, 0.57, 0.78),
        (0.58, 0.58, 0.58),
        (0.9, 0.35, 0.2),
        (0.08, 0.08, 0.05),
    ]
)


def create_invalid_examples(fields: Sequence[DatasetField], progress: Progress, thread_count: int) -> list[Example]:
    """Return examples with one of the flags magnified, reduced and other_stain set."""
    rng = np.random.default_rng(0)
    he_fields = [field for field in fields if field.label not in ("other_stain", "glass")]
    fine_fields = [field for field in he_fields if field.um_per_px <= 0.6 * UM_PER_PX]
    requests = []
    for flag, candidates in (("magnified", fine_fields), ("reduced", he_fields), ("other_stain", he_fields)):
        # Small datasets are oversampled, so that no laboratory's appearance correlates with a flag.
        dataset_sizes = Counter(field.dataset.name for field in candidates)
        keys = rng.random(len(candidates)) * [dataset_sizes[field.dataset.name] ** 0.7 for field in candidates]
        requests += [(flag, candidates[index], int(index)) for index in keys.argsort()[:_MAX_EXAMPLE_COUNT]]
    examples = progress.map_in_threads(
        "Making invalid inputs", lambda request: _create_example(*request), requests, thread_count
    )
    return [example for example in examples if example]


def _create_example(flag: str, field: DatasetField, seed: int) -> Example | None:
    rng = np.random.default_rng(seed)
    scale = {"magnified": 0.5, "reduced": float(rng.choice([2, 2, 2, 3]))}.get(flag, 1)
    pixels = field.read_pixels(scale * UM_PER_PX)[:_MAX_SIDE_PX, :_MAX_SIDE_PX]
    if min(pixels.shape[:2]) < _MIN_REDUCED_SIDE_PX:
        return None
    allowed = find_evident_classes(pixels)
    if flag == "other_stain":
        pixels = _replace_eosin(pixels, rng)
    return assemble_example(pixels, allowed, {flag: allowed != GLASS_BIT}, flag)


def _replace_eosin(pixels: Rgb, rng: np.random.Generator) -> Rgb:
    """Return `pixels` with another dye for eosin: everywhere, or as in a trichrome only away from nuclei."""
    hematoxylin, eosin, _ = np.moveaxis(deconvolve_stains(pixels).clip(0), 2, 0)
    cellularity = cv2.GaussianBlur(hematoxylin, (0, 0), 4)
    is_cellular = (cellularity / max(cellularity.mean(), 0.01) * 4 - 4).clip(0, 1)[..., None]
    dye, second_dye = _DYES[rng.integers(len(_DYES))], rng.choice([HE_STAINS[1], *_DYES[[3, 6, 6]]])
    density = hematoxylin[..., None] * HE_STAINS[0] * rng.uniform(0.5, 1)
    density += eosin[..., None] * (dye + (second_dye - dye) * is_cellular) * rng.uniform(0.8, 1.5)
    return np.asarray(255 * 10**-density, np.uint8)
