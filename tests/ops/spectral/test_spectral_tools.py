"""The spectral kernels with forced configs in Oclgrind, and in Intel's offline compiler."""

import harness
import pytest
from compiler_harness import assert_no_spills, programs
from contract_harness import full_plan
from oclgrind_harness import assert_clean
from spectral_harness import assert_close, layer, random

pytestmark = pytest.mark.slow


def both_passes(shape, outputs, modes, dtype, weights, **config):
    (x, weight, bias), keywords = layer(shape, outputs, modes, dtype, weights)
    arrays = x, random((shape[0], outputs, *shape[2:]), dtype, 3), weight, bias
    operator = harness.find("spectral_conv_backward")
    result = operator.function(*arrays, **keywords, config={"kernel": "tiled", **config})
    assert_close(result, operator.reference(*arrays, **keywords))


def unfused():
    both_passes((2, 2, 5, 7), 3, (3, 3), "float32", "per mode", specialised=False, group_size=32)
    both_passes((3, 2, 85), 2, (7,), "float16", "shared", radix=5, group_size=64, groups=1)
    both_passes((1, 2, 600), 2, (5,), "complex64", "separable", radix=4, columns=32)


def fused():
    both_passes((3, 5, 24), 7, (5,), "float32", "per mode", fusion="full", group_size=32, groups=1)
    both_passes((2, 3, 4, 9), 2, (2, 4), "complex64", "shared", fusion="input", group_size=32)
    both_passes((2, 3, 20), 2, (6,), "complex64", "shared", fusion="output", group_size=32)


def full():
    config = {"fft": "full", "group_size": 32, "groups": 2, "local_memory": 2**14}
    both_passes((3, 1, 60), 2, (31,), "float32", "shared", **config)
    both_passes((1, 2, 37), 1, (19,), "float32", "shared", **config)
    both_passes((1, 1, 1031), 1, (1000,), "complex64", "shared", **config)  # in the workspace


@pytest.mark.parametrize("calls", [unfused, fused, full])
def test_there_is_no_race_or_overrun(calls):
    assert_clean(calls, uninitialised=False)


@pytest.mark.parametrize(
    ("title", "dtype", "name"),
    [
        ("32x32x4099, 512 modes", "float32", "arc-a770"),
        ("4096x64x128, 64 modes", "float64", "max-1550"),
    ],
)
def test_a_prime_length_and_many_modes_do_not_spill(title, dtype, name):
    (case,) = [case for case in harness.find("spectral_conv").cases if case.name == title]
    assert_no_spills(programs(full_plan(case, dtype, name)), name)
