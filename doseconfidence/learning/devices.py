"""Where networks run."""

import os

import torch


def best_device() -> torch.device:
    """Under torchrun, each process has its own GPU."""
    return (
        torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if torch.cuda.is_available() else torch.device("cpu")
    )
