"""Where networks run."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import torch

Result = TypeVar("Result")


def best_device() -> torch.device:
    """Under torchrun, each process has its own GPU."""
    return (
        torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if torch.cuda.is_available() else torch.device("cpu")
    )


def on_best_device(infer: Callable[[torch.device], Result]) -> Result:
    """A GPU may be full, or too old for this torch. The CPU then takes a second or two longer."""
    if (device := best_device()).type != "cpu":
        with suppress(RuntimeError):
            return infer(device)
    return infer(torch.device("cpu"))
