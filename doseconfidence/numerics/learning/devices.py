"""Where networks run."""

import copy
import logging
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import ParamSpec, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike

from doseconfidence.errors import Cancelled, InputError

Network = TypeVar("Network", bound=torch.nn.Module)
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Kernel = Callable[Arguments, Result]
CPU = torch.device("cpu")


def best_device() -> torch.device:
    """Under torchrun, each process has its own GPU."""
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if torch.cuda.is_available() else CPU


def is_on_cpu(values: torch.Tensor) -> bool:
    return values.is_cpu


def on_gpu(twin: Kernel[Arguments, Result]) -> Callable[[Kernel[Arguments, Result]], Kernel[Arguments, Result]]:
    """Call `twin` in place of the kernel when the first tensor is not on the CPU."""

    def decorated(kernel: Kernel[Arguments, Result]) -> Kernel[Arguments, Result]:
        @wraps(kernel)
        def either(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            first = next(each for each in arguments if isinstance(each, torch.Tensor))
            return (kernel if is_on_cpu(first) else twin)(*arguments, **keywords)

        return either

    return decorated


def sent(values: ArrayLike, device: torch.device) -> torch.Tensor:
    """As float32. `torch.tensor` would first wait until the GPU has done all its work."""
    return torch.from_numpy(np.array(values, np.float32)).to(device, non_blocking=True)


def empty(*shape: int) -> torch.Tensor:
    """From numpy, which asks for huge pages: with torch's allocator, page faults took a quarter of a registration."""
    count = math.prod(shape)
    memory = np.empty(count + 16, np.float32)
    aligned = -memory.ctypes.data % 64 // memory.itemsize  # so that sixteen channels share one cache line
    return torch.from_numpy(memory[aligned : aligned + count].reshape(shape))


def full_precision(device: torch.device) -> torch.autocast:
    """For geometry and losses, which bfloat16 would spoil."""
    return torch.autocast(device.type, enabled=False)


def _failure(error: Exception) -> str:
    """torch adds paragraphs of advice for debugging."""
    cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
    return f"GPU failed ({cause or type(error).__name__})"


def on_best_device(network: Network, infer: Callable[[Network, torch.device], Result]) -> Result:
    """A GPU may be full, or too old for this torch. It gets a copy, since a failed one gives nothing back."""
    try:
        if (device := best_device()).type != "cpu":
            return infer(copy.deepcopy(network).to(device), device)
    except (InputError, Cancelled):
        raise
    except Exception as error:
        logging.getLogger(__name__).warning("The %s, so the work ran on the CPU.", _failure(error))
    return infer(network, CPU)


@contextmanager
def training_device() -> Iterator[torch.device]:
    """Training is far slower on a CPU, so it does not move there unasked."""
    device = best_device()
    try:
        yield device
    except RuntimeError as error:
        if device.type == "cpu":
            raise
        way_on = "run the command again to resume, with CUDA_VISIBLE_DEVICES=-1 set to use the CPU"
        raise InputError(f"the {_failure(error)}; {way_on}") from None
