"""From tensors to compiled loops."""

from collections.abc import Callable
from typing import Any

import torch

from doseconfidence.numerics.compute import in_blocks

_VALUES_PER_TASK = 1 << 19  # smaller tasks lose more to the hand-over than they gain from a second core


def over_slices(kernel: Callable[..., Any], sliced: torch.Tensor, *others: Any) -> list[Any]:
    """Run `kernel(start, stop, sliced, *others)` over the slices of `sliced`, with tensors passed as arrays."""
    arguments = [each.detach().numpy() if isinstance(each, torch.Tensor) else each for each in (sliced, *others)]
    tasks = min(sliced.numel() // _VALUES_PER_TASK + 1, 8)
    if tasks == 1:
        return [kernel(0, len(sliced), *arguments)]
    return in_blocks(lambda start, stop: kernel(start, stop, *arguments), len(sliced), -(-len(sliced) // tasks))


class Precomputed(torch.autograd.Function):
    """Puts a scalar into the graph whose kernel found its gradient along the way."""

    @staticmethod
    def forward(
        context: Any, argument: torch.Tensor, value: float | torch.Tensor, gradient: torch.Tensor
    ) -> torch.Tensor:
        context.save_for_backward(gradient)
        return torch.as_tensor(value).clone()

    @staticmethod
    def backward(context: Any, by_value: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return context.saved_tensors[0] * by_value, None, None
