"""The convolutions' tensor-core programs, which only NVIDIA's GPUs run, compiled by clang."""

import subprocess

import harness
import pytest

import portable_kernels as pk


def _llvm(program):
    """A macro that `#if` tests and no planner defines is an error here."""
    command = [harness.find_tool("clang", "clang-15"), "-x", "cl", program.options, "-Werror=undef"]
    command += ["--target=nvptx64-nvidia-nvcl", "-march=sm_80", "-S", "-emit-llvm", "-o", "-", "-"]
    done = subprocess.run(command, input=program.source(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("precision", ["float32", "tf32"])
@pytest.mark.parametrize(("warp_groups", "mma"), [(False, "mma.sync"), (True, "wgmma.mma_async")])
def test_the_implicit_gemm(precision, warp_groups, mma):
    specs = pk.Spec((1, 512, 7, 7), "complex64"), pk.Spec((512, 512, 3, 3), "complex64")
    config = {"warp_groups": warp_groups}
    plan = pk.plan("complex_conv2d", *specs, precision=precision, device="h100", config=config)
    gemm, reduce = (_llvm(launch.program) for launch in plan.launches)
    assert mma in gemm
    assert "@complex_conv_split_k_reduce" in reduce


@pytest.mark.parametrize("fusion", ["none", "input", "output", "full"])
def test_the_spectral_cgemm(fusion):
    specs = pk.Spec((4096, 64, 128), "complex64"), pk.Spec((64, 64), "complex64")
    config = {"fusion": fusion, "matrix_units": True}
    plan = pk.plan("spectral_conv", *specs, modes=64, device="h100", config=config)
    assert sum("mma." in _llvm(launch.program) for launch in plan.launches) == 1
