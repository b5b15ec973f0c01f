"""The layers that map a patch's features to its logit. Their attribute names are keys in users' weights."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from histobridge.pins.data.cores import MORPHOLOGY_FEATURE_COUNT

_MAX_Z_SCORE = 5
_CLUSTER_PATCH_COUNT, _CLUSTER_LOSS_WEIGHT = 8, 0.3  # as in CLAM


class Scaler(nn.Module):
    """Clamped z-scores. NaN stays NaN, and a constant column becomes zero."""

    mean: Tensor
    gain: Tensor
    limit: Tensor

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(feature_count))
        self.register_buffer("gain", torch.ones(feature_count))
        self.register_buffer("limit", torch.tensor(torch.inf))

    def fit(self, values: Tensor) -> None:
        values = values.cpu().double()
        mean = values.nanmean(0).nan_to_num()
        deviation = (values - mean).square().nanmean(0).sqrt()
        self.mean.copy_(mean)
        self.gain.copy_(torch.where(deviation > 1e-6 * mean.abs() + 1e-12, 1 / deviation, 0))
        self.limit.fill_(_MAX_Z_SCORE)

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.mean) * self.gain).clamp(-self.limit, self.limit)


class PatchHead(nn.Module):
    """One logit for each patch. With `uses_cells`, an MLP over cell morphology extends the image's features."""

    def __init__(self, feature_count: int, uses_cells: bool) -> None:
        super().__init__()
        self.image_scaler = Scaler(feature_count)
        self.cell_scaler = Scaler(MORPHOLOGY_FEATURE_COUNT)
        self.cells = (
            nn.Sequential(nn.Linear(MORPHOLOGY_FEATURE_COUNT, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU())
            if uses_cells
            else None
        )
        self.logit = nn.Linear(feature_count + 64 * uses_cells, 1)
        # Equal initial scores make the first sampling uniform.
        nn.init.zeros_(self.logit.weight)
        nn.init.zeros_(self.logit.bias)

    def forward(self, features: Tensor, morphology: Tensor) -> Tensor:
        features = self.image_scaler(features)
        if self.cells is not None:  # NaN is imputed with the mean.
            features = torch.cat([features, self.cells(self.cell_scaler(morphology).nan_to_num(0))], 1)
        return self.logit.forward(features)


class AttentionHead(nn.Module):
    """Single-branch CLAM: a patch's logit, its gated attention, and a cluster logit for each class.

    The classifier is linear, so the bag's logit is the attention-weighted mean of its patches' logits.
    """

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.image_scaler = Scaler(feature_count)
        self.hidden = nn.Linear(feature_count, 128)
        self.gates = nn.Linear(128, 2 * 64)
        self.attention = nn.Linear(64, 1)
        self.logit = nn.Linear(128, 1)
        self.clusters = nn.Linear(128, 2)

    def forward(self, features: Tensor, _morphology: Tensor) -> Tensor:
        hidden = self.hidden(self.image_scaler(features)).relu()
        content, gate = self.gates(hidden).chunk(2, 1)
        attention = self.attention(content.tanh() * gate.sigmoid())
        return torch.cat([self.logit(hidden), attention, self.clusters(hidden)], 1)


def compute_attention_loss(outputs: Tensor, is_positive: bool) -> Tensor:
    """Return one bag's classification loss, plus the clustering loss of its most and least attended patches."""
    logit = outputs[:, 1].softmax(0) @ outputs[:, 0]
    loss = (1 - _CLUSTER_LOSS_WEIGHT) * functional.softplus(-logit if is_positive else logit)
    if count := min(_CLUSTER_PATCH_COUNT, len(outputs) // 2):
        ranked_logits = outputs[outputs[:, 1].argsort(), 2 + is_positive]
        cluster_loss = functional.softplus(torch.cat([ranked_logits[:count], -ranked_logits[-count:]])).mean()
        loss = loss + _CLUSTER_LOSS_WEIGHT * cluster_loss
    return loss


def create_head(method: str, feature_count: int) -> PatchHead | AttentionHead:
    return AttentionHead(feature_count) if method == "attention" else PatchHead(feature_count, method == "pins-m")
