"""Semi-global matching (Hirschmüller, IEEE TPAMI 2008) over a cube of whole-voxel offsets."""

import itertools

import numpy as np
import torch

from doseconfidence.numerics.compute import in_blocks, vectorised
from doseconfidence.numerics.learning.devices import empty, on_gpu
from doseconfidence.numerics.simd import load, total
from doseconfidence.registration.kernels.features import CHANNELS, DESCRIPTORS, WEIGHT
from doseconfidence.registration.kernels.launch import over_slices
from doseconfidence.registration.kernels.warp import IS_DESCRIPTOR
from doseconfidence.space import Array

_FAR = np.float32(1e6)


@vectorised
def _costs(start: int, stop: int, costs: Array, fixed: Array, moving: Array, steps: Array, unseen: float) -> None:
    reach, is_descriptor = (len(moving) - len(fixed)) // 2, load(IS_DESCRIPTOR, 0, CHANNELS)
    _, rows, columns, count = costs.shape
    seen = np.empty(count, np.float32)
    for k in range(start, stop):
        for j in range(rows):
            for i in range(columns):
                own, weight = costs[k, j, i], fixed[k, j, i, WEIGHT]
                if weight == 0:
                    own[:] = 0
                    continue
                here = load(fixed, ((k * rows + j) * columns + i) * CHANNELS, CHANNELS)
                centre = (((k + reach) * moving.shape[1] + j + reach) * moving.shape[2] + i + reach) * CHANNELS
                summed, seen_sum = np.float32(0), np.float32(1e-3)
                for n in range(count):
                    difference = (load(moving, centre + steps[n], CHANNELS) - here) * is_descriptor
                    own[n], seen[n] = total(difference * difference), moving.flat[centre + steps[n] + WEIGHT]
                for n in range(count):
                    summed, seen_sum = summed + own[n] * seen[n], seen_sum + seen[n]
                typical = np.float32(unseen) * summed / seen_sum
                for n in range(count):
                    own[n] = (own[n] - typical) * seen[n] * weight * np.float32(1 / DESCRIPTORS)


def cube_offsets(reach: int) -> Array:
    """(i, j, k), with i running fastest."""
    return np.indices((2 * reach + 1,) * 3).reshape(3, -1).T[:, ::-1] - reach


def _cube_costs_in_torch(fixed: torch.Tensor, moving: torch.Tensor, unseen: float) -> torch.Tensor:
    (depth, rows, _, _), side = fixed.shape, len(moving) - len(fixed) + 1
    along_i, squares, seen = moving.unfold(2, side, 1).movedim(4, 3), [], []
    for k, j in np.ndindex(side, side):
        near = along_i[k : k + depth, j : j + rows]
        squares.append((near - fixed[..., None, :])[..., :DESCRIPTORS].square_().mean(4))
        seen.append(near[..., WEIGHT])
    costs, weights = torch.cat(squares, 3), torch.cat(seen, 3)
    typical = unseen * (costs * weights).sum(3, keepdim=True) / (weights.sum(3, keepdim=True) + 1e-3)
    return costs.sub_(typical).mul_(weights).mul_(fixed[..., WEIGHT, None])


@on_gpu(_cube_costs_in_torch)
def cube_costs(fixed: torch.Tensor, moving: torch.Tensor, unseen: float) -> torch.Tensor:
    """For every offset that the margin of `moving` allows. What it does not show costs `unseen` times the mean."""
    offsets = cube_offsets((len(moving) - len(fixed)) // 2)
    costs = empty(*fixed.shape[:3], len(offsets))
    over_slices(_costs, costs, fixed, moving, offsets @ np.array(moving.stride()[2::-1]), unseen)
    return costs


@vectorised
def _along_lines(start: int, stop: int, summed: Array, costs: Array, axis: int, walls: Array, jump: float) -> None:
    count = costs.shape[3]
    side = round(count ** (1 / 3))
    plane = side * side
    padded, path = np.full(count + 2 * plane, _FAR, np.float32), np.empty(count, np.float32)
    before, length = padded[plane:], costs.shape[axis]
    left, right, front, back = padded[plane - 1 :], padded[plane + 1 :], padded[plane - side :], padded[plane + side :]
    above, to_left, to_right, to_front, to_back, step = (
        padded[2 * plane :],
        walls[0],
        walls[1],
        walls[2],
        walls[3],
        walls.min(),
    )
    for first in range(start, stop):
        for second in range(costs.shape[1 if axis == 2 else 2]):
            for is_backward in range(2):
                before[:count] = 0
                for done in range(length):
                    at = length - 1 - done if is_backward else done
                    k, j, i = (
                        (at, first, second) if axis == 0 else (first, at, second) if axis == 1 else (first, second, at)
                    )
                    own, into, most = costs[k, j, i], summed[k, j, i], np.float32(jump)
                    for n in range(count):
                        near = min(min(left[n] + to_left[n], right[n] + to_right[n]), min(padded[n], above[n]) + step)
                        near = min(near, min(front[n] + to_front[n], back[n] + to_back[n]))
                        path[n] = own[n] + min(min(before[n], near), most)
                    for n in range(count):
                        into[n] += path[n]
                    # As integers, whose minimum is vectorised.
                    least = np.int32(2**30)
                    for n in range(count):
                        least = min(least, np.int32(path[n] * np.float32(65536)))
                    for n in range(count):
                        before[n] = path[n] - np.float32(least) * np.float32(1 / 65536)


def _path_costs_in_torch(costs: torch.Tensor, step: float, jump: float) -> torch.Tensor:
    cubes = costs.unflatten(3, [round(costs.shape[3] ** (1 / 3))] * 3)
    summed = torch.zeros_like(cubes)
    for axis, direction in itertools.product(range(3), (1, -1)):
        before = torch.zeros_like(cubes.select(axis, 0))
        for at in range(costs.shape[axis])[::direction]:
            least, stepped = before.clamp(max=jump), before + step
            for own in (2, 3, 4):
                for first in (0, 1):
                    size = before.shape[own] - 1
                    least.narrow(own, first, size).clamp_(max=stepped.narrow(own, 1 - first, size))
            path = cubes.select(axis, at) + least
            summed.select(axis, at).add_(path)
            before = path - path.amin((2, 3, 4), keepdim=True)
    return summed.flatten(3)


@on_gpu(_path_costs_in_torch)
def path_costs(costs: torch.Tensor, step: float, jump: float) -> torch.Tensor:
    """Summed over the six paths along the axes. Neighbours pay `step` for the next offset, and `jump` for any other."""
    offsets = cube_offsets(round(costs.shape[3] ** (1 / 3)) // 2)
    ends = [offsets[:, axis] == end for axis in (0, 1) for end in (offsets.min(), offsets.max())]
    walls, summed = np.where(ends, _FAR, step).astype(np.float32), empty(*costs.shape).zero_()
    for axis in range(3):

        def add(start: int, stop: int, axis: int = axis) -> None:
            _along_lines(start, stop, summed.numpy(), costs.numpy(), axis, walls, jump)

        in_blocks(add, costs.shape[1 if axis == 0 else 0], 2)
    return summed
