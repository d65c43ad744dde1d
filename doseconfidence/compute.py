"""Compiled loops and the threads that run them.

Threads come from a plain pool: numba's own would load a second OpenMP runtime beside torch's, which can abort Slicer.
"""

import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from doseconfidence.progress import Progress, silent

Function = TypeVar("Function", bound=Callable[..., object])
Result = TypeVar("Result")

POINTS_PER_BLOCK = 1 << 16

# Slicer logs at DEBUG, through Qt. A compilation would send it thousands of lines, and from the pool's threads.
logging.getLogger("numba").setLevel(logging.WARNING)

_pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 16), thread_name_prefix="doseconfidence")


def _loop(function: Function, **options: bool) -> Function:
    jit = partial(numba.njit, function, nogil=True, error_model="numpy", **options)
    try:
        return cast(Function, jit(cache=True))
    except RuntimeError:  # neither the package's folder nor the user's is writable, so each process compiles anew
        return cast(Function, jit())


def compiled(function: Function) -> Function:
    """A loop that keeps IEEE arithmetic, so that NaN can stand for "unknown"."""
    return _loop(function)


def vectorised(function: Function) -> Function:
    """A loop whose sums may be reordered into SIMD lanes. It must never meet NaN or infinity."""
    return _loop(function, fastmath=True)


def borrowing(function: Function) -> Function:
    """Like `vectorised`, but it cannot make arrays, and so need not count references, which is slow among threads."""
    return _loop(function, fastmath=True, _nrt=False)


def in_blocks(
    work: Callable[[int, int], Result],
    count: int,
    block_size: int = POINTS_PER_BLOCK,
    progress: Progress = silent,
    stage: str = "",
) -> list[Result]:
    """Call `work(start, stop)` over `range(count)` on all cores. `work` must not call this function.

    Blocks and the order of their results do not depend on the number of cores, so neither do sums of them.
    """
    futures = [_pool.submit(work, start, min(start + block_size, count)) for start in range(0, count, block_size)]
    results = []
    try:
        for future in futures:
            results.append(future.result())
            progress(len(results) / len(futures), stage)
    except BaseException:
        wait([future for future in futures if not future.cancel()])
        raise
    return results


def scaled_into(target: NDArray[Any], values: NDArray[Any], factors: ArrayLike) -> NDArray[Any]:
    """Copy a volume on all cores. `factors` are for its components, if it has several."""
    plane = np.broadcast_to(np.asarray(factors, target.dtype), values.shape[1:]).copy()  # whole rows vectorise
    in_blocks(lambda start, stop: np.multiply(values[start:stop], plane, out=target[start:stop]), len(values), 8)
    return target
