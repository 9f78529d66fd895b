"""The cases of the contract tests, and a run of any case between guard bands.

Everything here comes from the registry, so it names no operator but the example's.
"""

import math
import runpy
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import harness
import numpy as np
import pytest
from harness import Guarded, as_tuple, find

import portable_kernels as pk
from portable_kernels.accuracy import TOLERANCE, random_arguments
from portable_kernels.bench.selection import baselines_of
from portable_kernels.core import registry

EXAMPLE = harness.ROOT / "examples" / "rope" / "rope.py"
SIZE = 2**17  # bytes of the first argument: enough for several work-groups
FULL_SIZE = 2**28  # what `bench` gives a GPU


@contextmanager
def own_registry():
    """A copy of the registry that has the example too. What is added to it is gone afterwards."""
    with mock.patch.object(registry, "_registered", dict(registry._registered)):
        runpy.run_path(str(EXAMPLE))
        yield


def cases_by_operator():
    """The cases of every operator and of every backward pass."""
    found = {}
    for is_backward in (False, True):
        for case in registry.cases_of(None, typical=False, backward=is_backward):
            found.setdefault(case.op, []).append(case)
    return found


with own_registry():
    CASES = cases_by_operator()


def elements(case, size=SIZE):
    return sum(math.prod(spec.shape) for spec in case.specs("float32", size))


def typical(cases):
    return [case for case in cases if case.typical] or cases


def sample(cases, count):
    """The typical cases, and up to `count` others from all over the list."""
    others = [case for case in cases if case not in typical(cases)]
    return typical(cases) + others[:: max(math.ceil(len(others) / count), 1)]


MAIN_CASES = [min(typical(cases), key=elements) for cases in CASES.values()]
"""The smallest typical case of each operator. Most tests take it, and so share its programs."""


SIBLINGS = {"complex_conv1d", "complex_conv3d", *(f"complex_conv_transpose{n}d" for n in "123")}
"""Their tests here are slow ones, since `complex_conv2d` has the same code."""


def param(case, *more, slow=False):
    name = "-".join([case.op, case.name, *map(str, more)])
    slow = slow or case.forward_op in SIBLINGS
    return pytest.param(case, *more, id=name, marks=pytest.mark.slow if slow else ())


each_operator = pytest.mark.parametrize("case", list(map(param, MAIN_CASES)))


def dtypes(case, profile):
    return [dtype for dtype in case.dtypes if profile.fp64 or dtype != "float64"]


def nth(values, number):
    """Takes the values in turn as `number` grows."""
    return values[number % len(values)]


def arguments(case, dtype=None, size=SIZE):
    """By default in the case's first dtype."""
    return case.arguments(dtype or case.dtypes[0], size, random_arguments)


def moved(case, arrays, move):
    """The arrays of floats as another kind, but for any that only set an operator up."""
    count = baselines_of(case).passed or len(arrays)
    return [move(a) if k < count and a.dtype.kind not in "iub" else a for k, a in enumerate(arrays)]


def shrunk(case, longest):
    """The case with each fixed axis cut to `longest`, where its operator takes that."""
    for axis, length in enumerate(case.pattern):
        if length is not None and length > longest:
            pattern = (*case.pattern[:axis], longest, *case.pattern[axis + 1 :])
            smaller = replace(case, pattern=pattern)
            try:
                find(case.op).request(*smaller.specs(case.dtypes[0], 1), **case.keywords)
            except pk.InputError:
                continue
            case = smaller
    return case


def full_plan(case, dtype, name, backend=None):
    """The plan for a stored profile, at the size of the benchmark."""
    specs = case.specs(dtype, FULL_SIZE)
    return pk.plan(case.op, *specs, **case.keywords, device=name, backend=backend)


def backends(case):
    """Those whose plans differ."""
    return ["opencl", "sycl"] if find(case.op).has_sycl_kernels else ["opencl"]


def run(case, arrays, **common):
    """The results that the call has, as a tuple."""
    return as_tuple(find(case.op).function(*arrays, **case.keywords, **common))


def assert_agrees(case, results, arrays, dtype=None):
    """With the reference, by the measure and the limit of `portable-kernels check`."""
    found = tuple(map(pk.to_numpy, results))
    wanted = as_tuple(find(case.op).reference(*arrays, **case.keywords))
    worst = case.error(found, wanted)
    limit = TOLERANCE[dtype or case.dtypes[0]]
    assert worst <= limit, f"the error is {worst:.3g}, and the limit {limit:.3g}"


def verify(
    case, device, dtype=None, *, config=None, arrange=np.asarray, others=np.asarray, shift=0
):
    """Runs the case with every array between guard bands, and with outputs that start as NaN.

    `arrange` gives the inputs and the first output their strides, and `others` the other outputs.
    `shift` moves all arrays off their alignment.
    """
    operator, arrays = find(case.op), arguments(case, dtype)
    floats = {k: arrange(array) for k, array in enumerate(arrays) if array.dtype.kind not in "iub"}
    inputs = {k: Guarded(array, device, shift) for k, array in floats.items()}
    outputs = {}
    for key, output in operator.request(*arrays, **case.keywords).outputs.items():
        laid = others if outputs else arrange
        outputs[key] = harness.guarded_output(output.layout, device, shift, laid)
    targets = {key: guarded.array for key, guarded in outputs.items()}
    if len(targets) == 1:
        (out,) = targets.values()
    else:
        out = tuple(map(targets.get, operator.declaration.outputs))
    placed = [inputs[k].array if k in inputs else array for k, array in enumerate(arrays)]
    run(case, placed, out=out, config=config)
    assert_agrees(case, targets.values(), arrays, dtype)
    harness.assert_contained(inputs.values(), outputs.values(), floats.values())
