"""The parts of a training loop: the optimization step, and the budget of steps and time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import monotonic

import torch
from torch import Tensor

from histobridge.core.progress import Progress

_SCHEDULE_LENGTH = 10**9  # A time limit leaves the step count unknown, so the schedule is sampled by fraction.
_PROGRESS_TOTAL = 1000


class OneCycleStepper:
    """Takes optimization steps at the learning rates of `OneCycleLR`.

    Each parameter group's `lr` at construction is its peak, which is reached at `warmup_fraction` of the run.
    `wrap_step` wraps the forward pass, backward pass and update, for example in a CUDA graph. The learning rate is set
    outside it, in place if it is a tensor.
    """

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        compute_loss: Callable[..., Tensor],
        *,
        warmup_fraction: float = 0.04,
        max_gradient_norm: float | None = None,
        wrap_step: Callable[[Callable[..., None]], Callable[..., None]] | None = None,
    ) -> None:
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]

        # A closure: with a bound method, a reference cycle would keep a CUDA graph's memory allocated.
        def update_parameters(*batch: object) -> None:
            optimizer.zero_grad()
            compute_loss(*batch).backward()
            if max_gradient_norm is not None:
                torch.nn.utils.clip_grad_norm_(parameters, max_gradient_norm)
            optimizer.step()

        self._update_parameters = wrap_step(update_parameters) if wrap_step else update_parameters
        self._scheduler = torch.optim.lr_scheduler.OneCycleLR(
            optimizer,
            [float(group["lr"]) for group in optimizer.param_groups],
            _SCHEDULE_LENGTH,
            pct_start=warmup_fraction,
            cycle_momentum=False,
            final_div_factor=math.inf,
        )
        # Without gradients this changes nothing, but the scheduler warns if it steps before the optimizer has.
        optimizer.zero_grad()
        optimizer.step()

    def step(self, fraction_done: float, *batch: object) -> None:
        """Minimize `compute_loss(*batch)` for one step, at the rate for `fraction_done` (0 to 1) of the run."""
        self._scheduler.last_epoch = int(fraction_done * (_SCHEDULE_LENGTH - 1)) - 1
        self._scheduler.step()
        self._update_parameters(*batch)


@dataclass
class StepBudget:
    """An iterable of steps that ends after `max_step_count` steps or `max_minutes`, whichever comes first."""

    max_step_count: int
    max_minutes: float | None
    progress: Progress
    step_count: int = 0  # completed so far
    elapsed_s: float = 0

    def __iter__(self) -> Iterator[float]:
        """Yield the fraction of the budget that is used before each step."""
        start_time_s, reported_progress = monotonic() - self.elapsed_s, 0
        max_duration_s = 60 * (self.max_minutes or math.inf)
        self.progress.start_stage("Training", _PROGRESS_TOTAL)
        while (fraction_done := max(self.step_count / self.max_step_count, self.elapsed_s / max_duration_s)) < 1:
            yield fraction_done
            self.step_count, self.elapsed_s = self.step_count + 1, monotonic() - start_time_s
            self.progress.advance(int(_PROGRESS_TOTAL * fraction_done) - reported_progress)
            reported_progress = int(_PROGRESS_TOTAL * fraction_done)
