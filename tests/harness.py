"""What the tests of every operator share: devices, tools, and a run between guard bands."""

import importlib
import itertools
import os
import platform
import shutil
import subprocess
import sys
import textwrap
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyopencl.array
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import portable_kernels as pk
from portable_kernels import dispatch
from portable_kernels.accuracy import TOLERANCE, error
from portable_kernels.backends.arrays import host_memory
from portable_kernels.backends.arrays.operands import describe
from portable_kernels.core.registry import find
from portable_kernels.device.profile import stored_profiles
from portable_kernels.planning.layout import DTYPES

ROOT = Path(__file__).parent.parent
IS_X86 = platform.machine() in ("x86_64", "AMD64")
NORMS = ["rms_norm", "add_rms_norm", "layer_norm", "mvn"]
GUARD = 64  # elements of NaN on each side of an array


def in_turn(rows, columns):
    """Parameters that pair rows with columns in turn, until each of both has been taken."""
    rows, columns = list(rows), list(columns)
    return [
        (*as_tuple(rows[k % len(rows)]), *as_tuple(columns[k % len(columns)]))
        for k in range(max(len(rows), len(columns)))
    ]


def examples(count):
    """Settings for a slow property test. `make test` takes a third of `count`."""
    takes_all = os.environ.get("PORTABLE_KERNELS_ALL_EXAMPLES")
    return settings(max_examples=count if takes_all else count // 3)


def assert_often_planned(attempt, count, **strategies):
    """Runs a property test that returns whether its config was planned or refused.

    At least a third must be planned, and some refused, or the test would show little.
    """
    outcomes = []

    @examples(count)
    @given(st.fixed_dictionaries(strategies))
    def record(drawn):
        outcomes.append(attempt(**drawn))

    record()
    share = sum(outcomes) / len(outcomes)
    assert 1 / 3 <= share < 1, f"{share:.0%} of the configs were planned"


def missing(what, *, x86_only=False):
    """Skips the test, or fails it where CI has promised the tool."""
    if x86_only and not IS_X86:
        pytest.skip(f"{what} exists only for x86-64", allow_module_level=True)
    if os.environ.get("PORTABLE_KERNELS_REQUIRE_TOOLS"):
        pytest.fail(f"{what} is not installed")
    pytest.skip(f"{what} is not installed", allow_module_level=True)


def find_tool(*names, x86_only=False):
    return next(filter(None, map(shutil.which, names)), None) or missing(
        names[0], x86_only=x86_only
    )


def gpus():
    """The name by which `find_device` knows the GPU, if there is one."""
    return ["gpu"] if any(device.kind != "cpu" for device in pk.devices()) else []


def find_device(name):
    for device in pk.devices():
        if name == "gpu" and device.kind != "cpu":
            return device
        if name == "intel" and device.kind == "cpu" and device.platform == "Intel(R) OpenCL":
            return device
        if name == "pocl" and device.platform == "Portable Computing Language":
            return device
    if name == "intel":
        return missing("Intel's CPU runtime (intel-opencl-rt)", x86_only=True)
    return missing("PoCL (pocl-opencl-icd)")


def assert_within_limits(plan, profile):
    assert plan.launches
    for launch in plan.launches:
        (items,), (group,) = launch.global_size, launch.local_size
        assert 0 < group <= min(items, profile.max_group_size), "a work-group is out of range"
        assert items % group == 0
        assert launch.local_memory <= profile.local_memory, "local memory is exceeded"
        assert all(abs(s.value) <= 2**31 for s in launch.scalars if s.type == "int")


def unknown_gpu(profile):
    """The profile as that of a GPU with small work-groups and nothing but OpenCL 1.2."""
    plain = {"subgroups": "none", "subgroup_sizes": (), "block_io": (), "host_pointers": False}
    return replace(profile, vendor="unknown", kind="discrete", max_group_size=64, **plain)


def profiles():
    """The stored ones, and the CPU's."""
    return [*stored_profiles().values(), next(d.profile for d in pk.devices() if d.kind == "cpu")]


def need(module, *, x86_only=False):
    """Imports an optional package; the test skips or fails without it, as `missing` has it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        return missing(module, x86_only=x86_only)


def needs_dtype(device, dtype):
    if dtype == "float64" and not device.profile.fp64:
        pytest.skip(f"{device} has no float64")


def python(code, *, env=None, prefix=(), timeout=240):
    """Runs code in a new interpreter that has `np` and `pk`, and returns what it printed."""
    script = "import numpy as np\nimport portable_kernels as pk\n" + textwrap.dedent(code)
    done = run([*prefix, sys.executable, "-c", script], env=env, timeout=timeout)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run(command, *, env=None, timeout=240):
    paths = [str(ROOT), str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])]
    merged = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), **(env or {})}
    merged = {name: str(value) for name, value in merged.items() if value is not None}
    return subprocess.run(command, env=merged, capture_output=True, text=True, timeout=timeout)


def random(shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).normal(0.5, 1, shape).astype(DTYPES[dtype])


def arguments(op, shape, dtype="float32", **keywords):
    """Random arrays for every array argument of the operator."""
    shapes = find(op).cases[0].shapes(shape, keywords)
    return [random(s, dtype, seed) for seed, s in enumerate(shapes)]


def as_tuple(result):
    """The outputs that a call has."""
    return tuple(y for y in result if y is not None) if isinstance(result, tuple) else (result,)


def blank(shape, dtype):
    """NaN, or for int8 the one number that no quantised result has."""
    return np.full(shape, -128 if dtype == np.int8 else np.nan, dtype)


def guarded_output(layout, device, shift=0, arrange=np.asarray):
    array = host_memory.empty(layout)
    array[...] = blank((), array.dtype)
    return Guarded(arrange(array), device, shift)


class Guarded:
    """A copy of an array, with its strides, in memory that is NaN everywhere else.

    A read outside the array spoils the result, and a write outside it shows in `is_intact`.
    Each one's NaN has a payload of its own, so that even a copy of another's shows.
    """

    _payloads = itertools.cycle(range(1, 63))

    def __init__(self, array, device=None, shift=0):
        reaches = [(n - 1) * step for n, step in zip(array.shape, array.strides, strict=True)]
        self._geometry = array.shape, array.dtype
        self._strides = array.strides
        self._offset = (GUARD + shift) * array.itemsize - sum(r for r in reaches if r < 0)
        length = sum(map(abs, reaches)) // array.itemsize + 1 + 2 * GUARD + shift
        self._memory = blank(length, array.dtype)
        words = self._memory.view(f"u{array.itemsize // (2 if array.dtype.kind == 'c' else 1)}")
        words |= next(self._payloads)
        self._blank = self._memory.copy()
        self.array = self._view(self._memory)
        self.array[...] = array
        if device is not None:
            self._memory = pk.to_device(self._memory, device)
            self.array = pyopencl.array.Array(
                self._memory.queue,
                *self._geometry,
                data=self._memory.base_data,
                offset=self._offset,
                strides=self._strides,
            )

    def _view(self, memory):
        return np.ndarray(*self._geometry, memory, self._offset, self._strides)

    def is_intact(self):
        memory = pk.to_numpy(self._memory).copy()
        self._view(memory)[...] = self._view(self._blank)
        return memory.tobytes() == self._blank.tobytes()


def assert_close(result, reference, *, gradient=False):
    for got, wanted in zip(as_tuple(result), as_tuple(reference), strict=True):
        got = pk.to_numpy(got)
        found = error(got, np.asarray(wanted, np.float64), gradient=gradient)
        limit = TOLERANCE[got.dtype.name]
        assert found <= limit, f"the error is {found:.3g}, and the limit {limit:.3g}"


def verify(op, arrays, device, *, config=None, shift=0, reference=None, **keywords):
    """Runs the operator between guard bands on the device, and compares it with its reference.

    `shift` moves the inputs off their alignment by that many elements.
    """
    operator = find(op)
    if reference is None:
        reference = operator.reference(*arrays, **keywords)
    inputs = [Guarded(array, device, shift) for array in arrays]
    shape = as_tuple(reference)[0].shape
    empty = np.full_like(arrays[0], np.nan, shape=shape, order="C" if op == "roi_align" else "K")
    outputs = [Guarded(empty, device) for _ in as_tuple(reference)]
    out = tuple(output.array for output in outputs)
    result = operator.function(
        *(guarded.array for guarded in inputs),
        **keywords,
        config=config,
        out=out if len(out) > 1 else out[0],
    )
    assert_close(result, reference)
    assert_contained(inputs, outputs, arrays)


def verify_backward(op, arrays, device, *, config=None, shift=0, **keywords):
    """As `verify` for a backward pass, which has no `out`: its call gets guarded outputs."""
    operator = find(op)
    inputs = [Guarded(array, device, shift) for array in arrays]
    call = operator.request(*(guarded.array for guarded in inputs), **keywords)
    outputs = {key: guarded_output(output.layout, device) for key, output in call.outputs.items()}
    operands = {key: describe(key, guarded.array) for key, guarded in outputs.items()}
    result = dispatch.run(call._replace(outputs=operands), None, None, config)
    assert_close(tuple(result), operator.reference(*arrays, **keywords), gradient=True)
    assert_contained(inputs, outputs.values(), arrays)


def assert_contained(inputs, outputs, arrays):
    for guarded in (*inputs, *outputs):
        assert guarded.is_intact(), "something was written out of bounds"
    for guarded, original in zip(inputs, arrays, strict=True):
        assert pk.to_numpy(guarded.array).tobytes() == original.tobytes(), "an input was changed"
