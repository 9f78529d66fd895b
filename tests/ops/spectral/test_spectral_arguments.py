"""What the spectral convolution takes as arguments, and what it refuses."""

import harness
import numpy as np
import pytest
from spectral_harness import assert_close, layer, random

import portable_kernels as pk
from portable_kernels.ops.spectral import reference
from portable_kernels.ops.spectral.api import spectral_conv_backward as gradients

(X, WEIGHT, BIAS), _ = layer((2, 3, 10, 12), 3, (4, 5))
WANTED = reference.spectral_conv(X, WEIGHT, BIAS)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"x": X[0, 0]}, "one to four axes"),
        ({"x": X[..., None, None, None]}, "one to four axes"),
        ({"x": X.astype(int)}, "x has dtype int64.*complex64"),
        ({"x": X[:, :2]}, "2 channels.*weight takes 3"),
        ({"x": X.tolist()}, "x is a builtins.list"),
        ({"weight": WEIGHT.real}, "weight has dtype float32; it must be complex"),
        ({"weight": WEIGHT[..., 0]}, "each axis of the grid, which has 2"),
        ({"weight": WEIGHT[..., 0, 0]}, "pass modes="),
        ({"modes": (4, 4)}, r"not what weight has, \(4, 5\)"),
        ({"weight": WEIGHT[..., 0, 0], "modes": (4, 4, 4)}, "modes=.*which has 2"),
        ({"weight": WEIGHT[..., 0, 0], "modes": -1}, "modes=-1"),
        ({"output_shape": (8, 2.5)}, "output_shape="),
        ({"output_shape": True}, "output_shape="),
        ({"output_shape": "ab"}, "output_shape="),
        ({"output_shape": 2**24 + 1}, "16,777,216"),
        ({"bias": BIAS[:2]}, r"must be \(3,\)"),
        ({"bias": BIAS + 1j}, "pass a real bias"),
        ({"out": np.empty(X.shape, np.complex64)}, "out .*complex64"),
        ({"out": np.empty((2, 3, 10, 11), np.float32)}, "out is float32 of shape"),
        ({"config": {"fusion": "all"}}, "fusion='all' must be one of"),
        ({"config": {"radix": 33}}, "radix=33 must be from 1 to 32"),
        ({"config": {"group_size": 48}}, "group_size=48"),
        ({"config": {"kernel": "serial", "fusion": "full"}}, "kernel='serial'"),
        ({"config": {"lanes": 4}}, "no entry 'lanes'"),
    ],
)
def test_bad_arguments_are_named(changes, words):
    with pytest.raises(pk.InputError, match=words):
        pk.spectral_conv(**{"x": X, "weight": WEIGHT, "bias": BIAS} | changes)


def test_limits_are_refused_without_a_device():
    one = pk.Spec((1, 1), "complex64")
    with pytest.raises(pk.InputError, match="16,777,216 points"):
        pk.plan("spectral_conv", pk.Spec((1, 1, 2**24 + 1), "f4"), one, modes=4, device="h100")
    with pytest.raises(pk.DeviceError, match=r"complex128.*convert it to complex64"):
        pk.plan("spectral_conv", pk.Spec((1, 1, 8), "c16"), one, modes=4, device="arc-a770")
    with pytest.raises(pk.InputError, match="limit for either"):
        pk.plan(
            "spectral_conv", pk.Spec((1, 1, 2**16, 2**16), "c8"), one, modes=2**16, device="h100"
        )
    x, config = pk.Spec((1, 1, 4096), "f4"), {"fusion": "full"}
    with pytest.raises(pk.InputError, match="each of the last axis's 600 modes"):
        pk.plan("spectral_conv", x, one, modes=600, device="h100", config=config)
    with pytest.raises(pk.InputError, match="matrix_units"):
        pk.plan("spectral_conv", x, one, modes=4, device="rdna3", config={"matrix_units": True})


def test_any_byte_order_strides_and_precision_of_the_parameters():
    x = X.astype(X.dtype.newbyteorder())
    x.flags.writeable = False
    weight = np.asfortranarray(WEIGHT.astype(np.complex128)[:, ::-1])[:, ::-1]
    y = pk.spectral_conv(x, weight, BIAS.astype(np.float64), modes=(4, 5))
    assert y.dtype == np.float32
    assert y.flags.c_contiguous
    assert_close(y, WANTED)


def test_broadcast_arguments():
    x, weight = np.broadcast_to(X[:1, :, :1], X.shape), np.broadcast_to(WEIGHT[:1], WEIGHT.shape)
    assert_close(pk.spectral_conv(x, weight), reference.spectral_conv(x, weight))


@pytest.mark.parametrize("place", [np.copy, pk.to_device])
def test_out_may_be_x(place):
    x = place(X)
    assert pk.spectral_conv(x, WEIGHT, BIAS, out=x) is x
    assert_close(x, WANTED)


def test_complex_arrays_stay_on_their_device():
    (x, weight, bias), keywords = layer((2, 3, 9), 4, (5,), "complex64", "shared")
    y = pk.spectral_conv(pk.to_device(x), pk.to_device(weight), bias.real.copy(), **keywords)
    assert (type(y).__module__, y.dtype) == ("pyopencl.array", np.complex64)
    assert_close(y, reference.spectral_conv(x, weight, bias.real, **keywords))


def test_other_operators_still_refuse_complex_arrays():
    with pytest.raises(pk.InputError, match="x has dtype complex64"):
        pk.rms_norm(X.astype(np.complex64))


@pytest.mark.parametrize(
    "fusion",
    ["none", "full", *(pytest.param(f, marks=pytest.mark.slow) for f in ("input", "output"))],
)
def test_dpnp_arrays_run_through_sycl(fusion):
    dpnp = harness.need("dpnp", x86_only=True)
    (x, weight, bias), _ = layer((3, 5, 48), 6, (10,), "complex64")
    dy, config = random((3, 6, 48), "complex64", 3), {"fusion": fusion}
    placed = [dpnp.asarray(array) for array in (x, dy, weight, bias)]
    y = pk.spectral_conv(placed[0], *placed[2:], config=config)
    assert isinstance(y, dpnp.ndarray)
    assert_close(y, reference.spectral_conv(x, weight, bias))
    wanted = reference.spectral_conv_backward(x, dy, weight, bias)
    assert_close(gradients(*placed, config=config), wanted)
