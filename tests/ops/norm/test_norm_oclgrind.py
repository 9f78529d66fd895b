"""Each design of the norms' kernels, forced at a small shape, in Oclgrind."""

import harness
import numpy as np
import pytest
from fused_harness import call, verify
from oclgrind_harness import assert_clean

import portable_kernels as pk
from portable_kernels.planning import program

pytestmark = pytest.mark.slow


def forward(op, shape, dtype, scale=1, axes=None, **config):
    """Into a new array, and in place."""
    operator, arrays = harness.find(op), harness.arguments(op, shape, dtype)
    keywords = {} if axes is None else {"axes": axes}
    arrays[0][0] *= arrays[0].dtype.type(scale)
    reference = operator.reference(*arrays, **keywords)
    harness.assert_close(operator.function(*arrays, **keywords, config=config), reference)
    x, *rest = map(pk.to_device, arrays)
    harness.assert_close(operator.function(x, *rest, **keywords, config=config, out=x), reference)


def backward(op, shape, dtype, **config):
    operator = harness.find(op).backward
    arrays = harness.arguments(operator.name, shape, dtype)
    result = operator.function(*arrays, config=config)
    harness.assert_close(result, operator.reference(*arrays), gradient=True)


def cached():
    forward("rms_norm", (5, 37), "float32")
    forward("layer_norm", (3, 203), "bfloat16")
    forward("add_rms_norm", (3, 64), "float16")
    forward("layer_norm", (3, 1), "float64")


def reread():
    forward("layer_norm", (3, 131), "float32", lanes=6, cache=False)
    forward("add_rms_norm", (3, 45), "float32", reduction="serial", cache=False)


def split():
    forward("layer_norm", (3, 301), "float32", lanes=8, splits=3, batch=1)
    forward("mvn", (2, 50, 7), "float32", axes=1, lanes=4, splits=2, vector=4)


def other_axes():
    forward("mvn", (2, 19, 12), "float16", axes=1)
    forward("mvn", (4, 3, 12), "float32", axes=(0, 2))
    forward("mvn", (3, 2, 37), "float32", axes=(0, 2), runs=True, vector=4)
    forward("mvn", (2, 24, 3), "float32", axes=1, fold=4)
    forward("mvn", (2, 8, 3), "float32", axes=1, fold=2, vector=4)
    forward("mvn", (9, 3, 5), "float32", axes=(0, 2), columns=True, vector=4)


def realigned():
    sizes = {"realign": True, "lanes": 2, "batch": 1}
    forward("layer_norm", (9, 13), "float16", **sizes, vector=8, cache=False)
    forward("layer_norm", (9, 43), "float16", **sizes, vector=8, cache=False)
    forward("layer_norm", (5, 51), "bfloat16", **sizes, vector=4, cache=True)


def rescaled():
    forward("layer_norm", (3, 70), "float32", scale=2.0**100)
    forward("rms_norm", (3, 70), "float32", scale=2.0**100, lanes=4, splits=2)


def backward_in_registers():
    backward("layer_norm", (37, 21), "float32", lanes=4, rows_per_group=4, groups=2)
    backward("rms_norm", (99, 70), "bfloat16", lanes=3, vector=4, groups=1, pipeline=True)
    backward("add_rms_norm", (70, 8), "float16", lanes=2, rows_per_group=1, groups=35)
    backward("layer_norm", (27, 37), "float16", lanes=3, vector=4, groups=1, local_weight=True)


def backward_in_memory():
    backward("layer_norm", (41, 45), "float32", lanes=4, cache=False, splits=1, groups=1)
    backward("layer_norm", (9, 64), "float16", lanes=4, splits=2, groups=1, rows_per_group=2)
    backward("rms_norm", (40, 12), "float16", lanes=2, rows_per_group=2, groups=2, borrow=True)


def fused_forward():
    rows = {"lanes": 4, "rows_per_group": 2}
    verify(
        call("fused_norm", (3, 2, 21), weight=(21,), scale=(3, 1, 21), shift=(21,), gate=True), None
    )
    verify(call("rms_norm_quant", (3, 37), weight=(37,), residual=True), None, rows)
    verify(call("rms_norm_quant", (3, 48), group=8), None, rows | {"vector": 4, "cache": True})
    verify(call("rms_norm_quant", (3, 48), group=8), None, rows | {"cache": False})
    x, residual = map(pk.to_device, arrays := harness.arguments("add_rms_norm", (3, 40))[:2])
    found = pk.add_layer_norm(x, residual, out=(x, residual))
    harness.assert_close(found, harness.find("add_layer_norm").reference(*arrays))


def fused_backward():
    rows = {"lanes": 4, "rows_per_group": 2, "groups": 6}
    verify(
        call("fused_norm", (3, 9, 12), weight=(12,), scale=(3, 1, 12), gate=True).backward(),
        None,
        rows,
    )
    for order in (None, (0, 2, 1)):
        groups = call(
            "group_norm",
            (2, 6, 10),
            order=order,
            weight=(6,),
            bias=(6,),
            groups=2,
            activation="silu",
        )
        verify(groups.backward(), None)


FORWARD = [cached, reread, split, other_axes, realigned, rescaled]


@pytest.mark.parametrize(
    "calls", [*FORWARD, backward_in_registers, backward_in_memory, fused_forward, fused_backward]
)
def test_the_log_is_empty(calls):
    assert_clean(calls)


def without_barriers():
    read = program._read
    program._read = lambda file: read(file).replace("barrier(", "(void)(")
    pk.rms_norm(np.ones((1, 64), np.float16))


def test_a_missing_barrier_is_reported():
    with pytest.raises(AssertionError, match="data race"):
        assert_clean(without_barriers, uninitialised=False)
