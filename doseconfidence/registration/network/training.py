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
from doseconfidence.registration.kernels.features import WEIGHT
from doseconfidence.registration.kernels.portable import pooled
from doseconfidence.registration.kernels.separable import Separable, taps_matrix
from doseconfidence.registration.kernels.warp import warped_features
from doseconfidence.registration.loss import PairLoss
from doseconfidence.registration.network.examples import STRIDES, Dvf, Group, Pyramid, View, Window
from doseconfidence.registration.network.fields import Field
from doseconfidence.registration.network.inference import RIM_KNOTS, through
from doseconfidence.registration.network.model import KIND, QueryPhi, read_network
from doseconfidence.registration.network.simulation import Simulator
from doseconfidence.registration.pyramid import Level
from doseconfidence.registration.scan import features_of
from doseconfidence.registration.similarity import Similarity
from doseconfidence.runtime.progress import Progress, silent
from doseconfidence.settings import TrainingSettings
from doseconfidence.space import Grid
from doseconfidence.space.in_torch.siren import decoded

SIMULATED_WEIGHT = 0.25
"""Of a step's simulated pair. Its real pair has the rest."""
SYNTHETIC_PROPORTION = 0.3
"""Of the simulated pairs."""
_STRIDE_PROPORTIONS = (0.55, 0.3, 0.15)
_PASSES_PER_LEVEL = 2
_CROP_VOXELS, _LEAST_CROP_VOXELS = 48, 32
_MARGIN_VOXELS = 3
_REAL_PAIR_STIFFNESS = 0.05
"""Two people's anatomies differ in far finer detail than two scans of one do."""
_CORRESPONDENCE_WEIGHT = 0.5
_STAGE_WEIGHT = 0.3
_LOG_PRECISION_BOUND = 4.0


@dataclass(frozen=True, eq=False)
class _Pair:
    fixed: View
    moving: View
    truth: Dvf | None = None


@cache
def _lattice(size: int, device: torch.device) -> tuple[Level, Separable, Tensor]:
    """A crop's level, what takes a flow's coefficients to its code at the level's knots, and their coordinates."""
    level, blocks = Level(Grid.of((size,) * 3, 3.0)), size // 2
    at_knots = taps_matrix(blocks + 3, blocks, lambda row: (row - 3, np.array([1, 23, 23, 1]) / 48))
    indices = level.blocks.to_index(level.knots.points_mm()).reshape(*level.knots.shape, 3) + RIM_KNOTS
    return level, Separable([at_knots] * 3), sent(2 * indices / (blocks + 2 * RIM_KNOTS - 1) - 1, device)


def _window(crop_voxels: int, stride: int, device: torch.device) -> Window:
    """A coarser level needs fewer voxels to show as much."""
    return Window(max(crop_voxels // stride, _LEAST_CROP_VOXELS), stride, device)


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
    if similarity.has_descriptors:
        matches = pair_loss.correspondence(velocity)
        return matches.target[..., :3], matches.precision
    return found.detach(), pooled(similarity.fixed_weight[..., None])[..., 0] / similarity.total_weight


def _losses_at(network: QueryPhi, pair: _Pair, window: Window, simulator: Simulator) -> tuple[list[Tensor], _Pair]:
    """Of each pass at one level, and the pair as they leave it.

    The network sees the images with a scanner's faults, and is judged on the clean ones. As in the refinement, a real
    pair's finest level is judged by local correlation alone.
    """
    device, losses, is_plain = window.device, [], window.stride == 1 and not pair.truth
    (level, at_knots, coordinates), inner = _lattice(window.size, device), slice(_MARGIN_VOXELS, -_MARGIN_VOXELS)

    def seen(view: View, own: Window) -> tuple[list[Field], Tensor]:
        with full_precision(device):
            image = view.image_in(own)
            faulty = features_of(*simulator.scanned(image if own is window else image[inner, inner, inner]).unbind(3))
            clean = image if is_plain else features_of(*image.unbind(3))
        return network.encoder(faulty, faulty[..., WEIGHT]), clean

    (fixed, clean_fixed), wider = seen(pair.fixed, window), replace(window, size=window.size + 2 * _MARGIN_VOXELS)
    for _ in range(1 if pair.truth else _PASSES_PER_LEVEL):
        moving, clean_moving = seen(pair.moving, wider)
        output = network(fixed, moving, level.grid.shape)
        with full_precision(device):
            similarity = Similarity(clean_fixed, clean_moving)
            similarity.has_like_contrast = True
            pair_loss = PairLoss(similarity, level, 1 if pair.truth else _REAL_PAIR_STIFFNESS)
            velocity, precision = decoded(network.decoder.as_siren(), coordinates, at_knots(output.coefficients))
            total, displacement = pair_loss(velocity := through(functional.pad(velocity, (0, 1))))
            found = pair_loss.at_blocks(displacement)[..., :3]
            target, weight = _targets(pair, window, pair_loss, velocity, found)
            log_precision = _LOG_PRECISION_BOUND * torch.tanh(precision / _LOG_PRECISION_BOUND)
            log_precision = functional.avg_pool3d(log_precision[None, 1:-1, 1:-1, 1:-1], 2, 1)[0]
            log_precision = log_precision if pair.truth else log_precision.detach()  # it learns from real errors only
            surprise = log_precision.exp() * charbonnier(found - target, 0.1) - log_precision
            blocks = Field(target, 2).centres()
            stages = sum(charbonnier(stage.flow_from(blocks) - target, 0.1) for stage in output.stages)
            losses.append(total + (weight * (_CORRESPONDENCE_WEIGHT * surprise + _STAGE_WEIGHT * stages)).sum())
            moved = Dvf(pair_loss.at_voxels(displacement.detach())[..., :3], window.stride)
            pair = replace(pair, moving=pair.moving.deformed(moved))
    return losses, pair


class _Examples:
    """Drawn at random, on one device."""

    def __init__(self, groups: Sequence[Group], network: QueryPhi, crop_voxels: int, device: torch.device) -> None:
        self._groups, self._network, self._crop_voxels, self._device = groups, network, crop_voxels, device
        self._pyramids = [[Pyramid(torch.from_numpy(each).to(device)) for each in group.images] for group in groups]

    def _simulated_loss(self, number: int, simulator: Simulator, random: np.random.Generator) -> Tensor:
        """Some deformations are tiny, as what an earlier pass leaves is."""
        with full_precision(self._device):
            if random.uniform() < SYNTHETIC_PROPORTION:
                pyramid, stride = Pyramid(simulator.anatomy(self._crop_voxels * 3 // 2)), 1
            else:
                pyramid = self._pyramids[number][random.integers(len(self._pyramids[number]))]
                stride = int(random.choice(STRIDES, p=_STRIDE_PROPORTIONS))
            view, window = View(pyramid, pyramid.placement(random)), _window(self._crop_voxels, stride, self._device)
            truth = Dvf(simulator.displacement(window.size + 2, random.uniform(0.1, 1) ** 1.5), stride)
        return _losses_at(self._network, _Pair(view.deformed(truth), view, truth), window, simulator)[0][0]

    def _real_loss(self, number: int, simulator: Simulator, random: np.random.Generator) -> Tensor:
        """Of two scans that the network registers from coarse to fine. A pass counts by its voxels."""
        aligned, pyramids = self._groups[number].aligned, self._pyramids[number]
        (own, to_own), (other, to_other) = (aligned[each] for each in random.choice(len(aligned), 2, replace=False))
        fixed = View(pyramids[own], pyramids[own].placement(random))
        moving = View(pyramids[other], to_other @ np.linalg.inv(to_own) @ fixed.placement)
        windows = [_window(self._crop_voxels, each, self._device) for each in STRIDES[::-1]]
        with full_precision(self._device):  # so that a few scans still give many pairs
            variation = Dvf(simulator.displacement(windows[0].size, random.uniform(0, 0.2)), windows[0].stride)
        pair, weighted = _Pair(fixed, moving.deformed(variation)), []
        for window in windows:
            losses, pair = _losses_at(self._network, pair, window, simulator)
            weighted.append(torch.stack(losses).mean() * window.size**3)
        return torch.stack(weighted).sum() / sum(each.size**3 for each in windows)

    def loss(self, random: np.random.Generator) -> Tensor:
        """Of a simulated pair, and of a real one if the group that is drawn has any."""
        simulator, number = Simulator(random, self._device), int(random.integers(len(self._groups)))
        simulated = self._simulated_loss(number, simulator, random)
        if len(self._groups[number].aligned) < 2:
            return simulated
        return self._real_loss(number, simulator, random).lerp(simulated, SIMULATED_WEIGHT)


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
    examples_on = cache(lambda device: _Examples(groups, network, settings.crop_voxels or _CROP_VOXELS, device))

    def loss(random: np.random.Generator, device: torch.device) -> Tensor:
        return torch.stack([examples_on(device).loss(random) for _ in range(settings.batch)]).mean()

    card = {"scans": [len(each.images) for each in groups], "is_fine_tuned": start is not None}
    card["fingerprint"] = fingerprint((image for each in groups for image in each.images), network)
    return train(network, loss, KIND, card, folder, settings, progress)
