"""Adam with a decaying step."""

import math
from collections.abc import Callable

import torch

from doseconfidence.numerics.learning.optimiser import adam_step

_BETAS = (0.6, 0.99)
_SCALE_FLOOR = 0.3


def descend(
    loss: Callable[[torch.Tensor, float], torch.Tensor], start: torch.Tensor, steps: int, step_size: float
) -> torch.Tensor:
    """`loss` takes the parameters and the proportion of the steps that are done."""
    parameters = start.clone().requires_grad_()
    momentum, scale = torch.zeros_like(start), torch.zeros_like(start)
    for step in range(steps):
        with torch.enable_grad():
            (gradient,) = torch.autograd.grad(loss(parameters, step / steps), parameters)
        # A floor relative to the typical gradient keeps featureless regions from taking full steps on noise.
        typical = scale.lerp(gradient.square(), 1 - _BETAS[1]).sqrt_().mean() / math.sqrt(1 - _BETAS[1] ** (step + 1))
        rate = step_size * (0.52 + 0.48 * math.cos(math.pi * step / steps))
        floor = _SCALE_FLOOR * float(typical) + 1e-20
        adam_step(parameters.data, gradient, (momentum, scale), step + 1, _BETAS, rate, floor)
    return parameters.detach()
