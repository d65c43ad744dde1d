"""A CUDA device that computes on the CPU, and refuses what a real one does: mixed devices, and numpy."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from doseconfidence.numerics import compute
from doseconfidence.numerics.learning import devices

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
_MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type"}


def _tensors(values):
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


def _is_there(tensor):
    return getattr(tensor.untyped_storage(), "is_on_gpu", False)


class _Placement(TorchFunctionMode):
    def __torch_function__(self, function, _, arguments=(), keywords=None):
        name, keywords, given = function.__name__, keywords or {}, _tensors((arguments, keywords))
        there = [each for each in given if _is_there(each)]
        if name == "__get__" and there and (asked := function.__self__.__name__) in ("device", "is_cpu", "is_cuda"):
            return {"device": GPU, "is_cpu": False, "is_cuda": True}[asked]
        if name == "grad":  # a graph may span devices
            given = _tensors(arguments[1])
            there = [each for each in given if _is_there(each)]
        if name == "_parse_to":
            return function(*arguments, **keywords)
        if name in ("numpy", "__array__") and there:
            raise TypeError("a GPU's tensor is no numpy array")
        if name in ("__getitem__", "__setitem__") and _is_there(arguments[0]):  # indices may be anywhere
            given = _tensors((arguments[0], arguments[2:]))
        if there and name not in _MAY_MIX and any(each.dim() and not _is_there(each) for each in given):
            raise RuntimeError(f"{name} was given tensors on two devices")
        named = [each for each in (*arguments, *keywords.values()) if isinstance(each, torch.device)]
        goes_there = named[0] == GPU if named else bool(there) and name != "cpu"
        arguments, keywords = tree_map(lambda x: CPU if isinstance(x, torch.device) else x, (arguments, keywords))
        result = function(*arguments, **keywords)
        if name in ("to", "cpu") and goes_there != bool(there):
            result = result.clone()
        for each in _tensors(result) if goes_there and name != "copy_" else ():
            each.untyped_storage().is_on_gpu = True
        return result


@contextmanager
def pretend_gpu():
    threads = partial(ThreadPoolExecutor, initializer=lambda: _Placement().__enter__())
    with (
        _Placement(),
        mock.patch.object(compute, "ThreadPoolExecutor", threads),
        mock.patch.object(devices, "best_device", return_value=GPU),
    ):
        yield GPU
