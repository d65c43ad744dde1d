"""The same flow in plain torch: for training, for a GPU, and for automatic differentiation."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from doseconfidence.numerics.learning.devices import CPU, sent
from doseconfidence.space.grid import Array
from doseconfidence.space.siren import BOUND_KNOTS, OUTPUTS, Flow, Siren

_POINTS_PER_BLOCK = 4096


def _applied(layer: Tensor, values: Tensor) -> Tensor:
    return functional.linear(values, layer[:-1].T, layer[-1])


def decoded(siren: Siren, coordinates: Tensor, code: Tensor) -> tuple[Tensor, Tensor]:
    """The velocity in knot units and the last output, at `coordinates` from -1 to 1 that have that `code`."""
    values, film = coordinates, _applied(siren.film, code[..., OUTPUTS:]).chunk(4, -1)
    for layer, frequency, phase in zip((siren.first, siren.second), film[::2], film[1::2], strict=True):
        values = torch.sin(torch.addcmul(phase, 1 + frequency, _applied(layer, values)))
    detail, last = _applied(siren.head, values).split([3, 1], -1)
    return code[..., :3] + BOUND_KNOTS * detail * (1 + detail * detail).rsqrt(), last[..., 0]


def mapping_of(flow: Flow, device: torch.device) -> Callable[[Tensor], Tensor]:
    """Its `map_points`."""
    siren, (_, rows, columns) = Siren(*(sent(each, device) for each in flow.siren.layers)), flow.knots.shape
    table, last = sent(flow.coefficients, device).flatten(0, 2), sent(flow.knots.size - 1, device)
    to_index, to_mm = (sent(each[:3].T, device) for each in (flow.knots.lps_to_index, flow.knots.index_to_lps))
    steps = torch.tensor([(k * rows + j) * columns + i for k, j, i in np.ndindex(4, 4, 4)], device=device)

    def velocity_at(indices: Tensor) -> Tensor:
        indices = indices.clamp(min=1).minimum(last - 1)
        knots = indices.detach().floor().minimum(last - 2)
        t, (i, j, k) = indices - knots, (knots.long() - 1).unbind(1)
        x, y, z = torch.stack([(1 - t) ** 3, (3 * t - 6) * t * t + 4, 1 + 3 * t * (1 + t - t * t), t**3], 2).unbind(1)
        weights = (z[:, :, None, None] * y[:, None, :, None] * x[:, None, None] / 6**3).flatten(1)
        near = ((k * rows + j) * columns + i)[:, None] + steps
        code = functional.embedding_bag(near, table, per_sample_weights=weights, mode="sum")
        return decoded(siren, 2 * indices / last - 1, code)[0]

    def mapped(points_mm: Tensor) -> Tensor:
        indices = _applied(to_index, points_mm)
        return points_mm + velocity_at(indices + velocity_at(indices) / 2) @ to_mm[:3]

    return mapped


@torch.enable_grad()
def jacobians(flows: Sequence[Flow], points_mm: Array) -> Array:
    """(n, 3, 3), of passing through the flows in turn."""
    found = np.empty((len(points_mm), 3, 3))
    mappings = [mapping_of(each, CPU) for each in flows]
    for start in range(0, len(points_mm), _POINTS_PER_BLOCK):
        block = slice(start, start + _POINTS_PER_BLOCK)
        own = mapped = sent(points_mm[block], CPU).requires_grad_()
        for mapping in mappings:
            mapped = mapping(mapped)
        for axis, summed in enumerate(mapped.sum(0)):
            found[block, axis] = torch.autograd.grad(summed, own, retain_graph=True)[0].numpy()
    return found
