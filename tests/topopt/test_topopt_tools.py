"""The optimiser's kernels in Oclgrind, and compiled for GPUs that are not here."""

import numpy as np
import pytest
from compiler_harness import assert_no_spills, assert_passes_clang, has_double
from oclgrind_harness import assert_clean
from topopt_harness import cantilever

from portable_kernels import topopt
from portable_kernels.backends.opencl.resident import OpenCLResident
from portable_kernels.device.profile import INTEL_LARGE_BUFFERS, stored_profiles
from portable_kernels.topopt.optimizer.lightest import Lightest
from portable_kernels.topopt.optimizer.run import Settings
from portable_kernels.topopt.optimizer.stages import Rules
from portable_kernels.topopt.slabs.slab import Slab
from portable_kernels.topopt.solver import beam, grids, kernels, multigrid

pytestmark = pytest.mark.slow


def one_iteration():
    kernels.sizes_for, kernels._GPU_GROUP = lambda profile: grids.Sizes(40, 0, 0), 32
    multigrid._SMOOTHERS, grids._MOST_HELD = ((1, 0.1),), 1
    problem = topopt.load("cantilever", shape=(5, 3, 3)).problem
    assert topopt.optimize(problem, 0.4, projection=True, max_iterations=1, tol=0.5).compliance > 0


def one_iteration_within_limits():
    kernels.sizes_for, kernels._GPU_GROUP = lambda profile: grids.Sizes(40, 0, 99), 32
    multigrid._SMOOTHERS, beam._SLENDER, beam._NARROW = ((2, 0.1),), 1, 1
    more = {"material_density": 1, "gravity": [0, 1, 0], "print_direction": "-y", "symmetry": "z"}
    problem = cantilever((3, 2, 2), design_space=np.ones((3, 2, 2), bool), **more)
    resident = OpenCLResident(None)
    settings = Settings(None, [topopt.Stage(1)], 0, 0.5, Rules(), {"max_stress": 99.0})
    with resident.using():
        run = Lightest(problem, settings, resident)
        run.begin(None)
        assert run.iterate().max_von_mises > 0


@pytest.mark.parametrize("run", [one_iteration, one_iteration_within_limits])
def test_the_optimiser_has_no_race_or_overrun(run):
    """Its arrays start as zeros."""
    assert_clean(run, uninitialised=False)


def _programs(name):
    profile = stored_profiles()[name]
    made = kernels.Kernels(Slab((160, 80, 80)), 0, 0.3, profile)
    programs = [
        *made.programs.values(),
        *(made.cube_product(grid, 0, 0.0).program for grid in made.grids[:2]),
    ]
    return [*programs, made.double_product().program] if profile.fp64 else programs


@pytest.mark.parametrize(("name", "options"), [("arc-a770", ""), ("max-1550", INTEL_LARGE_BUFFERS)])
def test_its_kernels_compile_without_spills(name, options):
    """They run on OpenCL, and no problem that fits an A770 has arrays that need the option."""
    assert_no_spills(_programs(name), name, options)


@pytest.mark.parametrize("name", ["h100", "rdna3"])
def test_its_kernels_pass_clang(name):
    assert_passes_clang(_programs(name), name)


def test_only_a_gpu_with_float64_gets_doubles(tmp_path):
    assert not any(has_double(program, tmp_path) for program in _programs("arc-a770"))
    assert has_double(_programs("max-1550")[0], tmp_path)
