"""Every operator agrees with its reference and stays within its arrays, wherever it runs."""

import harness
import numpy as np
import pytest
from contract_harness import (
    CASES,
    MAIN_CASES,
    arguments,
    assert_agrees,
    each_operator,
    nth,
    own_registry,
    param,
    run,
    sample,
    typical,
    verify,
)
from harness import find

import portable_kernels as pk
from portable_kernels.core.registry import operators


def test_every_operator_has_cases():
    passes = [op for forward in operators().values() for op in (forward, forward.backward) if op]
    assert [op.name for op in passes if not op.cases] == []


def _sampled_cases():
    for cases in CASES.values():
        for number, case in enumerate(sample(cases, 8)):
            if case not in MAIN_CASES:
                yield param(case, nth(case.dtypes, number), slow=case not in typical(cases))


@pytest.mark.parametrize(("case", "dtype"), list(_sampled_cases()))
def test_cases(best, case, dtype):
    harness.needs_dtype(best, dtype)
    verify(case, best, dtype)


def _other_dtypes():
    for number, case in enumerate(MAIN_CASES):
        others = case.dtypes[1:]
        for dtype in others:
            yield param(case, dtype, slow=dtype != nth(others, number))


@pytest.mark.parametrize(("case", "dtype"), list(_other_dtypes()))
def test_dtypes(best, case, dtype):
    harness.needs_dtype(best, dtype)
    verify(case, best, dtype)


@pytest.mark.parametrize(
    "name", [*harness.gpus(), "intel", pytest.param("pocl", marks=pytest.mark.slow)]
)
@each_operator
def test_opencl_devices(case, name):
    verify(case, harness.find_device(name))


def _scattered(array):
    """The same values with the axes in reverse order, and the innermost backwards with gaps."""
    return np.repeat(array.T[..., ::-1], 2, axis=-1)[..., ::-2].T


@each_operator
def test_strided_and_misaligned_arrays(best, case):
    verify(case, best, arrange=_scattered, shift=1)


def _with_several_outputs():
    with own_registry():
        return [
            param(case)
            for case in MAIN_CASES
            if len(find(case.op).request(*case.specs("float32", 1), **case.keywords).outputs) > 1
        ]


@pytest.mark.parametrize("case", _with_several_outputs())
def test_gaps_in_further_outputs_are_kept_or_refused(best, case):
    try:
        verify(case, best, others=lambda array: np.repeat(array, 2, axis=-1)[..., ::2])
    except pk.InputError as refusal:
        assert "contiguous" in str(refusal)  # noqa: PT017


@pytest.mark.slow
@each_operator
def test_contiguous_arrays_that_are_misaligned(best, case):
    verify(case, best, shift=1)


@each_operator
def test_the_same_bits_twice(best, case):
    if not case.keywords.get("deterministic", True):
        pytest.skip("the case asks for sums in any order")
    arrays = arguments(case)
    first, second = ([y.tobytes() for y in run(case, arrays, device=best)] for _ in range(2))
    is_same = first == second  # pytest would take minutes to show where such long strings differ
    assert is_same, "the second call gave other bits"


def _assert_keeps_the_kind(case, put, **common):
    arrays = arguments(case)
    placed = [put(array) for array in arrays]
    results = run(case, placed, **common)
    assert {type(y) for y in results} == {type(placed[0])}
    assert_agrees(case, results, arrays)
    for array, original in zip(placed, arguments(case), strict=True):
        assert np.array_equal(pk.to_numpy(array), original), "an input was changed"
    return results


@each_operator
def test_numpy_arrays(best, case):
    _assert_keeps_the_kind(case, np.asarray, device=best)


@each_operator
def test_pyopencl_arrays(best, case):
    _assert_keeps_the_kind(case, lambda array: pk.to_device(array, best))


@pytest.mark.slow
@each_operator
def test_dpnp_arrays(case):
    dpnp = harness.need("dpnp", x86_only=True)
    _assert_keeps_the_kind(case, dpnp.asarray)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["sycl", "cuda"])
@each_operator
def test_numpy_arrays_on_the_other_backends(case, backend):
    if backend == "sycl":
        harness.need("dpctl", x86_only=True)
    elif not harness.need("torch").cuda.is_available():
        pytest.skip("torch finds no CUDA device")
    _assert_keeps_the_kind(case, np.asarray, backend=backend)
