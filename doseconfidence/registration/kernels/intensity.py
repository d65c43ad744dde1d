"""The per-voxel parts of local correlation and of the normalised gradient field."""

from typing import Any

import numpy as np
import torch

from doseconfidence.numerics.compute import vectorised
from doseconfidence.numerics.learning.devices import empty, on_gpu
from doseconfidence.registration.kernels.launch import Precomputed, over_slices
from doseconfidence.registration.kernels.portable import neighbours, pooled
from doseconfidence.space import Array

MOMENTS = 8


@vectorised
def _moments(start: int, stop: int, moments: Array, fixed: Array, warped: Array, weight: Array) -> None:
    for k in range(start, stop):
        for j in range(moments.shape[1]):
            for i in range(moments.shape[2]):
                count = f = m = ff = mm = fm = np.float32(0)
                for corner in range(8):
                    at = (
                        np.uint64(2 * k + corner // 4),
                        np.uint64(2 * j + corner // 2 % 2),
                        np.uint64(2 * i + corner % 2),
                    )
                    w, a, b = weight[at], fixed[at], warped[at]
                    count, f, m = count + w, f + w * a, m + w * b
                    ff, mm, fm = ff + w * a * a, mm + w * b * b, fm + w * a * b
                moments[k, j, i, 0], moments[k, j, i, 1], moments[k, j, i, 2], moments[k, j, i, 3] = count, f, m, ff
                moments[k, j, i, 4], moments[k, j, i, 5], moments[k, j, i, 6], moments[k, j, i, 7] = mm, fm, 0, 0


@vectorised
def _moments_backward(
    start: int, stop: int, by_moments: Array, fixed: Array, warped: Array, weight: Array, gradient: Array
) -> None:
    for k in range(2 * start, 2 * stop):
        for j in range(gradient.shape[1]):
            by = by_moments[k // 2, j // 2]
            for block in range(len(by)):
                for i in (2 * block, 2 * block + 1):
                    b = warped[k, j, i]
                    slope = by[block, 2] + by[block, 4] * (b + b) + by[block, 5] * fixed[k, j, i]
                    gradient[k, j, i] = weight[k, j, i] * slope


class _Moments(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, fixed: torch.Tensor, warped: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(fixed, warped, weight)
        moments = empty(*(size // 2 for size in fixed.shape), MOMENTS)
        over_slices(_moments, moments, fixed, warped, weight)
        return moments

    @staticmethod
    def backward(context: Any, by_moments: torch.Tensor) -> tuple[None, torch.Tensor, None]:
        gradient = empty(*context.saved_tensors[0].shape)
        over_slices(_moments_backward, by_moments.contiguous(), *context.saved_tensors, gradient)
        return None, gradient, None


def _moments_in_torch(fixed: torch.Tensor, warped: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    f, m = weight * fixed, weight * warped
    sums = 8 * pooled(torch.stack([weight, f, m, f * fixed, m * warped, f * warped]).movedim(0, 3))
    return torch.nn.functional.pad(sums, (0, MOMENTS - sums.shape[3]))


@on_gpu(_moments_in_torch)
def block_moments(fixed: torch.Tensor, warped: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Weighted sums of 1, f, m, ff, mm and fm over each 2x2x2 block. Sizes must be even."""
    return _Moments.apply(fixed, warped, weight)


@vectorised
def _correlation(start: int, stop: int, sums: Array, floor: np.float32, inverted: np.float32, gradient: Array) -> float:
    flat, slopes = sums[start:stop].ravel(), gradient[start:stop].ravel()
    score, two = np.float32(0), np.float32(2)
    for n in range(len(flat) // MOMENTS):
        at = MOMENTS * n
        count = flat[at]
        inverse = np.float32(1) / (count + np.float32(1e-3))
        f, m = flat[at + 1] * inverse, flat[at + 2] * inverse
        fixed_variance = max(flat[at + 3] * inverse - f * f, np.float32(0)) + floor
        warped_variance = max(flat[at + 4] * inverse - m * m, np.float32(0)) + floor
        covariance = flat[at + 5] * inverse - f * m
        ratio = covariance / (fixed_variance * warped_variance) * (inverted if covariance < 0 else np.float32(1))
        score += count * ratio * covariance
        by_fm, by_mm = two * ratio * count * inverse, -ratio * covariance / warped_variance * count * inverse
        slopes[at], slopes[at + 1], slopes[at + 2], slopes[at + 3] = 0, 0, -by_fm * f - two * by_mm * m, 0
        slopes[at + 4], slopes[at + 5], slopes[at + 6], slopes[at + 7] = by_mm, by_fm, 0, 0
    return float(score)


def _signed_square(product: torch.Tensor, inverted: float) -> torch.Tensor:
    return product.square() * torch.where(product < 0, inverted, 1)


def _correlation_in_torch(window_moments: torch.Tensor, noise: float, inverted: float = 1) -> torch.Tensor:
    count = window_moments[..., :1].detach()
    f, m, ff, mm, fm = (window_moments[..., 1:6] / (count + 1e-3)).unbind(3)
    variances = ((ff - f * f).clamp(min=0) + noise**2) * ((mm - m * m).clamp(min=0) + noise**2)
    return (count[..., 0] * _signed_square(fm - f * m, inverted) / variances).sum()


@on_gpu(_correlation_in_torch)
def squared_correlation(window_moments: torch.Tensor, noise: float, inverted: float = 1) -> torch.Tensor:
    """Summed over windows, each by its weight. Differentiable in the warped image's moments.

    Here and below, `inverted` is what a match with inverted contrast counts.
    """
    gradient = empty(*window_moments.shape)
    score = sum(over_slices(_correlation, window_moments, np.float32(noise**2), np.float32(inverted), gradient))
    return Precomputed.apply(window_moments, score, gradient)


@vectorised
def _edge_alignment(
    start: int,
    stop: int,
    by_edges: Array,
    fixed: Array,
    warped: Array,
    weight: Array,
    floor: np.float32,
    inverted: np.float32,
) -> float:
    depth, rows, columns = fixed.shape
    score = 0.0
    for k in range(start, stop):
        for j in range(rows):
            by_k, by_j, by_i = by_edges[k, j, 0], by_edges[k, j, 1], by_edges[k, j, 2]
            if k == 0 or j == 0 or k == depth - 1 or j == rows - 1:
                by_edges[k, j] = 0
                continue
            by_k[0] = by_j[0] = by_i[0] = by_k[-1] = by_j[-1] = by_i[-1] = row_score = np.float32(0)
            for left in range(columns - 2):
                i, right = left + 1, left + 2
                least = min(weight[k - 1, j, i], weight[k + 1, j, i], weight[k, j - 1, i], weight[k, j + 1, i])
                least = min(least, weight[k, j, left], weight[k, j, right])
                fk, mk = fixed[k + 1, j, i] - fixed[k - 1, j, i], warped[k + 1, j, i] - warped[k - 1, j, i]
                fj, mj = fixed[k, j + 1, i] - fixed[k, j - 1, i], warped[k, j + 1, i] - warped[k, j - 1, i]
                fi, mi = fixed[k, j, right] - fixed[k, j, left], warped[k, j, right] - warped[k, j, left]
                dot, warped_norm = fk * mk + fj * mj + fi * mi, mk * mk + mj * mj + mi * mi + floor
                ratio = least * dot / ((fk * fk + fj * fj + fi * fi + floor) * warped_norm)
                ratio *= inverted if dot < 0 else np.float32(1)
                row_score += ratio * dot
                twice, along = ratio + ratio, dot / warped_norm
                by_k[i] = twice * (fk - along * mk)
                by_j[i] = twice * (fj - along * mj)
                by_i[i] = twice * (fi - along * mi)
            score += float(row_score)
    return score


@vectorised
def _edges_backward(start: int, stop: int, by_edges: Array, gradient: Array) -> None:
    depth, rows, columns = gradient.shape
    for k in range(start, stop):
        below, above = max(k - 1, 0), min(k + 1, depth - 1)  # the outer layers of `by_edges` hold 0
        for j in range(rows):
            front, back = max(j - 1, 0), min(j + 1, rows - 1)
            row, by_i = gradient[k, j], by_edges[k, j, 2]
            for i in range(columns):
                row[i] = by_edges[below, j, 0, i] - by_edges[above, j, 0, i]
                row[i] += by_edges[k, front, 1, i] - by_edges[k, back, 1, i]
            for i in range(columns - 1):
                row[i + 1] += by_i[i]
            for i in range(columns - 1):
                row[i] -= by_i[i + 1]


def _edge_alignment_in_torch(
    fixed: torch.Tensor, warped: torch.Tensor, weight: torch.Tensor, noise: float, inverted: float = 1
) -> torch.Tensor:
    f, m = (torch.stack(neighbours(each, 1)) - torch.stack(neighbours(each, -1)) for each in (fixed, warped))
    least = torch.stack(neighbours(weight, 1) + neighbours(weight, -1)).amin(0)
    norms = (f.square().sum(0) + noise**2) * (m.square().sum(0) + noise**2)
    return (least * _signed_square((f * m).sum(0), inverted) / norms).sum()


@on_gpu(_edge_alignment_in_torch)
def edge_alignment(
    fixed: torch.Tensor, warped: torch.Tensor, weight: torch.Tensor, noise: float, inverted: float = 1
) -> torch.Tensor:
    """The weighted sum of the squared cosine between the two images' gradients."""
    depth, rows, columns = fixed.shape
    by_edges, gradient = empty(depth, rows, 3, columns), empty(*fixed.shape)
    score = sum(
        over_slices(_edge_alignment, by_edges, fixed, warped, weight, np.float32(noise**2), np.float32(inverted))
    )
    over_slices(_edges_backward, by_edges, gradient)
    return Precomputed.apply(warped, score, gradient)
