"""The trained network's estimate for one pair."""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from doseconfidence.numerics.compute import beside
from doseconfidence.numerics.learning.devices import on_best_device
from doseconfidence.registration.network.model import QueryPhi, read_network
from doseconfidence.registration.pyramid import VOXELS_PER_KNOT, Level
from doseconfidence.registration.scan import Scan
from doseconfidence.space import Affine

WEIGHTS_FILE = Path(__file__).with_name("queryphi.safetensors")


@lru_cache(maxsize=1)
def _loaded(path: Path, modified_ns: int) -> QueryPhi:
    return read_network(path).to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]


def network_in(name: str | None) -> QueryPhi:
    """The shipped one for None."""
    path = Path(name) if name else WEIGHTS_FILE
    return _loaded(path, path.stat().st_mtime_ns if path.is_file() else 0)


def _velocity(features: Sequence[Tensor], positions: Tensor, network: QueryPhi, device: torch.device) -> Tensor:
    encode = torch.no_grad()(network.encoder.forward)
    encodings = beside(*(partial(encode, each.to(device)) for each in features))
    with torch.no_grad():
        return network(*encodings, positions.to(device)).velocity.cpu()


def estimated_velocity(network: QueryPhi, fixed: Scan, moving: Scan, affine: Affine, level: Level) -> Tensor:
    """At the knots of `level` and in their units, with four channels."""
    features = fixed.own_features(level.grid), moving.features(level.grid, affine, anatomy_only=True)
    velocity = on_best_device(network, partial(_velocity, features, level.knot_positions()))
    return functional.pad(velocity / VOXELS_PER_KNOT, (0, 1))
