"""Training that resumes, uses a GPU where there is one, and shares its work under torchrun."""

import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed, nn

from doseconfidence.errors import Cancelled, InputError
from doseconfidence.numerics.learning.devices import training_device
from doseconfidence.numerics.learning.optimiser import Optimiser
from doseconfidence.numerics.learning.weights import (
    Card,
    checkpoint_of,
    fill,
    read_tensors,
    write_tensors,
    write_weights,
)
from doseconfidence.runtime.progress import Progress
from doseconfidence.settings import TrainingSettings

CHECKPOINT_FILE = "checkpoint.safetensors"
WEIGHTS_FILE = "weights.safetensors"
_CHECKPOINT_EVERY_S = 120
_WARM_UP_STEPS = 100
_DECAYING_PROPORTION = 0.6
"""Of the steps. The rate is constant before them, so a run can be lengthened until then as if planned so."""

Loss = Callable[[np.random.Generator, torch.device], Tensor]
"""Of one randomly drawn batch."""
Finish = Callable[[torch.device], Card]
"""Last work on the trained network. It returns more for the card."""


@contextmanager
def _team(device: torch.device) -> Iterator[tuple[int, int]]:
    """This process's rank, and how many there are."""
    if not distributed.is_available() or not distributed.is_torchelastic_launched():
        yield 0, 1
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield distributed.get_rank(), distributed.get_world_size()
    finally:
        distributed.destroy_process_group()


def _sum_gradients(network: nn.Module) -> None:
    """Over the processes, in one message, since each message costs a wait."""
    gradients = [each.grad for each in network.parameters() if each.grad is not None]
    distributed.all_reduce(summed := torch.cat([each.ravel() for each in gradients]))
    for each, part in zip(gradients, summed.split([each.numel() for each in gradients]), strict=True):
        each.copy_(part.view(each.shape))


def _resumed(path: Path, kind: str, network: nn.Module, optimiser: Optimiser, card: Card) -> int:
    """The number of steps done."""
    if not path.exists():
        return 0
    tensors, stored = read_tensors(path, kind)
    if not any(name.startswith("average/") for name in tensors):
        raise InputError(f"{path} is from DoseConfidence 0.1.0; to go on, give it as --from and choose another folder")
    if any(stored.get(key) != value for key, value in card.items()):
        raise InputError(f"{path.parent} holds a run on other data or from other weights; choose another folder")
    if not (isinstance(stored.get("steps_done"), int) and optimiser.state.keys() <= tensors.keys()):
        raise InputError(f"{path}: it is damaged; delete it to start again")
    fill(network, tensors, path)
    for name, each in optimiser.state.items():
        each.copy_(tensors[name])
    return int(stored["steps_done"])


def fingerprint(arrays: Iterable[NDArray[Any]], network: nn.Module) -> str:
    """Of a run's data and first weights, so that another run is not resumed in its place."""
    checksum = 0
    for each in (*arrays, *(own.numpy() for own in network.state_dict().values())):
        checksum = zlib.crc32(np.ascontiguousarray(each).data, checksum)
    return f"{checksum:08x}"


def train(
    network: nn.Module,
    loss: Loss,
    kind: str,
    card: Card,
    folder: Path,
    settings: TrainingSettings,
    progress: Progress,
    finish: Finish = lambda _: {},
) -> Path:
    """Go on from the folder's checkpoint, if any. Returns the file of averaged weights that it writes there."""
    with training_device() as device:
        return _train_on(device, network, loss, kind, card, folder, settings, progress, finish)


def _train_on(
    device: torch.device,
    network: nn.Module,
    loss: Loss,
    kind: str,
    card: Card,
    folder: Path,
    settings: TrainingSettings,
    progress: Progress,
    finish: Finish,
) -> Path:
    is_halved = torch.cuda.get_device_capability(device)[0] >= 8 if device.type == "cuda" else settings.bfloat16
    # The cache would hand on weights without gradients from a pass that needs none.
    precision = partial(torch.autocast, device.type, torch.bfloat16, cache_enabled=False) if is_halved else nullcontext
    network.to(device)
    optimiser = Optimiser(network, torch.bfloat16 if is_halved else torch.float32)
    checkpoint, unfinished = folder / CHECKPOINT_FILE, checkpoint_of(kind)
    done = _resumed(checkpoint, unfinished, network, optimiser, card)
    if done >= settings.steps and (folder / WEIGHTS_FILE).exists():
        raise InputError(f"{folder} holds a finished run of {done} steps; ask for more, or choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    with _team(device) as (rank, processes):

        def save() -> float:
            if rank == 0 and done:
                write_tensors(
                    checkpoint, unfinished, network.state_dict() | optimiser.state, card | {"steps_done": done}
                )
            return time.monotonic()

        saved_s, mean_loss = time.monotonic(), 0.0
        try:
            for count, step in enumerate(range(done + 1, settings.steps + 1), 1):
                with torch.backends.cudnn.flags(enabled=True, benchmark=True):  # crops have few shapes
                    with precision():
                        value = loss(np.random.default_rng([settings.seed, step, rank]), device)
                    value.backward()
                if processes > 1:
                    _sum_gradients(network)
                norm = nn.utils.clip_grad_norm_(network.parameters(), float(processes))
                left = (settings.steps + 1 - step) / (_DECAYING_PROPORTION * settings.steps)
                optimiser.step(step, settings.rate * min(step / _WARM_UP_STEPS, 1, left))
                if not norm.isfinite():  # asked only now, so that a GPU has its next work queued
                    raise InputError(f"training diverged at step {step}; resume it with a lower rate")
                done, mean_loss = step, mean_loss + (value.item() - mean_loss) / min(count, 200)
                saved_s = save() if time.monotonic() - saved_s > _CHECKPOINT_EVERY_S else saved_s
                progress(step / settings.steps, f"Step {step}, loss {mean_loss:.4f}")
        except (KeyboardInterrupt, Cancelled):
            save()
            raise
        save()
        optimiser.adopt_average()
        if rank == 0:
            run = asdict(settings) | {"steps": done, "device": device.type, "processes": processes}
            write_weights(folder / WEIGHTS_FILE, kind, network, card | finish(device) | {"training": run})
    return folder / WEIGHTS_FILE
