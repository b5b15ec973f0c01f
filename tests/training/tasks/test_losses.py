"""The losses on partial labels."""

import pytest
import torch

from histobridge.training.tasks import cell_targets, tissue_targets


@pytest.mark.parametrize(
    ("task_module", "unlabeled_targets", "channel_count"),
    [(tissue_targets, [1] * 4 + [0] * 13, 6), (cell_targets, [0, 0, 1, 1, 1, 1, 1], 4)],
)
def test_unlabeled_pixels_have_no_gradient(task_module, unlabeled_targets, channel_count):
    logits = torch.randn(1, channel_count, 4, 4, requires_grad=True)
    targets = torch.tensor(unlabeled_targets).float().view(1, -1, 1, 1).expand(1, -1, 4, 4)
    task_module.compute_loss(logits, targets).backward()
    assert logits.grad.abs().max() < 1e-5
