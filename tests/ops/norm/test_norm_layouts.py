"""Random shapes, strides, axes and alignments against the references."""

import harness
import numpy as np
import pytest
import strategies
from hypothesis import given, reject
from hypothesis import strategies as st

import portable_kernels as pk


@harness.examples(60)
@given(strategies.norm_calls())
def test_on_the_device(best, call):
    harness.verify(call.op, call.arrays, best, shift=call.shift, **call.keywords)


@harness.examples(12)
@given(strategies.norm_calls())
def test_shared_among_work_items(intel, call):
    config = {"lanes": 8, "reduction": "local", "batch": 1, "cache": False}
    harness.verify(call.op, call.arrays, intel, config=config, shift=call.shift, **call.keywords)


@pytest.mark.slow
@harness.examples(6)
@given(
    strategies.norm_calls().filter(lambda call: call.op == "mvn"),
    st.sampled_from([1, 4]),
    st.booleans(),
)
def test_in_pieces(best, call, lanes, columns):
    for entry in (
        *[{"columns": True}] * columns,
        {"runs": True},
        *({"fold": n} for n in (4, 3, 2)),
    ):
        keywords = {"config": {**entry, "lanes": lanes}, "shift": call.shift, **call.keywords}
        try:
            harness.verify("mvn", call.arrays, best, **keywords)
            return
        except pk.InputError as error:  # only the layout on the device tells
            if "no weight or bias" not in str(error):
                raise
    reject()


@harness.examples(12)
@given(strategies.norm_calls())
def test_from_the_host(device, call):
    operator = harness.find(call.op)
    result = operator.function(*call.arrays, **call.keywords, device=device)
    harness.assert_close(result, operator.reference(*call.arrays, **call.keywords))
    assert all(y.dtype == call.arrays[0].dtype for y in harness.as_tuple(result))


def test_channels_last_stays_channels_last(best):
    x = harness.random((2, 9, 7, 16)).transpose(0, 3, 1, 2)
    y = pk.mvn(x, (2, 3), device=best)
    assert y.strides == x.strides
    harness.assert_close(y, harness.find("mvn").reference(x, (2, 3)))


def test_alternating_axes(best):
    harness.verify("mvn", [harness.random((2, 3) * 4)], best, axes=(0, 2, 4, 6))


def test_broadcast_input(best):
    x = np.broadcast_to(harness.random((1, 40)), (5, 40))
    for axes in (0, 1):
        reference = harness.find("mvn").reference(x, axes)
        harness.assert_close(pk.mvn(x, axes, device=best), reference)
