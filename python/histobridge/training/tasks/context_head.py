"""The fit of the tissue network's context head, on the frozen features of its trained encoder."""

import torch
from torch import Tensor
from torch.nn import functional

from histobridge.core.progress import Progress
from histobridge.models import Device
from histobridge.models.networks.network import Network
from histobridge.objects.classes import NECROSIS, TISSUE_CHANNELS
from histobridge.training.augmentation.artifacts import add_synthetic_artifacts
from histobridge.training.augmentation.colors import augment_colors
from histobridge.training.augmentation.crops import CropSampler
from histobridge.training.augmentation.degradation import READABLE_LIMITS, degrade_images
from histobridge.training.tasks.tissue_targets import (
    ALLOWED,
    ARTIFACT_INDEX,
    CHANNELS,
    EPITHELIUM_INDEX,
    EXTRA_FLAGS,
    FLAG_VALUES,
    FLAG_WEIGHTS,
    INVASIVE_INDEX,
    STRIDE_PX,
    UM_PER_PX,
    add_artifact_targets,
)

_CROP_PX = 224
_CROPS_PER_BATCH = 16
_FLAG_FRACTION = 0.08  # of the crops, for necrosis and for each extra flag
_DEGRADATION_SEVERITY, _ARTIFACT_PROBABILITY = 0.7, 0.25
_EPOCH_COUNT = 12
_PIXELS_PER_STEP = 512
_LEARNING_RATE, _WEIGHT_DECAY, _FEATURE_DROPOUT = 3e-3, 0.1, 0.3
_NECROSIS_INDEX = TISSUE_CHANNELS.index(NECROSIS)
_VIABLE_INDICES = [index for index, name in enumerate(TISSUE_CHANNELS) if name != NECROSIS]


def fit_context_head(
    network: Network, sampler: CropSampler, crop_count: int, device: Device, progress: Progress
) -> None:
    """Train `network.context_head` in place on about `crop_count` augmented crops from `sampler`."""
    network.eval()
    weights = _compute_balanced_weights(sampler)
    batches = progress.map_in_threads(
        "Fitting the context head",
        lambda _: _encode_batch(network, sampler, weights, device),
        range(max(1, crop_count // _CROPS_PER_BATCH)),
        1,
    )
    train_context_head(network, *map(torch.cat, zip(*batches, strict=True)))


def train_context_head(network: Network, features: Tensor, offsets: Tensor, values: Tensor, weights: Tensor) -> None:
    """Fit the head so that its output for each row of `features`, plus `offsets`, is the logit of `values`."""
    head = network.context_head
    assert head
    head.norm.reset_running_stats()
    head.norm.train()(features)
    head.eval()
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=_WEIGHT_DECAY)
    batches = torch.cat([torch.randperm(len(features)) for _ in range(_EPOCH_COUNT)]).split(_PIXELS_PER_STEP)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, len(batches))
    for indices in batches:
        logits = head.layers(functional.dropout(head.norm(features[indices]), _FEATURE_DROPOUT))
        logits = logits + offsets[indices]
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(logits, values[indices], weights[indices]).backward()
        optimizer.step()
        schedule.step()


def _compute_balanced_weights(sampler: CropSampler) -> Tensor:
    """Return each example's sampling weight, such that every flag is set in `_FLAG_FRACTION` of the crops."""
    targets = sampler.targets[1:]
    has_necrosis = targets[:, ALLOWED][:, _VIABLE_INDICES].amax(1, keepdim=True) < 128
    is_set = torch.cat([has_necrosis, targets[:, FLAG_VALUES][:, -len(EXTRA_FLAGS) :] > 127], 1)
    row_counts = (sampler.sizes.prod(1) // STRIDE_PX**2).tolist()
    root_areas = torch.stack([rows.sum(0) for rows in is_set.split(row_counts)]).sqrt()
    flag_weights = _FLAG_FRACTION * (root_areas / root_areas.sum(0).clamp(min=1)).sum(1)
    return flag_weights + (1 - _FLAG_FRACTION * is_set.shape[1]) * sampler.weights / sampler.weights.sum()


@torch.no_grad()
def _encode_batch(network: Network, sampler: CropSampler, crop_weights: Tensor, device: Device) -> tuple[Tensor, ...]:
    """Return features, offsets, values and weights, with one row (channel, 1, 1) for each pixel on tissue."""
    crops = sampler.sample(_CROPS_PER_BATCH, _CROP_PX, crop_weights)
    targets = crops.extract_targets(STRIDE_PX)
    images, artifact_masks = add_synthetic_artifacts(crops.extract_pixels(), _ARTIFACT_PROBABILITY)
    add_artifact_targets(targets, artifact_masks)
    images = degrade_images(augment_colors(images), UM_PER_PX, READABLE_LIMITS, _DEGRADATION_SEVERITY)
    with device.autocast_for_training():
        pyramid, features = network.encode(images.contiguous(memory_format=torch.channels_last))
        logits, _ = network.decode(pyramid)
    assert features is not None
    size = (features.shape[2], features.shape[3])
    offsets, values, weights = _create_context_targets(logits, targets)
    coarse_weights = functional.adaptive_avg_pool2d(weights, size)
    means = [
        functional.adaptive_avg_pool2d(plane * weights, size) / coarse_weights.clamp(min=1e-6)
        for plane in (offsets, values)
    ]
    # The border depends on the convolutions' padding, which inference crops off with a tile's context.
    rows = [plane[..., 1:-1, 1:-1].permute(0, 2, 3, 1).flatten(0, 2) for plane in (features, *means, coarse_weights)]
    is_tissue = rows[-1].amax(1) > 0.2
    return tuple(part[is_tissue, :, None, None].float() for part in rows)


def _create_context_targets(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the decoder's log odds, the labeled values and their weights, for each output of the context head."""
    allowed, values, weights = targets[:, ALLOWED], targets[:, FLAG_VALUES], targets[:, FLAG_WEIGHTS]
    class_logits, artifact_weight = CHANNELS.select_classes(logits), weights[:, ARTIFACT_INDEX]  # 0 on glass
    is_necrosis = 1 - allowed[:, _VIABLE_INDICES].amax(1)
    necrosis_weight = (is_necrosis + 1 - allowed[:, _NECROSIS_INDEX]) * artifact_weight
    necrosis_odds = class_logits[:, _NECROSIS_INDEX] - class_logits[:, _VIABLE_INDICES].logsumexp(1)
    epithelium = (class_logits + (allowed + 1e-4).log()).softmax(1)[:, EPITHELIUM_INDEX]
    invasive_weight = 2 * weights[:, INVASIVE_INDEX] * epithelium
    is_readable = 1 - values[:, ARTIFACT_INDEX]
    necrosis_weight, invasive_weight, *extra_weights = (
        weight * is_readable
        for weight in (necrosis_weight, invasive_weight, *weights[:, -len(EXTRA_FLAGS) :].unbind(1))
    )
    flag_odds = (*CHANNELS.select_flags(logits).unbind(1), *map(torch.zeros_like, extra_weights))
    return (
        torch.stack([necrosis_odds, *flag_odds], 1),
        torch.stack([is_necrosis, *values.unbind(1)], 1),
        torch.stack([necrosis_weight, invasive_weight, artifact_weight, *extra_weights], 1),
    )
