"""Training the network on scans, without labels, as it is run from coarse to fine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from doseconfidence.numerics.learning.devices import full_precision, sent
from doseconfidence.numerics.learning.loop import fingerprint, train
from doseconfidence.registration.correspondence import charbonnier
from doseconfidence.registration.kernels.exponential import exponential
from doseconfidence.registration.kernels.features import WEIGHT
from doseconfidence.registration.kernels.portable import pooled
from doseconfidence.registration.kernels.warp import warped_features
from doseconfidence.registration.loss import PairLoss
from doseconfidence.registration.network.examples import STRIDES, Dvf, Group, Pyramid, View, Window
from doseconfidence.registration.network.fields import Field
from doseconfidence.registration.network.model import KIND, QueryPhi, QueryPhiOutput, read_network
from doseconfidence.registration.network.simulation import Simulator
from doseconfidence.registration.presets import PRESETS
from doseconfidence.registration.pyramid import VOXELS_PER_KNOT, Level
from doseconfidence.registration.scan import features_of
from doseconfidence.registration.similarity import Similarity
from doseconfidence.runtime.progress import Progress, silent
from doseconfidence.settings import TrainingSettings
from doseconfidence.space import Grid

_SYNTHETIC_PROPORTION = 0.12
_REAL_PAIR_PROPORTION = 0.7
"""Of the examples that are not synthetic."""
_STRIDE_PROPORTIONS = (0.55, 0.3, 0.15)
_LEAST_CROP_VOXELS = 32
_MARGIN_VOXELS = 3
_REAL_PAIR_STIFFNESS = 0.1
"""Two people's anatomies differ in far finer detail than two scans of one do."""
_CORRESPONDENCE_WEIGHT = 0.5
_STAGE_WEIGHT = 0.3


@dataclass(frozen=True, eq=False)
class _Pair:
    fixed: View
    moving: View
    window: Window
    truth: Dvf | None = None


@cache
def _lattice(size: int, device: torch.device) -> tuple[Level, Tensor]:
    """A crop's level, and the positions of its knots."""
    level = Level(Grid.of((size,) * 3, 3.0))
    return level, level.knot_positions().to(device)


def _window(crop_voxels: int, stride: int, device: torch.device) -> Window:
    """A coarser level needs fewer voxels to show as much."""
    return Window(max(crop_voxels // stride, _LEAST_CROP_VOXELS), stride, device)


def _features_in(view: View, window: Window, simulator: Simulator | None = None) -> Tensor:
    with full_precision(window.device):
        image = view.image_in(window)
        return features_of(*(simulator.scanned(image) if simulator else image).unbind(3))


def _in_knot_units(output: QueryPhiOutput) -> Tensor:
    return functional.pad(output.velocity / VOXELS_PER_KNOT, (0, 1))


@torch.no_grad()
def _registered(network: QueryPhi, pair: _Pair, window: Window) -> _Pair:
    """After one pass of the network."""
    level, positions = _lattice(window.size, window.device)
    output = network(*(network.encoder(_features_in(each, window)) for each in (pair.fixed, pair.moving)), positions)
    with full_precision(window.device):
        displacement = level.spline_at_voxels()(exponential(_in_knot_units(output), 4))[..., :3]
    return replace(pair, moving=pair.moving.deformed(Dvf(displacement, window.stride)))


def _targets(
    pair: _Pair, window: Window, pair_loss: PairLoss, velocity: Tensor, found: Tensor
) -> tuple[Tensor, Tensor]:
    """The displacement that each block of eight voxels should have, and how much the block counts."""
    similarity = pair_loss.similarity
    if pair.truth:
        offsets = functional.pad(pair.truth.at(window.points) / window.stride, (0, 1))
        in_view = similarity.fixed_weight * (0.2 + 0.8 * warped_features(similarity.moving, offsets)[..., WEIGHT])
        weight = pooled(in_view[..., None])[..., 0]
        return pooled(offsets)[..., :3], weight / weight.sum().clamp(min=1)
    if window.size**3 <= PRESETS["default"].descriptor_voxels:
        matches = pair_loss.correspondence(velocity)
        return matches.target[..., :3], matches.precision
    # As in the refinement, a fine level has no matches. The earlier stages then follow the last.
    return found.detach(), pooled(similarity.fixed_weight[..., None])[..., 0] / similarity.total_weight


def _loss_of(network: QueryPhi, pair: _Pair, simulator: Simulator, random: np.random.Generator) -> Tensor:
    """The network sees the images with a scanner's faults, and is judged on the clean ones.

    Those are shifted by part of a knot, so that the SIREN is taught everywhere, and not at the knots alone.
    """
    window = replace(pair.window, shift=random.uniform(-1, 1, 3))
    (level, positions), shift = _lattice(window.size, window.device), sent(window.shift, window.device)
    encodings = [network.encoder(_features_in(each, pair.window, simulator)) for each in (pair.fixed, pair.moving)]
    output = network(*encodings, positions + shift)
    with full_precision(window.device):
        wider = replace(window, size=window.size + 2 * _MARGIN_VOXELS)
        similarity = Similarity(_features_in(pair.fixed, window), _features_in(pair.moving, wider))
        pair_loss = PairLoss(similarity, level, 1 if pair.truth else _REAL_PAIR_STIFFNESS)
        total, displacement = pair_loss(velocity := _in_knot_units(output))
        found = pair_loss.at_blocks(displacement)[..., :3]
        target, weight = _targets(pair, window, pair_loss, velocity, found)
        log_precision = functional.avg_pool3d(output.log_precision[None, 1:-1, 1:-1, 1:-1], 2, 1)[0]
        log_precision = log_precision if pair.truth else log_precision.detach()  # it learns from real errors only
        surprise = log_precision.exp() * charbonnier(found - target, 0.1) - log_precision
        blocks = Field(target, 2).centres() + shift
        stages = sum(charbonnier(stage.flow_from(blocks) - target, 0.1) for stage in output.stages)
        return total + (weight * (_CORRESPONDENCE_WEIGHT * surprise + _STAGE_WEIGHT * stages)).sum()


class _Pairs:
    """Drawn at random, on one device."""

    def __init__(self, groups: Sequence[Group], network: QueryPhi, crop_voxels: int, device: torch.device) -> None:
        self._groups, self._network, self._crop_voxels, self._device = groups, network, crop_voxels, device
        self._pyramids = [[Pyramid(torch.from_numpy(each).to(device)) for each in group.images] for group in groups]

    def _simulated(self, view: View, stride: int, simulator: Simulator, random: np.random.Generator) -> _Pair:
        """Some deformations are tiny, as what an earlier pass leaves is."""
        window = _window(self._crop_voxels, stride, self._device)
        with full_precision(self._device):
            truth = Dvf(simulator.displacement(window.size + 2, random.uniform(0.1, 1) ** 1.5), stride)
        return _Pair(view.deformed(truth), view, window, truth)

    def _real(self, number: int, stride: int, simulator: Simulator, random: np.random.Generator) -> _Pair:
        """As the network's coarser passes leave it, and half the time, its first pass at this level."""
        aligned, pyramids = self._groups[number].aligned, self._pyramids[number]
        (own, to_own), (other, to_other) = (aligned[each] for each in random.choice(len(aligned), 2, replace=False))
        fixed = View(pyramids[own], pyramids[own].placement(random))
        moving = View(pyramids[other], to_other @ np.linalg.inv(to_own) @ fixed.placement)
        windows = [_window(self._crop_voxels, each, self._device) for each in STRIDES[::-1] if each >= stride]
        with full_precision(self._device):  # so that a few scans still give many pairs
            variation = Dvf(simulator.displacement(windows[0].size, random.uniform(0, 0.2)), windows[0].stride)
        pair = _Pair(fixed, moving.deformed(variation), windows[-1])
        for window in windows if random.integers(2) else windows[:-1]:
            pair = _registered(self._network, pair, window)
        return pair

    def draw(self, simulator: Simulator, random: np.random.Generator) -> _Pair:
        if random.uniform() < _SYNTHETIC_PROPORTION:
            with full_precision(self._device):
                pyramid, stride = Pyramid(simulator.anatomy(self._crop_voxels * 3 // 2)), 1
        else:
            number, stride = int(random.integers(len(self._groups))), int(random.choice(STRIDES, p=_STRIDE_PROPORTIONS))
            if len(self._groups[number].aligned) > 1 and random.uniform() < _REAL_PAIR_PROPORTION:
                return self._real(number, stride, simulator, random)
            pyramid = self._pyramids[number][random.integers(len(self._pyramids[number]))]
        return self._simulated(View(pyramid, pyramid.placement(random)), stride, simulator, random)


def train_registration(
    groups: Sequence[Group],
    folder: Path,
    settings: TrainingSettings = TrainingSettings(),
    start: Path | None = None,
    progress: Progress = silent,
) -> Path:
    """Each group is drawn equally often. `start` is a file of weights to fine-tune. Returns the new file."""
    torch.manual_seed(settings.seed)
    network = read_network(start) if start else QueryPhi()
    pairs_on = cache(lambda device: _Pairs(groups, network, settings.crop_voxels, device))

    def loss(random: np.random.Generator, device: torch.device) -> Tensor:
        simulator = Simulator(random, device)
        pairs = (pairs_on(device).draw(simulator, random) for _ in range(settings.batch))
        return torch.stack([_loss_of(network, pair, simulator, random) for pair in pairs]).mean()

    card = {"scans": [len(each.images) for each in groups], "is_fine_tuned": start is not None}
    card["fingerprint"] = fingerprint((image for each in groups for image in each.images), network)
    return train(network, loss, KIND, card, folder, settings, progress)
