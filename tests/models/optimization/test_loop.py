"""The optimization step, the step budget and the checkpoint."""

import math

import pytest
import torch

from histobridge import Progress
from histobridge.models.optimization.checkpoint import load_checkpoint, save_checkpoint
from histobridge.models.optimization.loop import OneCycleStepper, StepBudget

pytestmark = pytest.mark.filterwarnings("error")


def create_trainer(learning_rate=0.1, seed=0):
    torch.manual_seed(seed)
    network = torch.nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(network.parameters(), learning_rate, fused=True)
    stepper = OneCycleStepper(optimizer, lambda images: network(images).square().mean(), warmup_fraction=0.3)
    return network, optimizer, stepper


@pytest.mark.parametrize(
    ("fraction_done", "expected_factor"),
    [(0, 0.04), (0.15, 0.52), (0.3, 1), (0.65, 0.5), (0.99, math.sin(math.pi / 140) ** 2)],
)
def test_learning_rate_follows_the_fraction_done_and_a_tensor_is_updated_in_place(fraction_done, expected_factor):
    learning_rate = torch.tensor(0.1)
    _, optimizer, stepper = create_trainer(learning_rate)
    stepper.step(fraction_done, torch.ones(1, 2, 2, 2))
    assert optimizer.param_groups[0]["lr"] is learning_rate
    assert learning_rate.item() == pytest.approx(0.1 * expected_factor, rel=1e-5)


def test_time_limit_ends_the_budget_before_the_step_limit(monkeypatch):
    monkeypatch.setattr("histobridge.models.optimization.loop.monotonic", iter(range(0, 600, 15)).__next__)
    budget = StepBudget(1000, 1, Progress())
    assert list(budget) == [0, 0.25, 0.5, 0.75]
    assert budget.step_count == 4


def test_checkpoint_restores_weights_and_optimizer_state(tmp_path):
    images, path = torch.rand(4, 2, 3, 3), tmp_path / "checkpoint"
    network, optimizer, stepper = create_trainer()
    stepper.step(0.2, images)
    save_checkpoint(path, network, optimizer, {"epoch": torch.tensor(3)})
    stepper.step(0.4, images / 3)
    resumed_network, resumed_optimizer, resumed_stepper = create_trainer(seed=1)
    assert load_checkpoint(path, resumed_network, resumed_optimizer) == {"epoch": 3}
    resumed_stepper.step(0.4, images / 3)
    assert resumed_network.weight.equal(network.weight)


def test_missing_or_damaged_checkpoint_is_not_loaded(tmp_path, caplog):
    network, optimizer, _ = create_trainer()
    assert load_checkpoint(tmp_path / "checkpoint", network, optimizer) is None
    (tmp_path / "checkpoint").write_bytes(b"truncated")
    assert load_checkpoint(tmp_path / "checkpoint", network, optimizer) is None
    assert "starts at step 0" in caplog.text
