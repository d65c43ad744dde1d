"""Building blocks."""

from collections.abc import Callable
from typing import TypeVar

from torch import Tensor, nn
from torch.nn import functional

Layer = TypeVar("Layer", nn.Conv3d, nn.Linear)


def zeroed(layer: Layer) -> Layer:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class Residual(nn.Module):
    """Starts as the identity. Without normalisation, a crop gives what the whole volume gives."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Conv3d(width, width, 3, padding=1), zeroed(nn.Conv3d(width, width, 3, padding=1))

    def forward(self, features: Tensor, convolved: Callable[[nn.Conv3d, Tensor], Tensor] = nn.Conv3d.forward) -> Tensor:
        hidden = functional.leaky_relu(convolved(self.first, features), 0.1, inplace=True)
        return features + convolved(self.second, hidden)
