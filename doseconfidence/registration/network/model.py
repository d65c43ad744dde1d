"""A shared encoder, three local cost volumes from coarse to fine, and a modulated SIREN for the rest."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from doseconfidence.numerics.learning.devices import sent
from doseconfidence.numerics.learning.layers import Residual, zeroed
from doseconfidence.numerics.learning.weights import fill, read_tensors
from doseconfidence.registration.kernels.features import CHANNELS, DESCRIPTORS, INTENSITY, WEIGHT
from doseconfidence.registration.network.fields import Field

KIND = "weights of the registration network"
STRIDES = (1, 2, 4, 8)
_WIDTHS = (16, 32, 48, 160)
_MATCHER_WIDTHS = {8: 176, 4: 80, 2: 32}
_MATCHER_BLOCKS = {8: 2, 4: 1, 2: 1}
_OFFSETS = list(itertools.product(range(3), repeat=3))
_HEAD_BOUND = 1.5
"""In voxels of the head's own stride. Unbounded heads diverge."""
_COST_SHARPNESS = 4.0
_HINTS = _WIDTHS[1]
"""What a matcher hands on. The last one's stand for the fixed image's features at its stride."""
_DECODED_LEVELS = 3
CONDITIONING = 2 * sum(_WIDTHS[:_DECODED_LEVELS]) + len(_OFFSETS) + 3
_SIREN_WIDTH, _SIREN_LAYERS = 32, 2
_COORDINATE_VOXELS = 64
_LOG_PRECISION_BOUND = 4.0


def _convolved(layers: nn.Module, values: Tensor) -> Tensor:
    return layers(values[None].permute(0, 4, 1, 2, 3)).permute(0, 2, 3, 4, 1)[0]


class _Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        halvings = [nn.Sequential(nn.Conv3d(a, b, 2, 2), Residual(b)) for a, b in itertools.pairwise(_WIDTHS)]
        self.stages = nn.ModuleList([nn.Conv3d(CHANNELS, _WIDTHS[0], 1, bias=False), *halvings])

    def forward(self, features: Tensor) -> list[Field]:
        scale, centre = scaling = np.zeros((2, CHANNELS))
        scale[:DESCRIPTORS], scale[INTENSITY], scale[WEIGHT], centre[:DESCRIPTORS] = 3, 10, 1, 0.5
        factors, offsets = sent(scaling, features.device)
        values = (features - offsets).mul_(factors).mul_(features[..., WEIGHT, None])
        values = functional.pad(values, [0, 0, *(n for size in values.shape[2::-1] for n in (0, -size % STRIDES[-1]))])
        pyramid = []
        for stride, stage in zip(STRIDES, self.stages, strict=True):
            values = _convolved(stage, values)
            pyramid.append(Field(values, stride))
        return pyramid


def _cost_volume(fixed: Tensor, warped: Tensor) -> Tensor:
    """The cosine between each voxel's features and those of its neighbours in the warped image."""
    fixed, warped = (functional.normalize(each.float(), dim=3, eps=0.1) for each in (fixed, warped))
    (depth, rows, columns, _), padded = fixed.shape, functional.pad(warped, (0, 0, 1, 1, 1, 1, 1, 1))
    # One small matrix product for each row and its nine neighbours; the three middle diagonals are the costs.
    near = torch.stack([padded[k : k + depth, j : j + rows] for k in range(3) for j in range(3)], 2)
    products = (fixed @ near.flatten(2, 3).transpose(2, 3)).unflatten(3, (9, columns + 2))
    costs = torch.cat([products.diagonal(i, 2, 4) for i in range(3)], 2).transpose(2, 3).float()
    return _COST_SHARPNESS * (costs - costs.mean(3, keepdim=True))


class _Matcher(nn.Module):
    def __init__(self, stride: int, width: int) -> None:
        super().__init__()
        hidden = _MATCHER_WIDTHS[stride]
        blocks = (Residual(hidden) for _ in range(_MATCHER_BLOCKS[stride]))
        self.body = nn.Sequential(nn.Conv3d(2 * width + len(_OFFSETS) + _HINTS, hidden, 1), *blocks)
        self.head, self.hints = zeroed(nn.Linear(hidden, 3)), nn.Linear(hidden, _HINTS)

    def forward(self, fixed: Field, moving: Field, velocity: Field, hints: Field) -> tuple[Field, Field, Field]:
        """The better velocity, hints for the next level, and the costs."""
        centres, stride = fixed.centres(), fixed.stride
        warped = moving.at(centres + velocity.flow_from(centres))
        costs = _cost_volume(fixed.values, warped)
        hidden = _convolved(self.body, torch.cat([fixed.values.float(), warped, costs, hints.at(centres)], 3))
        improved = velocity.at(centres) + _HEAD_BOUND * stride * torch.tanh(self.head(hidden).float() / _HEAD_BOUND)
        return Field(improved, stride), Field(self.hints(hidden), stride), Field(costs, stride)


class _Siren(nn.Module):
    """Each coordinate has its own frequencies and phases (FiLM). It starts at zero."""

    def __init__(self) -> None:
        super().__init__()
        self.film = nn.Sequential(
            nn.Linear(CONDITIONING, 64), nn.SiLU(), nn.Linear(64, 2 * _SIREN_WIDTH * _SIREN_LAYERS)
        )
        inputs = [3] + [_SIREN_WIDTH] * (_SIREN_LAYERS - 1)
        self.layers = nn.ModuleList(nn.Linear(each, _SIREN_WIDTH) for each in inputs)
        self.head = zeroed(nn.Linear(_SIREN_WIDTH, 4))

    def forward(self, coordinates: Tensor, conditioning: Tensor) -> Tensor:
        values, film = coordinates, self.film(conditioning).chunk(2 * _SIREN_LAYERS, -1)
        for layer, frequency, phase in zip(self.layers, film[::2], film[1::2], strict=True):
            values = torch.sin(torch.addcmul(phase, 1 + frequency, layer(values)))
        return self.head(values).float()


@dataclass(frozen=True, eq=False)
class QueryPhiOutput:
    velocity: Tensor
    log_precision: Tensor
    """Of the displacement, in 1 / voxel."""
    stages: list[Field]
    """The velocity after each cost volume."""


class QueryPhi(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.decoder = _Encoder(), _Siren()
        self.matchers = nn.ModuleList(_Matcher(*each) for each in zip(STRIDES[:0:-1], _WIDTHS[:0:-1], strict=True))

    def forward(self, fixed: list[Field], moving: list[Field], positions: Tensor) -> QueryPhiOutput:
        """From the two encodings to the velocity at any (..., 3) `positions`."""
        velocity, hints = (Field(positions.new_zeros(1, 1, 1, width), 1) for width in (3, _HINTS))
        stages = []
        for matcher, own, other in zip(self.matchers, fixed[:0:-1], moving[:0:-1], strict=True):
            velocity, hints, costs = matcher(own, other, velocity, hints)
            stages.append(velocity)
        coarse, mapped = velocity.at(positions), positions + velocity.flow_from(positions)
        matched = Field(torch.cat([hints.values.float(), costs.values], 3), hints.stride)
        seen = [fixed[0], matched, fixed[2]]
        conditioning = [each.at(positions) for each in seen] + [each.at(mapped) for each in moving[:_DECODED_LEVELS]]
        centre = sent(fixed[0].values.shape[2::-1], positions.device) / 2
        coordinates = torch.tanh((positions - centre) / _COORDINATE_VOXELS)
        decoded = self.decoder(coordinates, torch.cat([*conditioning, coarse.detach() / STRIDES[-1]], -1))
        log_precision = _LOG_PRECISION_BOUND * torch.tanh(decoded[..., 3] / _LOG_PRECISION_BOUND)
        return QueryPhiOutput(coarse + _HEAD_BOUND * torch.tanh(decoded[..., :3]), log_precision, stages)


def read_network(path: Path) -> QueryPhi:
    network = QueryPhi()
    fill(network, read_tensors(path, KIND)[0], path)
    return network
