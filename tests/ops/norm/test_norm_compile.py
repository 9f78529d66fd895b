"""What Intel's offline compiler makes of the norms' kernels, beyond the contract's cases."""

import pytest
from compiler_harness import assert_no_spills, programs, resources
from harness import find

import portable_kernels as pk

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("width", [8191, 16376, 16383])
def test_the_fullest_rows_with_edges_do_not_spill(width):
    specs = [pk.Spec(shape, "float32") for shape in ((64, width), width, width)]
    assert_no_spills(programs(pk.plan("layer_norm", *specs, device="arc-a770")), "arc-a770")


@pytest.mark.parametrize(("width", "synchronises"), [(128, False), (4096, True)])
def test_a_row_of_one_sub_group_has_no_barrier(width, synchronises):
    (launch,) = pk.plan("layer_norm", pk.Spec((64, width), "float32"), device="arc-a770").launches
    kernel = resources(launch.program, "arc-a770")[launch.kernel]
    assert (kernel.barriers > 0, kernel.local_memory) == (synchronises, launch.local_memory)


def _fused_plans(name, dtype):
    """Each fused case that is a model's, typical, or the widest."""
    for op in ("fused_norm", "add_layer_norm", "group_norm", "rms_norm_quant"):
        forward = find(op)
        for case in (*forward.cases, *(forward.backward.cases if forward.backward else ())):
            if case.standard or case.typical or "8192" in case.name or "8 x 8" in case.name:
                yield pk.plan(case.op, *case.specs(dtype, 2**26), **case.keywords, device=name)


def test_the_fused_forms_do_not_spill():
    assert_no_spills(programs(*_fused_plans("arc-a770", "bfloat16")), "arc-a770")
