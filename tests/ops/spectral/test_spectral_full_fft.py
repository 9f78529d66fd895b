"""The full FFT, Bluestein's method, and the programs that lengths share."""

import harness
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from spectral_harness import assert_close, channels_last, layer, reversed_with_gaps, verify

import portable_kernels as pk
from portable_kernels.ops.spectral import reference

FULL = {"fft": "full", "specialised": False}
SMOOTH = st.sampled_from([1, 2, 6, 15, 16, 56, 143, 256, 315, 1000, 1024, 1536])
ROUGH = st.sampled_from([17, 34, 61, 202, 509, 1031])


@pytest.fixture(params=["serial", "tiled"])
def config(request, best):
    if request.param == "serial" and best.kind != "cpu":
        pytest.skip("the serial kernels are for CPUs")
    return FULL | {"kernel": request.param}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lengths", "dtype"),
    [
        pytest.param(ROUGH, "float32", id="rough"),
        pytest.param(SMOOTH, "float32", id="smooth"),
        pytest.param(st.sampled_from([15, 61, 256, 1000]), "complex64", id="complex"),
    ],
)
def test_any_share_of_the_modes(best, config, lengths, dtype):
    @harness.examples(15)
    @given(
        lengths,
        st.none() | lengths,
        st.floats(0, 1.2),
        st.integers(1, 9),
        st.sampled_from([1, 500]),
    )
    def check(length, resized, share, batch, groups):
        arrays, _ = layer((batch, 3, length), 5, (1 + int(share * length),), dtype)
        verify(arrays, best, config=config | {"groups": groups}, output_shape=resized)

    check()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "modes", "dtype", "arrange"),
    [
        ((3, 5, 12, 19), (12, 10), "float32", channels_last),
        ((2, 3, 23, 30), (9, 30), "complex128", reversed_with_gaps),
        ((2, 3, 250), (126,), "bfloat16", np.asarray),
    ],
)
def test_layouts_and_dtypes(best, config, shape, modes, dtype, arrange):
    harness.needs_dtype(best, dtype.replace("complex128", "float64"))
    verify(layer(shape, 4, modes, dtype)[0], best, config=config, arrange=arrange, shift=1)


@pytest.mark.slow
@pytest.mark.parametrize("length", [30_000, 8191])
def test_lines_beyond_local_memory(best, config, length):
    arrays, _ = layer((3, 2, length), 2, (length // 2 + 1,))
    verify(arrays, best, config=config | {"groups": 4}, backward=False)


@pytest.mark.slow
def test_each_device_takes_it_for_many_modes(device):
    (x, weight, bias), _ = layer((5, 7, 2053), 4, (900,))
    assert "Bluestein" in pk.plan("spectral_conv", x, weight, device=device).reason
    x[1, 2, 3] = np.nan
    y = pk.spectral_conv(x, weight, bias, device=device)
    assert np.isnan(y[1]).all()
    assert_close(np.delete(y, 1, 0), reference.spectral_conv(np.delete(x, 1, 0), weight, bias))


@pytest.mark.parametrize("name", ["cpu", "arc-b580"])
@pytest.mark.parametrize("length", [441_001, 2**21, 2**24 - 3])
def test_many_modes_of_a_very_long_line_are_not_summed_directly(name, length):
    specs = pk.Spec((1, 2, length), "float32"), pk.Spec((2, 2, length // 2), "complex64")
    assert "Full FFTs" in pk.plan("spectral_conv", *specs, device=name).reason


@pytest.mark.parametrize("name", ["cpu", "h100", "arc-b580"])
@pytest.mark.parametrize("modes", [16, 64, 400])
@pytest.mark.parametrize("step", [1, 37, 100])
def test_lengths_share_their_programs(name, modes, step):
    weight, programs = pk.Spec((32, 32, modes), "complex64"), set()
    for length in range(1100, 1100 + 60 * step, step):
        plan = pk.plan("spectral_conv", pk.Spec((16, 32, length), "float32"), weight, device=name)
        programs |= {launch.program for launch in plan.launches}
    assert len(programs) <= 20  # of 121 or more, if each length had its own


@pytest.mark.parametrize("length", [101, 140, 1120])
def test_the_shared_pruned_programs(best, config, length):
    shared = {"kernel": config["kernel"], "specialised": True, "fft": "pruned"}
    arrays, _ = layer((7, 5, length), 5, (12,), weights="separable")
    verify(arrays, best, config=shared, separable=True, backward=False)
