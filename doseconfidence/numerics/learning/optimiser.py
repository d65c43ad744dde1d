"""Orthogonalised momentum (Muon) for weight matrices, and Adam for the rest. Its state is plain tensors."""

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

_MOMENTUM, _SCALE_MEMORY = 0.9, 0.99
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_DECAY = 0.05
_LEAST_ORTHOGONAL_SIZE = 8
_AVERAGE_POWER = 8
"""A step counts in the averaged weights by this power of its number, so the last fifth of them count most."""


def adam_step(
    parameter: Tensor,
    gradient: Tensor,
    moments: tuple[Tensor, Tensor],
    number: int,
    betas: tuple[float, float],
    rate: float,
    floor: float,
) -> None:
    """In place. torch's function spares the second of imports that its optimiser classes take."""
    state: tuple[list[Tensor], ...] = [moments[0]], [moments[1]], [], [torch.tensor(number - 1.0)]
    options = {"foreach": False, "amsgrad": False, "maximize": False}
    adam([parameter], [gradient], *state, beta1=betas[0], beta2=betas[1], lr=rate, weight_decay=0, eps=floor, **options)  # type: ignore[arg-type]


def _orthogonalised(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    matrix, (a, b, c) = matrix / (matrix.norm() + 1e-12), _NEWTON_SCHULZ
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


class Optimiser:
    def __init__(self, network: nn.Module, precision: torch.dtype) -> None:
        self._precision = precision
        self.parameters = dict(network.named_parameters())
        self.state = {
            f"{kind}/{name}": torch.zeros_like(each)
            for name, each in self.parameters.items()
            for kind in ("momentum", "scale", "average")
        }

    @torch.no_grad()
    def step(self, number: int, rate: float) -> None:
        """`number` counts from 1."""
        for name, parameter in self.parameters.items():
            if (gradient := parameter.grad) is None:
                continue
            momentum = self.state[f"momentum/{name}"]
            rows, columns = len(parameter), parameter[0].numel()
            if min(rows, columns) >= _LEAST_ORTHOGONAL_SIZE:
                momentum.lerp_(gradient, 1 - _MOMENTUM)
                # Scaled to the size of a typical Adam step, so that one rate serves both.
                change = _orthogonalised(gradient.lerp(momentum, _MOMENTUM).reshape(rows, columns).to(self._precision))
                parameter.mul_(1 - rate * _DECAY).sub_(
                    change.reshape(parameter.shape), alpha=0.2 * rate * max(rows, columns) ** 0.5
                )
            else:
                moments = momentum, self.state[f"scale/{name}"]
                adam_step(parameter, gradient, moments, number, (_MOMENTUM, _SCALE_MEMORY), rate, 1e-10)
            self.state[f"average/{name}"].lerp_(parameter, (_AVERAGE_POWER + 1) / (_AVERAGE_POWER + number))
            parameter.grad = None

    @torch.no_grad()
    def adopt_average(self) -> None:
        """Give the network its averaged weights."""
        for name, parameter in self.parameters.items():
            parameter.copy_(self.state[f"average/{name}"])
