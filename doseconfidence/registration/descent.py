"""Adam with a decaying step. torch.optim would add seconds of imports to every job."""

import math
from collections.abc import Callable

import torch

_MOMENTUM, _SCALE_MEMORY = 0.78, 0.99
_SCALE_FLOOR = 0.3


def descend(
    loss: Callable[[torch.Tensor, float], torch.Tensor], start: torch.Tensor, steps: int, step_size: float
) -> torch.Tensor:
    """`loss` takes the parameters and the share of the steps that are done."""
    parameters = start.clone().requires_grad_()
    momentum, scale = torch.zeros_like(start), torch.zeros_like(start)
    for step in range(steps):
        with torch.enable_grad():
            (gradient,) = torch.autograd.grad(loss(parameters, step / steps), parameters)
        momentum.lerp_(gradient, 1 - _MOMENTUM)
        scale.mul_(_SCALE_MEMORY).addcmul_(gradient, gradient, value=1 - _SCALE_MEMORY)
        rate = step_size * (0.52 + 0.48 * math.cos(math.pi * step / steps))
        rate *= math.sqrt(1 - _SCALE_MEMORY ** (step + 1)) / (1 - _MOMENTUM ** (step + 1))
        root = scale.sqrt()
        # A floor relative to the typical gradient keeps featureless regions from taking full steps on noise.
        parameters.data.addcdiv_(momentum, root.add_(_SCALE_FLOOR * float(root.mean()) + 1e-20), value=-rate)
    return parameters.detach()
