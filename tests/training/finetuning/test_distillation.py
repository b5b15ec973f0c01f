"""The losses of fine-tuning."""

import pytest
import torch

from histobridge.models import read_card
from histobridge.models.model import SHIPPED_DIRECTORY
from histobridge.training.finetuning.distillation import compute_cell_loss, compute_tissue_loss
from histobridge.training.finetuning.labels import REGION_LABELS


@pytest.mark.parametrize(
    ("task", "compute_loss", "target_channel_count"),
    [("tissue", compute_tissue_loss, 6), ("cells", compute_cell_loss, 4)],
)
def test_gradient_is_zero_at_the_starting_model_without_labels(task, compute_loss, target_channel_count):
    card = read_card(SHIPPED_DIRECTORY / task)
    logits = torch.randn(4, len(card.channels.names), 8, 8, generator=torch.manual_seed(0), requires_grad=True)
    compute_loss(logits, logits.detach(), torch.zeros(4, target_channel_count, 8, 8), card).backward()
    assert logits.grad.abs().max() < 1e-6


@pytest.mark.parametrize(
    ("label", "expected_channel", "expected_invasive"),
    [
        ("Background", "Background", None),
        ("Tumor", "Epithelium", True),
        ("Stroma", "Stroma", None),
        ("Necrosis", "Necrosis", None),
        ("Non-invasive", "Epithelium", False),
    ],
)
def test_minimum_of_the_tissue_loss_has_the_labeled_class(label, expected_channel, expected_invasive):
    card = read_card(SHIPPED_DIRECTORY / "tissue")
    reference_logits = torch.randn(4, len(card.channels.names), 4, 4, generator=torch.manual_seed(0))
    targets = torch.zeros(4, len(REGION_LABELS) + 1, 4, 4)
    targets[0, [REGION_LABELS.index(label), -1]] = 1
    logits = reference_logits.clone().requires_grad_()
    optimizer = torch.optim.Adam([logits], 0.1)
    for _ in range(80):
        optimizer.zero_grad()
        compute_tissue_loss(logits, reference_logits, targets, card).backward()
        optimizer.step()
    assert (card.channels.select_classes(logits[0]).argmax(0) == card.classes.index(expected_channel)).all()
    if expected_invasive is not None:
        is_invasive = card.channels.select(logits[0], "invasive").sigmoid() > card.thresholds["invasive"]
        assert (is_invasive == expected_invasive).all()
