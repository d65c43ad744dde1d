"""Networks in safetensors files, which hold numbers and text but no code."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from doseconfidence.errors import InputError, concerning

FORMAT_VERSION = 2
Card = dict[str, Any]
"""What a network is for and how it was trained, as JSON."""


def checkpoint_of(kind: str) -> str:
    return f"a checkpoint of {kind}"


def write_tensors(path: Path, kind: str, tensors: Mapping[str, Tensor], card: Card) -> None:
    """A file that is there already stays whole until the new one is."""
    header = {"doseconfidence": json.dumps({"format_version": FORMAT_VERSION, "kind": kind, "card": card})}
    scratch = path.with_name(f".{path.name}.partial")
    content = safetensors.torch.save({name: each.cpu().contiguous() for name, each in tensors.items()}, header)
    try:
        scratch.write_bytes(content)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], Card]:
    """Of a file of that kind, or of its checkpoint."""
    with concerning(path.name):
        try:
            with safetensors.safe_open(path, "pt") as stored:
                header = json.loads((stored.metadata() or {})["doseconfidence"])
                if header["format_version"] > FORMAT_VERSION:
                    raise InputError("it was written by a newer DoseConfidence")
                if header["kind"] not in (kind, checkpoint_of(kind)):
                    raise InputError(f"it holds {header['kind']}, not {kind}")
                card = {**header["card"]}
                tensors = {name: stored.get_tensor(name).float() for name in stored.keys()}  # noqa: SIM118
        except InputError:
            raise
        except OSError:
            raise InputError("there is no such file, or it cannot be read") from None
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RuntimeError):
            raise InputError(f"not {kind}: it is truncated, damaged or holds something else") from None
        if not all(each.isfinite().all() for each in tensors.values()):
            raise InputError("it is damaged: some of its numbers are not finite")
        return tensors, card


def write_weights(path: Path, kind: str, network: nn.Module, card: Card) -> None:
    write_tensors(path, kind, {name: each.to(torch.float16) for name, each in network.state_dict().items()}, card)


def fill(network: nn.Module, tensors: Mapping[str, Tensor], path: Path) -> None:
    """A checkpoint also holds the optimiser's state, under names with a slash."""
    try:
        network.load_state_dict({name: each for name, each in tensors.items() if "/" not in name})
    except RuntimeError:
        raise InputError(f"{path.name}: its weights are those of another network") from None
