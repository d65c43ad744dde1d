"""What the SIMD helpers gain: each job as it is, and with one module's vectors replaced by tuples of scalars."""

import contextlib
import operator
import os
import subprocess
import sys
import tempfile
from collections import namedtuple
from functools import cache
from importlib import import_module

import numpy as np
from numba import types
from numba.extending import overload
from support import ROOT

from benchmarks import workload
from benchmarks.processes import seconds

_KERNELS = ("separable", "warp", "exponential", "trilinear", "cost_volume", "regularity", "semiglobal")
USERS = {
    "registration/kernels": ("register", [f"registration.kernels.{name}" for name in _KERNELS]),
    "numerics/banded.py": ("target edit", ["numerics.banded"]),
    **{f"uncertainty/{n}.py": ("propagate", [f"uncertainty.{n}"]) for n in ("statistics", "realisations")},
}


@cache
def _vector(count):
    return namedtuple(f"Vector{count}", [f"x{n}" for n in range(count)])


def _unrolled(arguments, body, count):
    """Between its two bars, `body` has an expression in {n} that is repeated for every element."""
    before, each, after = body.split("|")
    code = f"lambda {arguments}: {before}{', '.join(each.format(n=n) for n in range(count))}{after}"
    return eval(code, {"Vector": _vector(count), "np": np})


def load(array, offset, count): ...
def store(array, offset, values): ...
def element(values, index): ...
def total(values): ...
def smaller(left, right): ...
def larger(left, right): ...


def _define_scalar_twins():
    @overload(load, prefer_literal=True, inline="always")
    def _load(array, offset, count):
        if isinstance(count, types.IntegerLiteral):
            return _unrolled("array, offset, count", "Vector(|array.flat[offset + {n}]|)", count.literal_value)
        return None

    @overload(store)
    def _store(array, offset, values):
        def stored(array, offset, values):
            for n in range(len(values)):
                array.flat[offset + n] = values[n]

        return stored

    overload(element)(lambda values, index: lambda values, index: values[index])
    overload(total)(lambda values: eval(f"lambda values: {' + '.join(f'values[{n}]' for n in range(values.count))}"))
    forms = {smaller: "min(left[{n}], %s)", larger: "max(left[{n}], %s)"}
    forms |= {operator.add: "left[{n}] + %s", operator.sub: "left[{n}] - %s", operator.mul: "left[{n}] * %s"}

    def define(function, form):
        @overload(function, jit_options={"fastmath": True})
        def _apply(left, right):
            if not (isinstance(left, types.NamedUniTuple) and left.instance_class is _vector(left.count)):
                return None
            other = "right[{n}]" if isinstance(right, types.NamedUniTuple) else "np.float32(right)"
            return _unrolled("left, right", f"Vector(|{form % other}|)", left.count)

    for function, form in forms.items():
        define(function, form)


def _time_here(feature, modules):
    if modules:
        _define_scalar_twins()
    for module in (import_module(f"doseconfidence.{name}") for name in modules):
        for twin in (load, store, element, total, smaller, larger):
            if hasattr(module, twin.__name__):
                setattr(module, twin.__name__, twin)
    calls, times_s = workload.as_calls(), []
    for _ in range(3):
        calls["organ edit"]()  # prepares the patient anew
        times_s.append(seconds(calls[feature]))
    print(min(times_s))


def gains():
    def timed(feature, modules, cache_folder):
        environment = os.environ | {"PYTHONPATH": str(ROOT / "Testing"), "NUMBA_CACHE_DIR": cache_folder}
        return float(subprocess.check_output([sys.executable, "-m", __name__, feature, *modules], env=environment))

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        workload.write_cases(["small"])
        os.chdir("small")
        for user, (feature, modules) in USERS.items():
            with_s, without_s = timed(feature, [], ""), timed(feature, modules, f"{folder}/{modules[0]}")
            print(f"| {user} | {feature} | {with_s:.2f} | {without_s:.2f} | {1 - with_s / without_s:.0%} |", flush=True)


if __name__ == "__main__":
    _time_here(sys.argv[1], sys.argv[2:])
