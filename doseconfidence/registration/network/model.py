"""A shared encoder, three local cost volumes from coarse to fine, and a modulated SIREN for the rest."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from doseconfidence.numerics.learning.devices import empty, sent
from doseconfidence.numerics.learning.layers import Residual, zeroed
from doseconfidence.numerics.learning.weights import fill, read_tensors
from doseconfidence.registration.kernels.features import CHANNELS, DESCRIPTORS, INTENSITY, WEIGHT
from doseconfidence.registration.network.fields import NEIGHBOURS, Field, convolved, neighbour_products
from doseconfidence.space import siren

KIND = "weights of the registration network"
STRIDES = (1, 2, 4, 8)
_WIDTHS = (16, 32, 48, 160)
_MATCHER_WIDTHS = {8: 176, 4: 80, 2: 32}
_MATCHER_BLOCKS = {8: 2, 4: 1, 2: 1}
_HEAD_BOUND = 1.5
"""In voxels of the head's own stride. Unbounded heads diverge."""
_COST_SHARPNESS = 4.0
_COST_ORDER = np.arange(NEIGHBOURS).reshape(9, 3).T.ravel().tolist()
_HINTS = _WIDTHS[1]
"""What a matcher hands on. The last one's stand for the fixed image's features at its stride."""
CONDITIONING = sum([_WIDTHS[0], _HINTS, NEIGHBOURS, _WIDTHS[2], *_WIDTHS[:3], 3])
_LATENT_WIDTHS = (12, 64)
"""The first is the one that is trained. Version 1 of the format has the second."""


def _in_blocks(values: Tensor) -> Tensor:
    """A (k, j, i, 2, 2, 2, channels) view."""
    return values.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).unflatten(0, (-1, 2)).permute(0, 2, 4, 1, 3, 5, 6)


def _halving_matrix(layer: nn.Module) -> Tensor:
    """(outputs, 8, inputs)."""
    return layer.get_parameter("weight").permute(0, 2, 3, 4, 1).flatten(1, 3)


def _joined(layer: nn.Module, parts: list[Tensor]) -> Tensor:
    """A layer of one voxel on all the parts' channels. Putting those side by side would take longer than it does."""
    weights = layer.get_parameter("weight").flatten(1).split([each.shape[3] for each in parts], 1)
    summed = functional.linear(parts[0].flatten(0, 2), weights[0], layer.get_parameter("bias")).float()
    for part, weight in zip(parts[1:], weights[1:], strict=True):
        summed = summed.addmm_(part.flatten(0, 2).float(), weight.T)
    return summed.view(*parts[0].shape[:3], -1)


class _Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        halvings = [nn.Sequential(nn.Conv3d(a, b, 2, 2), Residual(b)) for a, b in itertools.pairwise(_WIDTHS)]
        self.stages = nn.ModuleList([nn.Conv3d(CHANNELS, _WIDTHS[0], 1, bias=False), *halvings])

    def forward(self, features: Tensor, weight: Tensor) -> list[Field]:
        """`weight` takes the place of the features' own.

        The first stage is linear, so it joins the next, and its own features are kept only as means of eight.
        """
        scale, centre = scaling = np.zeros((2, CHANNELS))
        scale[:DESCRIPTORS], scale[INTENSITY], scale[WEIGHT], centre[:DESCRIPTORS] = 3, 10, 1, 0.5
        (factors, offsets), (first, *stages) = sent(scaling, features.device), self.stages
        entry, blocks = first.get_parameter("weight").flatten(1) * factors, _in_blocks(features)
        shape = *(size + -size % (STRIDES[-1] // 2) for size in blocks.shape[:3]), *blocks.shape[3:]
        padded = empty(*shape).zero_() if features.is_cpu else features.new_zeros(shape)
        seen = torch.sub(blocks, offsets, out=padded[tuple(map(slice, blocks.shape))])
        seen[..., WEIGHT] = _in_blocks(weight[..., None])[..., 0]
        seen.mul_(_in_blocks(weight[..., None]))
        values = padded.flatten(3)
        pyramid = [Field(functional.linear(values, entry.repeat(1, 8) / 8), 2)]
        for stride, stage in zip(STRIDES[1:], stages, strict=True):
            halving, residual = stage.children()
            matrix = _halving_matrix(halving) @ entry if stride == 2 else _halving_matrix(halving)
            halved = functional.linear(
                values if stride == 2 else _in_blocks(values).flatten(3),
                matrix.flatten(1),
                halving.get_parameter("bias"),
            )
            pyramid.append(Field(values := residual(halved, convolved), stride))
        return pyramid


def _cost_volume(fixed: Tensor, warped: Tensor) -> Tensor:
    """The cosine between each voxel's features and those of its neighbours in the warped image."""
    costs = neighbour_products(*(functional.normalize(each.float(), dim=3, eps=0.1) for each in (fixed, warped)))
    centred = _COST_SHARPNESS * (np.eye(NEIGHBOURS)[:, _COST_ORDER] - 1 / NEIGHBOURS)
    return costs @ sent(centred, costs.device)


class _Matcher(nn.Module):
    def __init__(self, stride: int, width: int) -> None:
        super().__init__()
        hidden = _MATCHER_WIDTHS[stride]
        blocks = (Residual(hidden) for _ in range(_MATCHER_BLOCKS[stride]))
        self.body = nn.ModuleList([nn.Conv3d(2 * width + NEIGHBOURS + _HINTS, hidden, 1), *blocks])
        self.head, self.hints = zeroed(nn.Linear(hidden, 3)), nn.Linear(hidden, _HINTS)

    def forward(self, fixed: Field, moving: Field, velocity: Field, hints: Field) -> tuple[Field, Field, Tensor]:
        """The better velocity, hints for the next level, and the costs."""
        centres, stride, (entry, *blocks) = fixed.centres(), fixed.stride, self.body
        warped = moving.at(centres + velocity.flow_from(centres))
        costs = _cost_volume(fixed.values, warped)
        hidden = _joined(entry, [fixed.values, warped, costs, hints.at(centres)])
        for each in blocks:
            hidden = each(hidden, convolved)
        improved = velocity.at(centres) + _HEAD_BOUND * stride * torch.tanh(self.head(hidden).float() / _HEAD_BOUND)
        return Field(improved, stride), Field(self.hints(hidden), stride), costs


class _Decoder(nn.Module):
    """Each coordinate has its own frequencies and phases (FiLM). It starts at zero."""

    def __init__(self, latent_width: int) -> None:
        super().__init__()
        self.film = nn.Sequential(
            nn.Linear(CONDITIONING, latent_width), nn.SiLU(), nn.Linear(latent_width, 4 * siren.WIDTH)
        )
        self.layers = nn.ModuleList(nn.Linear(each, siren.WIDTH) for each in (3, siren.WIDTH))
        self.head = zeroed(nn.Linear(siren.WIDTH, siren.OUTPUTS))

    def latent_code(self, conditioning: list[Tensor]) -> Tensor:
        return self.film[1](_joined(self.film[0], conditioning))

    def as_siren(self) -> siren.Siren:
        layers = (self.film[2], *self.layers, self.head)
        return siren.Siren(
            *(torch.cat([each.get_parameter("weight").T, each.get_parameter("bias")[None]]) for each in layers)
        )


@dataclass(frozen=True, eq=False)
class QueryPhiOutput:
    coefficients: Tensor
    """Those of a `Flow`, with a knot in each block of eight voxels."""
    stages: list[Field]
    """The velocity after each cost volume."""


class QueryPhi(nn.Module):
    def __init__(self, latent_width: int = _LATENT_WIDTHS[0]) -> None:
        super().__init__()
        self.encoder, self.decoder = _Encoder(), _Decoder(latent_width)
        self.matchers = nn.ModuleList(_Matcher(*each) for each in zip(STRIDES[:0:-1], _WIDTHS[:0:-1], strict=True))

    def forward(self, fixed: list[Field], moving: list[Field], shape: tuple[int, ...]) -> QueryPhiOutput:
        """Of two encoded images of that shape."""
        velocity, hints = (Field(fixed[0].values.new_zeros(1, 1, 1, width), 1) for width in (3, _HINTS))
        stages = []
        for matcher, own, other in zip(self.matchers, fixed[:0:-1], moving[:0:-1], strict=True):
            velocity, hints, costs = matcher(own, other, velocity, hints)
            stages.append(velocity)
        centres, coarse = velocity.centres(), velocity.values
        mapped = centres + velocity.flow_from(centres)
        seen = [fixed[0].values, hints.values, costs, fixed[2].at(centres), *(each.at(mapped) for each in moving[:3])]
        code = self.decoder.latent_code([*seen, coarse.detach() / STRIDES[-1]])
        coefficients = torch.cat([functional.pad(coarse / velocity.stride, (0, 1)), code], 3)
        return QueryPhiOutput(coefficients[tuple(slice(size // 2) for size in shape)], stages)


def read_network(path: Path) -> QueryPhi:
    tensors, _ = read_tensors(path, KIND)
    widths = [each for each in _LATENT_WIDTHS if tensors.get("decoder.film.0.bias", torch.empty(0)).shape == (each,)]
    fill(network := QueryPhi(*widths), tensors, path)
    return network
