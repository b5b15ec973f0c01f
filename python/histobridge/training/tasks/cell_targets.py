"""The cell network's targets from partial labels, and its losses. The targets' channels are the constants below."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from histobridge.cells.detection.network import COARSEST_PIXEL_UM
from histobridge.core.arrays import Array
from histobridge.models.channels import CENTER_FLAG, TASK_SPECS
from histobridge.models.networks.network import Network
from histobridge.objects.classes import CELL_CLASSES, EPITHELIAL, STROMAL, TIL
from histobridge.training.augmentation.crops import CropBatch, Example
from histobridge.training.datasets.catalog import EPITHELIUM_BIT, GLASS_BIT, STROMA_BIT
from histobridge.training.datasets.fields import DatasetField

UM_PER_PX = TASK_SPECS["cells"].pixel_size_um
SIGMA_PX = 3.0
CENTER_HEATMAP, CENTER_WEIGHT = 0, 1  # a Gaussian of `SIGMA_PX` at each labeled center
ALLOWED = slice(2, 2 + len(CELL_CLASSES))  # the classes that the labels allow
CLASS_WEIGHT = ALLOWED.stop
DETECTION_WEIGHT = CLASS_WEIGHT + 1  # the weight of `ALLOWED` at any nucleus that the network itself detects
GLASS_TARGETS = (0, 255, *[255] * len(CELL_CLASSES), 0, 0)
TEACHER_CLASSES = slice(len(GLASS_TARGETS), len(GLASS_TARGETS) + len(CELL_CLASSES))
TEACHER_CENTER = TEACHER_CLASSES.stop

_CHANNELS = TASK_SPECS["cells"].channels
_GAUSSIAN_RADIUS_PX = 10
_MIN_HEATMAP_VALUE = 0.03  # A pixel below it belongs to no labeled nucleus.
_UNLIKELY_CLASSES = {EPITHELIUM_BIT: STROMAL, STROMA_BIT: EPITHELIAL, GLASS_BIT | STROMA_BIT: EPITHELIAL}
_REGION_EROSION_PX = 9
_RAY_POINTS_PER_CROP = 48
# Target values, from 0 to 255.
_UNLIKELY = 40  # not 0, because regions are drawn coarsely
_REGION_WEIGHT = 110
_UNMARKED_CLASSES = [255 if name == STROMAL else 90 for name in CELL_CLASSES]  # stromal, or left out as doubtful
_NON_TIL_CLASSES = [255 * (name != TIL) for name in CELL_CLASSES]
_NON_TIL_WEIGHT = 12  # about the mean of the heatmap over tissue


def create_example(field: DatasetField, has_teacher: bool) -> Example | None:
    """Return the example for `field`, or None if it is too coarse or has neither labels nor a teacher."""
    dataset = field.dataset
    has_labels = dataset.point_classes or dataset.has_nucleus_masks or dataset.tissue_codes
    if field.um_per_px > COARSEST_PIXEL_UM or not (has_labels or has_teacher):
        return None
    pixels = field.read_pixels(UM_PER_PX)
    centers_px = (field.get_points_um() + field.um_per_px / 2) / UM_PER_PX - 0.5
    allowed_classes = [dataset.point_classes.get(label, CELL_CLASSES) for label in field.points["label"]]
    nucleus_ids = None
    if dataset.has_nucleus_masks:
        nucleus_ids = field.read_mask(UM_PER_PX, pixels.shape).astype(np.int32)
        is_nucleus = nucleus_ids > 0
        centers_px = np.array(ndimage.center_of_mass(is_nucleus, nucleus_ids, np.unique(nucleus_ids[is_nucleus])))
        centers_px, allowed_classes = centers_px[:, ::-1], [CELL_CLASSES] * len(centers_px)

    heatmap = np.zeros(pixels.shape[:2], np.float32)
    targets = np.full((*heatmap.shape, len(GLASS_TARGETS)), 255, np.uint8)
    rows, columns = np.arange(pixels.shape[0]), np.arange(pixels.shape[1])
    for (x, y), names in zip(centers_px, allowed_classes, strict=True):
        window = tuple(slice(max(int(at) - _GAUSSIAN_RADIUS_PX, 0), int(at) + _GAUSSIAN_RADIUS_PX + 2) for at in (y, x))
        gaussian = np.exp(-((columns[window[1]] - x) ** 2 + (rows[window[0], None] - y) ** 2) / (2 * SIGMA_PX**2))
        targets[window][gaussian > heatmap[window], ALLOWED] = [255 * (name in names) for name in CELL_CLASSES]
        heatmap[window] = np.maximum(heatmap[window], gaussian)
    partial_weights, is_unmarked = 128 * (heatmap > _MIN_HEATMAP_VALUE), heatmap < _MIN_HEATMAP_VALUE
    targets[..., CENTER_HEATMAP] = np.rint(255 * heatmap)
    is_complete = field.rasterize_complete_box(UM_PER_PX, heatmap.shape) & dataset.points_are_complete
    targets[..., CENTER_WEIGHT] = np.where(is_complete, 255, partial_weights)
    targets[..., CLASS_WEIGHT] = np.rint(255 * heatmap * dataset.class_weight)
    targets[..., DETECTION_WEIGHT] = 0
    if dataset.unmarked_cells_are_stromal:
        targets[is_unmarked, ALLOWED.start :] = *_UNMARKED_CLASSES, 0, _REGION_WEIGHT
    if dataset.tils_are_complete:
        # Other nuclei are not marked, so every other pixel is labeled as no TIL, with a low weight.
        mask = field.read_mask(UM_PER_PX, pixels.shape)
        window = (slice(mask.shape[0]), slice(mask.shape[1]))
        targets[window][is_unmarked[window] & (mask > 0), ALLOWED.start :] = *_NON_TIL_CLASSES, _NON_TIL_WEIGHT, 0
    if dataset.tissue_codes and not dataset.point_classes:
        _apply_region_labels(targets, field)
    return Example(pixels, targets, dataset.name, nucleus_ids, corrects_teacher=dataset.tils_are_complete)


def _apply_region_labels(targets: Array, field: DatasetField) -> None:
    """Restrict the classes in `targets` by the region labels of `field`, for any nuclei that a network detects."""
    mask, dataset = field.read_mask(UM_PER_PX, targets.shape), field.dataset
    targets, kernel = targets[: mask.shape[0], : mask.shape[1]], np.ones((_REGION_EROSION_PX,) * 2, np.uint8)
    unlikely = [
        (code, _UNLIKELY_CLASSES[bits]) for code, bits in dataset.tissue_codes.items() if bits in _UNLIKELY_CLASSES
    ]
    for code, class_name in unlikely + [(code, TIL) for code in dataset.til_free_codes]:
        is_inside = cv2.erode((mask == code).view(np.uint8), kernel).view(bool)
        targets[is_inside, ALLOWED.start + CELL_CLASSES.index(class_name)] = _UNLIKELY
        targets[is_inside, DETECTION_WEIGHT] = _REGION_WEIGHT


def correct_teacher(targets: Tensor, probabilities: Tensor) -> Tensor:
    """Return the teacher's `probabilities`, which detect the unmarked nuclei, with the TILs that the labels give."""
    centers = _CHANNELS.select(probabilities, CENTER_FLAG).maximum(0.7 * targets[CENTER_HEATMAP])
    return torch.cat([_restrict_classes(probabilities, targets, label_noise=0.01), centers[None]])


def merge_teacher(targets: Tensor, probabilities: Tensor) -> Tensor:
    """Return `targets` with the channels `TEACHER_CLASSES` and `TEACHER_CENTER` from a teacher's `probabilities`."""
    classes = _restrict_classes(probabilities, targets, label_noise=0.15)
    return torch.cat([targets, classes, _CHANNELS.select(probabilities, CENTER_FLAG)[None]])


def _restrict_classes(probabilities: Tensor, targets: Tensor, label_noise: float) -> Tensor:
    """Return the class probabilities, weighted by what the labels allow and normalized."""
    classes = _CHANNELS.select_classes(probabilities) * (targets[ALLOWED] + label_noise)
    return classes / classes.sum(0)


def compute_loss(logits: Tensor, targets: Tensor) -> Tensor:
    center_logits, log_classes = _CHANNELS.select(logits, CENTER_FLAG), _CHANNELS.select_classes(logits).log_softmax(1)

    def compute_center_loss(heatmap: Tensor, weights: Tensor | None = None) -> Tensor:
        return functional.binary_cross_entropy_with_logits(center_logits, heatmap, weights)

    log_allowed = (log_classes + (targets[:, ALLOWED] + 1e-4).log()).logsumexp(1)
    class_weights = targets[:, CLASS_WEIGHT] + targets[:, DETECTION_WEIGHT] * center_logits.detach().sigmoid()
    loss = 10 * compute_center_loss(targets[:, CENTER_HEATMAP], targets[:, CENTER_WEIGHT])
    loss = loss - 15 * (class_weights * log_allowed).mean()
    if targets.shape[1] > len(GLASS_TARGETS):
        log_likelihood = (targets[:, TEACHER_CENTER] * (targets[:, TEACHER_CLASSES] * log_classes).sum(1)).mean()
        loss = 0.7 * loss + 10 * compute_center_loss(targets[:, TEACHER_CENTER]) - 15 * log_likelihood
    return loss


def compute_consistency_loss(first: Tensor, second: Tensor) -> Tensor:
    """Return the symmetric Kullback-Leibler divergence between the logits of two augmentations of the same crops."""
    centers = [_CHANNELS.select(logits, CENTER_FLAG) for logits in (first, second)]
    classes = [_CHANNELS.select_classes(logits) for logits in (first, second)]
    heatmaps = [logits.sigmoid() for logits in centers]
    center_divergence = (heatmaps[0] - heatmaps[1]) * (centers[0] - centers[1])
    class_divergence = ((classes[0].softmax(1) - classes[1].softmax(1)) * (classes[0] - classes[1])).sum(1)
    return (5 * center_divergence + 7.5 * (heatmaps[0] + heatmaps[1]).detach() / 2 * class_divergence).mean()


def compute_ray_loss(network: Network, views: Sequence[Tensor], crops: CropBatch, targets: Tensor) -> Tensor:
    """Return the error of the ray lengths from each of the feature `views`, relative to the size of the nucleus."""
    points_px, expected_px, is_valid = crops.sample_rays(targets[:, CENTER_HEATMAP], _RAY_POINTS_PER_CROP)
    predicted_px = torch.stack([network.predict_rays_px(features, points_px) for features in views])
    errors = (predicted_px - expected_px).abs().mean((0, 3)) / (expected_px.mean(2) + 2)
    return 2 * (errors * is_valid).sum() / is_valid.sum().clamp(min=1)
