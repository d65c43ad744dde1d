"""Training the network on scans, without labels."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from doseconfidence.errors import InputError, concerning
from doseconfidence.learning.loop import fingerprint, train
from doseconfidence.progress import Progress, silent
from doseconfidence.registration.alignment import align, require_common_anatomy
from doseconfidence.registration.correspondence import charbonnier
from doseconfidence.registration.kernels.features import WEIGHT
from doseconfidence.registration.kernels.warp import warped_features
from doseconfidence.registration.loss import PairLoss
from doseconfidence.registration.network import simulation
from doseconfidence.registration.network.fields import Field
from doseconfidence.registration.network.model import KIND, Answer, QueryPhi, read_network
from doseconfidence.registration.network.simulation import Pair
from doseconfidence.registration.pyramid import COST_VOLUME_MAX_VOXELS, VOXELS_PER_KNOT, Level, levels_for
from doseconfidence.registration.scan import Scan, features_of
from doseconfidence.registration.similarity import Similarity
from doseconfidence.settings import TrainingSettings
from doseconfidence.space import Array, Grid, Volume

_LEVEL = Level(Grid.of((simulation.SIZE,) * 3, 3.0))
_SYNTHETIC_ANATOMIES = 40
_SYNTHETIC_SHARE = 0.3
_REAL_PAIR_SHARE = 0.2
_MOST_PAIRS = 24
"""In a group."""
_CORRESPONDENCE_WEIGHT = 0.5
_STAGE_WEIGHT = 0.3


@dataclass(eq=False)
class Group:
    """Scans of one kind, at the resolution that the network works at."""

    images: list[Array] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)

    @classmethod
    def of(cls, named_volumes: Iterable[tuple[str, Volume]]) -> "Group":
        """Each scan is also paired with the one before it, if they show the same anatomy."""
        group, scan = cls(), None
        for name, volume in named_volumes:
            with concerning(name):
                before, scan = scan, Scan(volume)
            levels = levels_for(scan, COST_VOLUME_MAX_VOXELS)
            group.images.append(np.stack(scan.sampled(levels[-1].grid, anatomy_only=True), 3))
            if before and len(group.pairs) < _MOST_PAIRS:
                with suppress(InputError):
                    affine = align(scan, before, levels[:1], False, silent)
                    require_common_anatomy(scan, before, affine, levels[0])
                    group.pairs.append(
                        Pair(group.images[-1], np.stack(before.sampled(levels[-1].grid, affine, True), 3))
                    )
        return group


def _pooled(values: Tensor, size: int) -> Tensor:
    return functional.avg_pool3d(values.permute(3, 0, 1, 2), size).permute(1, 2, 3, 0)


def _loss_of(answer: Answer, pair_loss: PairLoss, truth: Array | None) -> Tensor:
    """A known displacement takes the place of the MIND matches, so that the precision learns real errors."""
    similarity, velocity = pair_loss.similarity, functional.pad(answer.velocity.cpu() / VOXELS_PER_KNOT, (0, 1))
    total, displacement = pair_loss(velocity)
    log_precision = functional.avg_pool3d(answer.log_precision.cpu()[None, 1:-1, 1:-1, 1:-1], 2, 1)[0]
    if truth is None:
        matches = pair_loss.correspondence(velocity)
        target, weight, log_precision = matches.target[..., :3], matches.precision, log_precision.detach()
    else:
        offsets = torch.from_numpy(np.pad(truth, [(0, 0)] * 3 + [(0, 1)]))
        in_view = similarity.fixed_weight * (0.2 + 0.8 * warped_features(similarity.moving, offsets)[..., WEIGHT])
        target, weight = _pooled(offsets, 2)[..., :3], _pooled(in_view[..., None], 2)[..., 0]
        weight = weight / weight.sum().clamp(min=1)
    errors = charbonnier(pair_loss.at_blocks(displacement)[..., :3] - target, 0.1)
    total = total + _CORRESPONDENCE_WEIGHT * (weight * (log_precision.exp() * errors - log_precision)).sum()
    blocks = Field(target, 2).centres()
    for stage in answer.stages:
        found = Field(stage.values.cpu(), stage.stride).flow_from(blocks)
        total = total + _STAGE_WEIGHT * (weight * charbonnier(found - target, 0.1)).sum()
    return total


def train_registration(
    groups: Sequence[Group],
    folder: Path,
    settings: TrainingSettings = TrainingSettings(),
    start: Path | None = None,
    progress: Progress = silent,
) -> Path:
    """Each group is drawn equally often. `start` is a file of weights to fine-tune. Returns the new file."""
    torch.manual_seed(settings.seed)
    network, positions = read_network(start) if start else QueryPhi(), _LEVEL.knot_positions()
    shapes = np.random.default_rng(settings.seed)
    synthetic = Group([simulation.synthetic_anatomy(shapes) for _ in range(min(_SYNTHETIC_ANATOMIES, settings.steps))])

    def loss(random: np.random.Generator, device: torch.device) -> Tensor:
        group = synthetic if random.uniform() < _SYNTHETIC_SHARE else groups[int(random.integers(len(groups)))]
        if group.pairs and random.uniform() < _REAL_PAIR_SHARE:
            pair = simulation.cropped_pair(group.pairs[random.integers(len(group.pairs))], random)
        else:
            pair = simulation.simulated_pair(group.images[random.integers(len(group.images))], random)
        fixed, moving = (features_of(*np.moveaxis(each, 3, 0).copy()) for each in (pair.fixed, pair.moving))
        encodings = [network.encoder(each.to(device)) for each in (fixed, moving[simulation.INNER])]
        answer = network(*encodings, positions.to(device))
        with torch.autocast("cpu", enabled=False):
            return _loss_of(answer, PairLoss(Similarity(fixed, moving), _LEVEL), pair.truth)

    card = {"scans": [len(each.images) for each in groups], "is_fine_tuned": start is not None}
    card["fingerprint"] = fingerprint((image for each in groups for image in each.images), network)
    return train(network, loss, KIND, card, folder, settings, progress)
