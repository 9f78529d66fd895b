"""Every kernel, design, form and layout of the complex convolution, between guard bands."""

import threading
from functools import partial

import harness
import numpy as np
import pytest
from conv_harness import any_layers, channels_last, layer, needs_config, pair, unlike_pair, verify
from hypothesis import given
from hypothesis import strategies as st
from spectral_harness import assert_close, reversed_with_gaps

import portable_kernels as pk
from portable_kernels.accuracy import norm_error
from portable_kernels.device.profile import stored_profiles
from portable_kernels.ops.complex_conv import reference
from portable_kernels.ops.complex_conv.planner import gemm
from portable_kernels.ops.complex_conv.planner.config import DESIGNS

LAYOUTS = st.sampled_from([np.asarray, channels_last, reversed_with_gaps])
# Whole configurations, so that each is one program whatever the shape.
CONFIGS = {
    "planned": None,
    "serial": {"kernel": "serial", "depth": 5, "vector": 8, "tile_places": 16, "item_filters": 3},
    "winograd": {"kernel": "winograd", "depth": 5, "vector": 8, "tile_places": 16, "splits": 1},
    "tiled": {"kernel": "tiled", "tile_places": 32, "tile_filters": 16, "item_places": 2},
    "direct": {"kernel": "direct", "tile_filters": 3, "tile_places": 6, "item_places": 2},
    "matrix": {"kernel": "matrix", "tile_places": 128, "tile_filters": 64},
}
CONFIGS["winograd"] |= {"item_filters": 3}
CONFIGS["direct"] |= {"tile_groups": 2, "lanes": 1}
CONFIGS["shared sums"] = CONFIGS["direct"] | {"lanes": 4}


@pytest.mark.parametrize("name", CONFIGS)
def test_random_calls(device, name):
    needs_config(device, CONFIGS[name])

    @harness.examples(80)
    @given(any_layers(), st.tuples(LAYOUTS, LAYOUTS, LAYOUTS), st.integers(1, 4), st.integers(0, 1))
    def check(drawn, layouts, splits, shift):
        (x, weight, bias), keywords = drawn
        config = CONFIGS[name] and {"splits": splits} | CONFIGS[name]
        arrays = layouts[0](x), layouts[1](weight), bias
        verify(arrays, device, config=config, shift=shift, arrange=layouts[2], **keywords)

    check()


@pytest.mark.parametrize("forms", [(pair, pair, pair), (unlike_pair, np.asarray, np.asarray)])
def test_pairs(device, forms):
    arrays = [form(a) for form, a in zip(forms, layer((2, 6, 9, 21), 40, (3, 2), 2), strict=True)]
    verify(arrays, device, config={"splits": 2}, padding=(1, 0), groups=2)


@pytest.mark.parametrize("kernel", [(3, 3), pytest.param((3,), marks=pytest.mark.slow)])
def test_winograd_is_planned_for_a_cpu_and_takes_pairs(cpu, kernel):
    x, weight, bias = layer((3, 40, *[9, 11][: len(kernel)]), 150, kernel)
    arrays, name = (unlike_pair(x), pair(weight), bias), f"complex_conv{len(kernel)}d"
    large = pk.Spec((2**12, *x.shape[1:]), "complex64")
    assert pk.plan(name, large, weight, padding=1, device=cpu).config["kernel"] == "winograd"
    verify(arrays, cpu, config={"kernel": "winograd"}, padding=1)


def test_winograd_fits_the_smallest_stack_that_the_manual_allows(cpu):
    """An overflow would end this process."""
    arrays, found = layer((1, 40, 9, 9), 20, (3, 3)), []
    run = partial(pk.complex_conv2d, *arrays, device=cpu, config={"kernel": "winograd"})
    run()  # the compiler needs more
    before = threading.stack_size(2**20)
    try:
        (thread := threading.Thread(target=lambda: found.append(run()))).start()
    finally:
        threading.stack_size(before)
    thread.join()
    assert_close(found[0], reference.complex_conv2d(*arrays))


def test_winograd_keeps_a_nan_to_its_windows(cpu):
    x, weight, _ = layer((1, 2, 9, 10), 3, (3, 3))
    x[0, 1, 4, 5] = np.nan
    y = pk.complex_conv2d(x, weight, padding=1, device=cpu, config=CONFIGS["winograd"])
    assert np.array_equal(np.isnan(y), np.isnan(reference.complex_conv2d(x, weight, padding=1)))


def test_pairs_in_tiles(best):
    x, weight, bias = layer((2, 6, 9, 11), 20, (3, 2))
    config = CONFIGS["tiled"] | {"splits": 2}
    verify((pair(x), unlike_pair(weight), bias), best, config=config, backward=False, padding=1)


def test_complex128(device):
    harness.needs_dtype(device, "float64")
    verify(layer((2, 9, 9, 21), 20, (3, 3), dtype="complex128"), device, padding=1, stride=(2, 1))


@pytest.mark.parametrize("kernel", ["auto", "tiled"])
@pytest.mark.parametrize("design", DESIGNS)
def test_designs(best, design, kernel):
    arrays = layer((2, 18, 9, 11), 20, (3, 3))
    config = {"design": design, "kernel": kernel, "splits": 2}
    verify(arrays, best, config=config, backward=False, padding=1)
    launches = pk.plan("complex_conv2d", *arrays, device=best, config=config).launches
    assert len(launches) == (2 if design == "unified" else 8)


SPECIALISED = {
    "a window of taps": ((2, 5, 20, 19), (3, 4), {"padding": (2, 1), "dilation": (2, 1)}),
    "no window": ((1, 2, 18, 40), (2, 17), {"padding": (1, 9)}),
    "three axes": ((2, 3, 6, 7, 9), (3, 2, 4), {"padding": (1, 2, 1), "stride": (2, 1, 1)}),
    "three axes and no window": ((1, 2, 4, 3, 30), (3, 1, 11), {"padding": (1, 0, 6)}),
    "no padding": ((2, 30, 7, 9), (1, 1), {}),
}


@pytest.mark.parametrize("name", SPECIALISED)
def test_specialised_programs(best, name):
    shape, kernel, keywords = SPECIALISED[name]
    config = {"specialised": True} | ({} if best.profile.is_gpu else CONFIGS["tiled"])
    verify(layer(shape, 20, kernel), best, config=config, **keywords)


@pytest.mark.parametrize("warp_groups", [False, True])
@pytest.mark.parametrize("tile", [(64, 32, 32), (64, 64, 16), (128, 64, 16), (256, 32, 16)])
def test_matrix_tiles(best, tile, warp_groups):
    needs_config(best, {"kernel": "matrix"})
    if warp_groups and best.profile.compute_capability != 90:
        pytest.skip("the GPU is no Hopper")
    config = dict(zip(("tile_places", "tile_filters", "depth"), tile, strict=True))
    config |= {"kernel": "matrix", "warp_groups": warp_groups, "specialised": True}
    arrays = layer((3, 19, 13, 11), 150, (3, 3))
    verify(arrays, best, config=config, padding=1)
    config["tile_filters"] *= 2
    y = pk.complex_conv2d(*arrays, padding=1, precision="tf32", device=best, config=config)
    wanted = reference.complex_conv2d(*arrays, padding=1)
    assert np.linalg.norm(y - wanted) < 4e-4 * np.linalg.norm(wanted)


@pytest.mark.parametrize("name", ["arc-a770", "mi250"])
def test_a_stored_profiles_plans(disguise, name):
    device = disguise(stored_profiles()[name])
    verify(layer((4, 16, 24, 24), 70, (3, 3)), device, padding=1)
    x, weight, bias = layer((2, 40, 12, 12), 40, (3, 3), 40)
    verify((channels_last(x), weight, bias), device, padding=1, groups=40, arrange=channels_last)


def test_a_plans_config_runs_elsewhere(intel):
    arrays = layer((2, 9, 9, 11), 20, (3, 3))
    config = pk.plan("complex_conv2d", *arrays, device="arc-b580").config
    assert pk.plan("complex_conv2d", *arrays, device=intel, config=config).config == config
    verify(arrays, intel, config=config, backward=False)


def test_a_gemm_past_32_bits_goes_in_parts(best, monkeypatch):
    monkeypatch.setattr(gemm, "MOST_COUNTED", 50)
    arrays, keywords = layer((3, 7, 9, 11), 20, (3, 3)), {"padding": (1, 2), "stride": (1, 2)}
    assert len(pk.plan("complex_conv2d", *arrays, **keywords, device=best).launches) >= 8
    verify(arrays, best, config={"splits": 2}, **keywords)


def test_offsets_past_32_bits(cpu):
    """Only the pages of the two images are ever touched."""
    x, weight, bias = layer((2, 3, 5, 20), 7, (3, 3))
    memory = np.zeros(2**31 + x.size, np.float32)
    if memory.nbytes > cpu.profile.max_allocation:
        pytest.skip("the device has no buffer of 8 GiB")
    far = np.lib.stride_tricks.as_strided(memory, x.shape, (2**33, *x.real.copy().strides[1:]))
    far[...] = x.real
    y = pk.complex_conv2d((far, x.imag), weight, bias, padding=1, device=cpu)
    assert_close(y, reference.complex_conv2d(pair(x), weight, bias, padding=1))


def test_a_small_reach_into_a_huge_array(cpu):
    huge = pk.Spec((1, 1, 2**16, 2**15 + 8), "complex64")
    plan = pk.plan(
        "complex_conv2d", huge, pk.Spec((7, 1, 1, 1), "complex64"), None, 2**16, device=cpu
    )
    assert all(abs(s.value) <= 2**31 for s in plan.launches[0].scalars if s.type == "int")


@pytest.mark.parametrize("name", ["planned", "tiled", "direct"])
def test_long_sums_go_in_blocks(best, name):
    """One accumulator would have an error of 1e-6 here."""
    needs_config(best, CONFIGS[name])
    arrays, config = layer((1, 400, 6, 6), 16, (3, 3)), (CONFIGS[name] or {}) | {"splits": 1}
    y = pk.complex_conv2d(*arrays, device=best, config=config)
    assert norm_error(y, reference.complex_conv2d(*arrays)) < 5e-7


def test_a_far_tap_takes_wide_offsets(device):
    arrays = layer((1, 9, 9, 32), 20, (3, 1))
    far = {"padding": (2**27, 0), "dilation": (2**27, 1)}
    (launch, *_) = pk.plan("complex_conv2d", *arrays, **far, device=device).launches
    assert dict(launch.program.constants)["INDEX"] == "long"
    wanted = reference.complex_conv2d(arrays[0], arrays[1][:, :, 1:2], arrays[2])
    assert_close(pk.complex_conv2d(*arrays, **far, device=device), wanted)


def test_the_same_call_gives_the_same_bits(device):
    x, weight, _ = layer((2, 40, 6, 6), 20, (3, 3))
    arrays = x, reference.complex_conv2d(x, weight).astype(x.dtype), weight
    run = harness.find("complex_conv2d_backward").function
    results = [run(*arrays, device=device, config={"splits": 5})[::2] for _ in range(4)]
    assert len({b"".join(array.tobytes() for array in result) for result in results}) == 1
