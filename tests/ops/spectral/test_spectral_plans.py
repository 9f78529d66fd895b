"""The spectral convolution's plans for the stored profiles."""

import math

import harness
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from spectral_harness import layer, verify

import portable_kernels as pk
from portable_kernels.core.registry import cases_of
from portable_kernels.device.profile import stored_profiles
from portable_kernels.ops.spectral.planner.config import FUSIONS
from portable_kernels.planning.layout import ALL_DTYPES

PROFILES = stored_profiles()
CASES = cases_of(["spectral_conv"], typical=False)


def _sizes(most):
    return st.integers(1, 20) | st.integers(1, most) | st.sampled_from([32, 64, 128, 256])


@st.composite
def calls(draw, dtypes):
    rank = draw(st.integers(1, 4))
    sizes = st.tuples(
        *[_sizes((70_000, 600, 130)[rank - 1]) if rank < 4 else st.integers(1, 32)] * rank
    )
    batch, inputs, outputs = (draw(_sizes(most)) for most in (3000, 300, 300))
    dtype, grid, modes = draw(st.sampled_from(dtypes)), draw(sizes), draw(sizes)
    x = pk.Spec((batch, inputs, *grid), ALL_DTYPES[dtype], channels_last=draw(st.booleans()))
    weight = pk.Spec((inputs, outputs, *draw(st.sampled_from([(), modes]))), "complex64")
    shape = draw(st.just(grid) | sizes)
    if draw(st.booleans()):
        return "spectral_conv", (x, weight), {"modes": modes, "output_shape": shape}
    dy = pk.Spec((batch, outputs, *shape), x.dtype)
    return "spectral_conv_backward", (x, dy, weight), {"modes": modes}


def _assert_within(plan, profile):
    for launch in plan.launches:
        (items,), (group,) = launch.global_size, launch.local_size
        assert 0 < group <= min(items, profile.max_group_size)
        assert items % group == 0
        assert launch.local_memory <= min(profile.local_memory, plan.config["local_memory"])


@pytest.mark.parametrize("name", ["arc-a770", "max-1550", "h100", "mi250", "cpu"])
@harness.examples(120)
@given(data=st.data())
def test_plans_keep_the_limits(name, data, cpu):
    profile = PROFILES.get(name, cpu.profile)
    dtypes = ["float32", "bfloat16", "complex64", *["float64", "complex128"] * profile.fp64]
    op, arrays, keywords = data.draw(calls(dtypes))
    plan = pk.plan(op, *arrays, **keywords, device=name)
    _assert_within(plan, profile)
    again = pk.plan(op, *arrays, **keywords, device=name, config=plan.config)
    assert again.launches == plan.launches


CONFIGS = st.fixed_dictionaries(
    {},
    optional={
        "fusion": st.sampled_from(FUSIONS),
        "fft": st.sampled_from(["pruned", "full"]),
        "radix": st.integers(1, 32),
        "columns": st.integers(4, 64),
        "staged": st.sampled_from(["always", "never"]),
        "group_size": st.sampled_from([32, 64, 512]),
        "tile_rows": st.integers(2, 128),
        "tile_columns": st.integers(1, 128),
        "sum_bytes": st.integers(32, 512),
        "groups": st.integers(1, 5000),
        "local_memory": st.integers(2**14, 48 * 2**10),
    },
).filter(bool)


def test_any_config_is_planned_or_refused():
    def attempt(call, config):
        op, arrays, keywords = call
        try:
            plan = pk.plan(op, *arrays, **keywords, device="h100", config=config)
        except pk.InputError as error:
            plan, refusal = None, str(error)
        if plan is None:
            # Each entry is in its range, so only a fusion or the local memory can be impossible.
            is_fused = config.get("fusion", "none") != "none"
            assert (is_fused and "fusion=" in refusal) or "local_memory=" in refusal
            return False
        assert plan.config.items() >= config.items()
        _assert_within(plan, PROFILES["h100"])
        return True

    call = calls(["float32", "complex128"])
    harness.assert_often_planned(attempt, 300, call=call, config=CONFIGS)


@pytest.mark.parametrize("name", ["h100", "arc-a770"])
@pytest.mark.parametrize("case", CASES[:8] + CASES[8:28:5], ids=lambda case: case.name)
def test_every_fusion_fits_48_and_64_kib(case, name):
    specs = case.specs("float32", 2**28)
    unfused = 2 * len(case.modes) + 1
    for fusion, saved in zip(FUSIONS, (0, 1, 1, 2), strict=True):
        plan = pk.plan(
            case.op, *specs, **case.keywords, device=name, config={"fusion": fusion, "slices": 1}
        )
        assert len(plan.launches) == unfused - saved
        _assert_within(plan, PROFILES[name])


def test_few_channels_with_one_matrix_take_one_launch():
    x, weight = pk.Spec((4096, 16, 128), "complex64"), pk.Spec((16, 16), "complex64")
    (launch,) = pk.plan("spectral_conv", x, weight, modes=64, device="h100").launches
    assert launch.kernel == "spectral_fused"


@pytest.mark.parametrize("name", ["h100", "cpu"])
def test_the_only_temporary_is_the_input_truncated_along_one_axis(name):
    x, weight = pk.Spec((32, 64, 128, 128), "float32"), pk.Spec((64, 64, 32, 16), "complex64")
    plan = pk.plan("spectral_conv", x, weight, device=name)
    assert plan.scratch_memory == math.prod(x.shape[:3]) * 16 * 8


def test_a_large_temporary_is_cut_by_slicing_the_batch():
    x, weight = pk.Spec((32, 32, 128, 128), "complex64"), pk.Spec((32, 32), "complex64")
    plan = pk.plan("spectral_conv", x, weight, modes=64, device="h100")
    assert plan.scratch_memory == math.prod(x.shape) * 8 // 4


def test_offsets_are_64_bits_wide_only_where_they_must_be():
    def index(batch):
        specs = pk.Spec((batch, 64, 8192), "float32"), pk.Spec((64, 64, 16), "complex64")
        launches = pk.plan("spectral_conv", *specs, device="h100").launches
        return {dict(launch.program.constants)["INDEX"] for launch in launches}

    assert (index(64), index(4096)) == ({"int"}, {"long"})


def test_small_layers_share_their_programs(cpu):
    def programs(shape, modes):
        specs = pk.Spec(shape, "float32"), pk.Spec((shape[1], 3, *modes), "complex64")
        return {launch.program for launch in pk.plan("spectral_conv", *specs, device=cpu).launches}

    assert programs((2, 3, 8, 9), (4, 3)) == programs((5, 2, 6, 7, 5), (3, 5, 2))


@pytest.mark.parametrize("name", ["arc-b580", "h100"])
def test_the_config_of_a_profile_runs_on_the_cpu(intel, name):
    arrays, _ = layer((24, 12, 160), 20, (24,))
    config = pk.plan("spectral_conv", *arrays, device=name).config
    assert config["specialised"]
    verify(arrays, intel, config=config | {"matrix_units": False}, backward=False)


@pytest.mark.parametrize(
    ("name", "dtype", "length"), [("arc-a770", "float32", 1031), ("max-1550", "float64", 256)]
)
def test_many_modes_in_few_registers(intel, name, dtype, length):
    """Their tiles have fewer lines than would keep all work-items busy."""
    arrays, _ = layer((3, 7, length), 6, (128,), dtype)
    config = pk.plan("spectral_conv", *arrays, device=name).config
    verify(arrays, intel, config=config | {"groups": 1}, backward=False)


def test_the_very_programs_of_the_a770(disguise):
    """With sub-groups of 8, and with a complex128 weight that is decoded without doubles."""
    (x, weight, bias), _ = layer((3, 4, 32), 5, (6,))
    arrays = x, weight.astype(np.complex128), bias
    device = disguise(PROFILES["arc-a770"])
    verify(arrays, device, config={"specialised": True}, backward=False)
    with pytest.raises(pk.DeviceError, match="weight is complex128 and needs a gradient"):
        verify(arrays, device)
