"""Compiled loops and the threads that run them.

Threads come from a plain pool: numba's own would load a second OpenMP runtime beside torch's, which can abort Slicer.
"""

import logging
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.misc.appdirs import AppDirs
from numpy.typing import ArrayLike, NDArray

from doseconfidence import __version__
from doseconfidence.runtime.folders import can_write_in
from doseconfidence.runtime.progress import Progress, silent

Function = TypeVar("Function", bound=Callable[..., object])
Result = TypeVar("Result")
Other = TypeVar("Other")

POINTS_PER_BLOCK = 1 << 16
_LONGEST_CACHE_PATH = 115 if sys.platform == "win32" else 800
"""numba adds up to 140 characters, and Windows ends at 260."""

# Slicer logs at DEBUG, through Qt. A compilation would send it thousands of lines, and from the pool's threads.
logging.getLogger("numba").setLevel(logging.WARNING)

_pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 16), thread_name_prefix="doseconfidence")


@cache
def cache_folder() -> str | None:
    """For compiled loops. None if there is no place for them, so that each process compiles anew.

    numba's own search hangs on Windows at a read-only folder, and would keep an earlier installation's loops.
    """
    package = Path(__file__).parents[1]
    installation = f"{__version__}-{int((package / '__init__.py').stat().st_mtime):x}"
    users = AppDirs("DoseConfidence", False).user_cache_dir
    folders = (Path(each, installation) for each in (numba.config.CACHE_DIR, package / "__pycache__", users) if each)
    return next((str(each) for each in folders if len(str(each)) <= _LONGEST_CACHE_PATH and can_write_in(each)), None)


def _loop(function: Function, **options: bool) -> Function:
    folder, others = cache_folder(), numba.config.CACHE_DIR
    numba.config.CACHE_DIR = folder  # read only while decorating, so other extensions keep their own
    try:
        return cast(Function, numba.njit(function, nogil=True, error_model="numpy", cache=bool(folder), **options))
    finally:
        numba.config.CACHE_DIR = others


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


def beside(work: Callable[[], Result], other: Callable[[], Other]) -> tuple[Result, Other]:
    """Both at once. Either may call `in_blocks`; only `work` stays on this thread, so only it may report progress."""
    with ThreadPoolExecutor(1, thread_name_prefix="doseconfidence") as thread:
        future = thread.submit(other)
        return work(), future.result()


def scaled_into(target: NDArray[Any], values: NDArray[Any], factors: ArrayLike) -> NDArray[Any]:
    """Copy a volume on all cores. `factors` are for its components, if it has several."""
    plane = np.broadcast_to(np.asarray(factors, target.dtype), values.shape[1:]).copy()  # whole rows vectorise
    in_blocks(lambda start, stop: np.multiply(values[start:stop], plane, out=target[start:stop]), len(values), 8)
    return target
