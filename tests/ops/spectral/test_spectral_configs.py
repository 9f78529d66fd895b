"""Both passes of the spectral convolution between guard bands, in every kernel and fusion."""

import harness
import numpy as np
import pytest
import spectral_harness as spectral
from hypothesis import given
from hypothesis import strategies as st
from spectral_harness import channels_last, layer, reversed_with_gaps, verify

import portable_kernels as pk
from portable_kernels.ops.spectral import reference
from portable_kernels.ops.spectral.api import spectral_conv_backward as gradients
from portable_kernels.planning.prelude import has_tensor_cores

SPECIAL = {"specialised": True}
TILED = {"kernel": "tiled", **SPECIAL}
LAYOUTS = [np.asarray, channels_last, reversed_with_gaps]


@pytest.fixture(params=["serial", "tiled"])
def special(request, best):
    """A config for each kernel that the best device has."""
    if request.param == "serial" and best.kind != "cpu":
        pytest.skip("the serial kernels are for CPUs")
    return {"kernel": request.param, **SPECIAL}


@st.composite
def small_layers(draw, dtypes):
    rank = draw(st.integers(1, 4))
    sizes = st.lists(st.integers(1, (40, 20, 9, 5)[rank - 1]), min_size=rank, max_size=rank)
    weights = draw(st.sampled_from(["per mode", "shared", "separable"]))
    batch, inputs, outputs = (draw(st.integers(1, most)) for most in (5, 19, 19))
    outputs = inputs if weights == "separable" else outputs
    shape, modes = (batch, inputs, *draw(sizes)), tuple(draw(sizes))
    arrays, keywords = layer(shape, outputs, modes, draw(st.sampled_from(dtypes)), weights)
    return arrays, keywords | {
        "output_shape": draw(st.none() | sizes),
        "arrange": draw(st.sampled_from(LAYOUTS)),
        "shift": draw(st.integers(0, 3)),
    }


@harness.examples(60)
@given(small_layers(["float32", "complex64"]))
def test_any_small_layer(best, drawn):
    verify(drawn[0], best, config={"specialised": False}, **drawn[1])


@harness.examples(40)
@given(small_layers(["float32", "complex64"]), st.integers(2, 6))
def test_the_batch_in_slices(best, drawn, slices):
    config = {"specialised": False, "slices": slices}
    verify(drawn[0], best, config=config, backward=False, **drawn[1])


def test_fused_slices(best):
    arrays, keywords = layer((5, 3, 9, 7), 4, (3, 4), "complex64", "shared")
    verify(arrays, best, config={"fusion": "full", "slices": 3}, backward=False, **keywords)


@harness.examples(25)
@given(small_layers(["float32"]))
def test_any_small_layer_in_work_groups(intel, drawn):
    verify(drawn[0], intel, config={"kernel": "tiled", "specialised": False}, **drawn[1])


def test_each_device(device):
    verify(layer((3, 5, 48), 6, (10,))[0], device, config=SPECIAL)


@pytest.mark.parametrize("fusion", ["none", "input", "output", "full"])
def test_each_fusion(best, fusion):
    verify(layer((3, 5, 48), 6, (10,))[0], best, config=TILED | {"fusion": fusion})


@pytest.mark.parametrize(
    ("fusion", "shape", "outputs", "modes", "dtype", "weights", "output_shape"),
    [
        ("full", (5, 20, 128), 40, (64,), "complex64", "shared", None),
        ("full", (3, 2, 6, 5, 32), 3, (3, 4, 5), "float32", "per mode", (4, 7, 48)),
        pytest.param(
            "full",
            (2, 3, 700),
            70,
            (100,),
            "bfloat16",
            "per mode",
            None,
            marks=pytest.mark.slow,
        ),
        ("full", (2, 2, 4, 3, 5, 8), 3, (3, 2, 4, 3), "float32", "per mode", None),
        ("input", (2, 9, 7, 15), 4, (4, 6), "complex128", "per mode", None),
        ("output", (2, 9, 7, 15), 4, (9, 6), "float32", "shared", (8, 9)),
    ],
)
def test_fused_layers(best, fusion, shape, outputs, modes, dtype, weights, output_shape):
    harness.needs_dtype(best, dtype.replace("complex128", "float64"))
    arrays, keywords = layer(shape, outputs, modes, dtype, weights)
    config = {"fusion": fusion, "groups": 1, "specialised": len(modes) == 1}
    verify(arrays, best, config=config, output_shape=output_shape, **keywords)


@pytest.mark.parametrize(
    ("length", "modes", "dtype", "radix", "special"),
    harness.in_turn(
        [
            (85, 12, "float32", 17),
            (141, 20, "float16", 3),
            (421, 12, "float32", 1),
            (128, 65, "float64", 32),
            (210, 33, "complex64", 30),
            (8192, 16, "bfloat16", 16),
            (1296, 600, "complex64", 12),
        ],
        ["serial", "tiled"],
    ),
    indirect=["special"],
)
def test_each_kind_of_length(best, special, length, modes, dtype, radix):
    """The backward pass runs the same transforms."""
    harness.needs_dtype(best, dtype)
    arrays, _ = layer((7, 5, length), 5, (modes,), dtype, "separable")
    verify(
        arrays,
        best,
        config=special | {"radix": radix, "fft": "pruned"},
        separable=True,
        backward=False,
    )


@pytest.mark.parametrize(
    ("arrange", "dtype", "shift"),
    [(channels_last, "float32", 0), (channels_last, "complex64", 1), (np.asarray, "float32", 1)],
)
def test_layouts_of_large_layers(best, special, arrange, dtype, shift):
    arrays, _ = layer((2, 36, 64), 36, (9,), dtype, "separable")
    verify(
        arrays, best, config=special, arrange=arrange, shift=shift, separable=True, backward=False
    )


@pytest.mark.slow
def test_three_axes_with_modes_that_are_dropped(best, special):
    arrays, _ = layer((3, 5, 10, 6, 18), 21, (4, 9, 5))
    verify(arrays, best, config=special, output_shape=(10, 6, 18))


@pytest.mark.parametrize(
    ("weights", "special"),
    harness.in_turn(["per mode", "shared"], ["tiled", "serial"]),
    indirect=["special"],
)
def test_cgemms_of_many_items_and_channels(best, special, weights):
    """The sums over the batch are split, and those over channels take several rounds."""
    arrays, keywords = layer((150, 70, 6), 38, (4,), "float32", weights)
    verify(arrays, best, config=special | {"radix": 1, "groups": 16}, **keywords)


@pytest.mark.parametrize("config", [{"kernel": "tiled"}, {"fusion": "full"}, {"group_size": 64}])
def test_pocl_is_refused_the_kernels_that_it_miscompiles(config):
    with pytest.raises(pk.InputError, match="PoCL miscompiles"):
        pk.spectral_conv(
            *layer((2, 3, 8), 3, (4,))[0], device=harness.find_device("pocl"), config=config
        )


def test_a_sum_over_many_channels_stays_accurate(best):
    arrays, keywords = layer((2, 20_000, 4), 3, (3,), weights="shared")
    verify(arrays, best, config={"kernel": "tiled", "specialised": False}, **keywords)


@pytest.mark.parametrize(("length", "modes"), [(10007, 3000), (1000003, 4)])
def test_a_large_prime_stays_accurate(best, length, modes):
    (x, weight, _), _ = layer((1, 2, length), 2, (modes,))
    x += 3
    spectral.assert_close(pk.spectral_conv(x, weight), reference.spectral_conv(x, weight))


def test_high_frequencies_have_accurate_twiddles(best):
    length, frequency = 20011, 9973
    angles = 2 * np.pi * (frequency * np.arange(length) % length) / length
    x, weight = np.cos(angles).reshape(1, 1, -1), np.ones((1, 1), np.complex64)
    spectral.assert_close(pk.spectral_conv(x.astype(np.float32), weight, modes=10000), x)


@pytest.mark.parametrize(
    ("shape", "outputs", "modes", "output_shape"),
    [
        ((0, 3, 8), 2, (3,), None),
        ((2, 0, 8), 2, (3,), None),
        ((2, 3, 8), 0, (3,), None),
        ((2, 3, 8, 4), 2, (0, 2), None),
        ((2, 3, 0, 4), 2, (3, 2), (5, 4)),
        ((2, 3, 8), 2, (3,), (0,)),
    ],
)
@pytest.mark.parametrize("weights", ["per mode", "shared"])
def test_empty_dimensions(best, shape, outputs, modes, output_shape, weights):
    (x, weight, bias), keywords = layer(shape, outputs, modes, weights=weights)
    y = pk.spectral_conv(x, weight, bias, output_shape=output_shape, **keywords)
    wanted = reference.spectral_conv(x, weight, bias, output_shape=output_shape, **keywords)
    np.testing.assert_array_equal(y, wanted.astype(np.float32), strict=True)
    dy = np.ones_like(y)
    exact = reference.spectral_conv_backward(x, dy, weight, bias, **keywords)
    spectral.assert_close(gradients(x, dy, weight, bias, **keywords), exact)


@pytest.mark.parametrize(
    ("shape", "outputs", "modes", "weights", "config"),
    [
        ((100, 70, 32), 51, (9,), "per mode", {"groups": 1}),
        ((70, 700, 16), 64, (4,), "per mode", {"groups": 1}),
        ((333, 50, 16), 42, (5,), "per mode", {"groups": 8}),  # the weight stays in local memory
        ((90, 64, 16), 64, (8,), "shared", {"fusion": "none"}),
        ((600, 33, 16), 30, (8,), "shared", {"groups": 8, "fusion": "none"}),
        ((9, 43, 128), 72, (64,), "shared", {"fusion": "full"}),
        ((9, 40, 64), 33, (16,), "shared", {"fusion": "output"}),
    ],
)
def test_tensor_cores_keep_the_accuracy(best, shape, outputs, modes, weights, config):
    if not has_tensor_cores(best.profile):
        pytest.skip("only NVIDIA's GPUs have them")
    arrays, keywords = layer(shape, outputs, modes, "complex64", weights)
    config = config | {"matrix_units": True}
    launches = pk.plan("spectral_conv", *arrays, **keywords, config=config).launches
    assert any(dict(launch.program.constants)["TENSOR_CORES"] for launch in launches)
    verify(arrays, best, config=config, **keywords)


def test_the_same_call_gives_the_same_bits(best):
    (x, weight, bias), _ = layer((150, 3, 10, 12), 4, (4, 3))
    dy = spectral.random((150, 4, 10, 12))
    first, second = (
        [pk.spectral_conv(x, weight, bias), *gradients(x, dy, weight, bias)] for _ in range(2)
    )
    assert all(a.tobytes() == b.tobytes() for a, b in zip(first, second, strict=True))
