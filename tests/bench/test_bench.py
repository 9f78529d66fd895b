"""`portable-kernels bench` on each family, on a CPU and on a disguised one."""

import json
import platform
from dataclasses import replace

import harness
import numpy as np
import pytest

from portable_kernels.bench import runner, selection, timers
from portable_kernels.core import registry
from portable_kernels.core.baselines import Baseline
from portable_kernels.core.case import FASTEST
from portable_kernels.ops.complex_conv.planner.config import DESIGNS
from portable_kernels.ops.norm import baselines as norm_baselines

NORM = ("bench rms_norm --dtype float32 --mib 1 --case", "width 128")
SPECTRAL = ("bench spectral_conv --mib 1 --dtype float32 --case", "8x16x32x32, 16x9 modes")
CONV = ("bench complex_conv2d --mib 1 --dtype float32 --case", "1x64x56x56 to 64, 3x3")


@pytest.fixture(autouse=True)
def _briefly(monkeypatch):
    """One round of timing, which leaves this process's allocator as it is."""
    monkeypatch.setattr(timers, "_ROUNDS", 1)
    monkeypatch.setattr(timers, "keep_freed_memory", lambda: None)


@pytest.fixture
def results(cli):
    def results(*line):
        status, text, errors = cli(*line, "--json")
        assert status == 0, errors
        found = json.loads(text)["results"]
        assert [r["peer_failures"] for r in found] == [{}] * len(found)
        return found

    return results


def trials(device, ops=None):
    return selection.trials_of(selection.listed_cases(ops), device, [], None, is_sweep=False)


def break_operator(monkeypatch, name, change):
    """`change` gets the result and the keywords, and returns what bench sees."""
    op = registry.find(name)
    function = op.function
    monkeypatch.setattr(op, "function", lambda *a, **k: change(function(*a, **k), k))


def test_a_norm(cli, results, tmp_path):
    (result,) = results(*NORM, "--peers", "none", "--plot", tmp_path / "a.png")
    assert (result["passed"], result["bytes"]) == (True, 2**21 + 128 * 4)
    assert result["share_of_copy"] == 2_097_664 / result["seconds"] / result["copy_bandwidth"]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    _, text, progress = cli(*NORM, "--peers", "none")
    assert "of copy" in text
    assert progress.startswith("[1/1")


@pytest.mark.parametrize("op", ["add_rms_norm", "layer_norm", "mvn"])
def test_the_standard_list_of_a_norm_has_both_passes(results, op):
    harness.need("torch")
    found = results(f"bench {op} --mib 1 --dtype float32 --peers torch")
    assert {r["op"] for r in found} == {op, f"{op}_backward"}
    for result in found:
        assert result["peer_errors"]["torch"] < 1e-4
        ratio = result["peer_seconds"]["torch"] / result["seconds"]
        assert result["speedups"] == {"torch": ratio, FASTEST: ratio}


def test_the_standard_list_has_every_operator_and_the_norms_at_every_size(cpu):
    gpu = replace(cpu, profile=replace(cpu.profile, kind="discrete"))
    timed = {c.op for back in (False, True) for c in all_cases(back) if c.is_timed}
    for device, mibs in ((cpu, [1, 4, 16, 64]), (gpu, [1, 4, 16, 64, 256])):
        assert {trial.case.op for trial in trials(device)} == timed
        llama = [t for t in trials(device) if t.case.op == "rms_norm" and "Llama" in t.model]
        assert [trial.size >> 20 for trial in llama] == mibs
    assert [trial.compiles for trial in llama] == [False, False, False, False, True]


def all_cases(backward):
    return registry.cases_of(None, typical=False, backward=backward)


@pytest.mark.parametrize("backward", [False, True])
def test_case_all_has_every_case(backward):
    listed = selection.listed_cases(None, ["all"], backward=backward)
    assert listed == [case for case in all_cases(backward) if case.is_timed]


def test_a_float16_gradient_over_many_rows(results):
    harness.need("torch")
    line = "bench layer_norm --backward --dtype float16 --peers none --mib 20 --case"
    (result,) = results(line, "width 64")
    assert (result["passed"], result["shape"]) == (True, [163840, 64])


def test_roi_align(cli, results):
    harness.need("torchvision")
    line = "bench roi_align --mib 1 --dtype float32 --case adaptive --peers torchvision"
    plain, pyramid = results(line, "--case", "pyramid")
    assert max(r["peer_errors"]["torchvision"] for r in (plain, pyramid)) < 1e-3
    assert plain["variant_seconds"].keys() == {"no cache", "box cached"}
    status, text, _ = cli(line, "--backward")
    assert (status, "vs torchvision" in text) == (0, True)


@pytest.mark.slow
def test_the_spectral_convolution(results):
    harness.need("neuralop")
    (result,) = results(*SPECTRAL)
    assert result["peer_errors"].keys() == {"torch", "neuraloperator"}
    assert result["peer_errors"]["torch"] < 1e-5
    assert "fusion none" in result["variant_seconds"]
    (result,) = results(SPECTRAL[0], "20x32x64x64, 24x12 modes", "--backward")
    assert result["peer_errors"]["torch"] < 1e-5


@pytest.mark.slow
def test_the_complex_convolution(results):
    harness.need("torchvision")
    (result,) = results(*CONV)
    assert result["peer_errors"].keys() == {"torch", "four real convolutions"}
    assert max(result["peer_errors"].values()) < 1e-5
    assert result["variant_seconds"].keys() == {f"design {name}" for name in DESIGNS}
    assert results(*CONV, "--backward")[0]["peer_errors"]["torch"] < 1e-5
    (network,) = results(CONV[0], "ResNet18, batch 1", "--networks", "--precision", "tf32")
    assert network["series"] == "complex_conv2d, whole networks"
    assert 0 < network["peer_errors"]["four real convolutions"] < 1e-3


def test_the_finite_elements(results):
    harness.need("torch")
    found = results(
        "bench grid_elasticity element_operator --mib 1 --peers torch,scipy --device cpu"
    )
    assert len(found) == 3
    for result in found:
        assert result["peer_errors"].keys() == {"torch", "scipy"}
        assert max(result["peer_errors"].values()) < 1e-5


@pytest.mark.slow
def test_the_optimiser(cli, monkeypatch):
    harness.need("torch")
    monkeypatch.setattr("portable_kernels.topopt.benchmark.suite._CPU_SHRINK", 25)
    status, text, _ = cli("bench topopt --device cpu --case solves --json")
    figures = {figure["name"]: figure["value"] for figure in json.loads(text)["results"]}
    assert status == 0
    assert 0 < figures["finished: torch's residual of ours"] <= 1e-5
    assert figures["finished: Jacobi steps"] > figures["finished: CG steps"]


@pytest.mark.slow
def test_the_optimiser_where_torch_cannot_tell_the_free_memory(disguise, monkeypatch):
    torch = harness.need("torch")
    from portable_kernels.topopt.benchmark.suite import Suite

    def refuse(place):
        raise RuntimeError("The device does not have the ext_intel_free_memory aspect")

    monkeypatch.setattr(torch.xpu, "mem_get_info", refuse)
    monkeypatch.setattr(Suite._optimize, "__defaults__", (2,))  # iterations
    monkeypatch.setattr(Suite, "_shape", lambda *sizes: (8, 4, 4))
    gpu = disguise(harness.unknown_gpu(harness.find_device("intel").profile))
    figures = Suite(gpu, torch.device("xpu", 0), None).measure("scale")
    assert [f.name for f in figures] == ["seconds", "CG steps"]


def test_small_calls(cli, monkeypatch, cpu):
    harness.need("torchvision")
    sizes = {"_SHAPES": [(1, 64)], "_GRID": (4, 3, 2), "_MAP": (1, 8, 9, 9), "_ROUNDS": 1}
    for name, value in sizes.items():
        monkeypatch.setattr(f"portable_kernels.torch.bench_calls.{name}", value)
    status, text, _ = cli("bench calls --device cpu --json")
    figures = json.loads(text)["results"]
    assert (status, len({figure["case"] for figure in figures})) == (0, 7)
    assert all(figure["value"] > 0 for figure in figures)


def test_a_wrong_result_ends_the_small_calls(cli, monkeypatch, cpu):
    harness.need("torch")
    monkeypatch.setattr(harness.find("rms_norm"), "_reference", lambda x, weight: x)
    status, _, errors = cli("bench calls --device cpu --case norms")
    assert (status, "rms_norm gave a wrong result" in errors) == (1, True)


@pytest.mark.slow
def test_whole_models(cli, monkeypatch, cpu):
    harness.need("neuralop")
    for name, value in {"_SECONDS": 0, "_LEAST_ROUNDS": 1}.items():
        monkeypatch.setattr(f"portable_kernels.torch.bench_models.{name}", value)
    status, text, _ = cli("bench models --device cpu --case FNO --json")
    names = [figure["name"] for figure in json.loads(text)["results"] if figure["at_least"]]
    assert (status, names) == (0, ["inference: speed-up", "training: speed-up"])
    monkeypatch.setattr("portable_kernels.torch.SpectralConv.forward", lambda _, x, **k: -9 * x)
    status, _, errors = cli("bench models --device cpu --case FNO")
    assert (status, "differs from the original" in errors) == (1, True)


def test_startup(cli):
    status, text, _ = cli("bench grid_elasticity --startup --json")
    (start,) = json.loads(text)["results"]
    assert (status, start["op"]) == (0, "grid_elasticity")
    assert 0 < start["cached_call"] < start["warm_start"]


def test_a_users_operator():
    code = f"""
        import sys
        sys.path.insert(0, {str(harness.ROOT / "examples" / "rope")!r})
        import rope
        from portable_kernels.cli.main import main

        sys.argv[1:] = ["bench", "rope", "--mib", "1", "--json"]
        main()
    """
    found = json.loads(harness.python(code))["results"]
    assert [(r["op"], r["passed"], r["speedups"]) for r in found] == [("rope", True, {})] * 2
    assert all(r["share_of_copy"] > 0 for r in found)


def test_without_torch_only_the_forward_pass_is_timed(cli, results, monkeypatch):
    monkeypatch.setattr(runner, "installed", lambda module: None)
    found = results("bench rms_norm --mib 1 --dtype float32 --device cpu")
    assert [(r["op"], r["passed"], r["speedups"]) for r in found] == [("rms_norm", True, {})] * 2
    status, _, errors = cli("bench rms_norm --mib 1 --backward --device cpu")
    assert (status, "install a torch" in errors) == (2, True)


def test_a_wrong_result_fails(cli, monkeypatch):
    break_operator(monkeypatch, "rms_norm", lambda y, keywords: y * 1.001)
    status, text, _ = cli(*NORM, "--peers", "none")
    assert (status, "WRONG" in text) == (1, True)


def test_a_wrong_gradient_of_the_weight_fails(cli, monkeypatch):
    """The rows between the sampled ones count only towards the weight's gradient."""
    harness.need("torch")

    def without_the_second_row(y, keywords):
        y = y.clone()
        y[1] = 0
        return y

    break_operator(monkeypatch, "rms_norm", without_the_second_row)
    status, text, _ = cli(*NORM, "--peers", "none", "--backward")
    assert (status, "WRONG" in text) == (1, True)


def test_a_wrong_variant_fails(cli, monkeypatch):
    break_operator(monkeypatch, "roi_align", lambda y, keywords: y + ("config" in keywords))
    status, text, _ = cli("bench roi_align --mib 1 --dtype float32 --peers none --case", "1 box")
    assert (status, "WRONG" in text) == (1, True)


def test_a_failure_does_not_end_the_run(cli, monkeypatch):
    def fail(*arguments):
        raise RuntimeError("no kernel image")

    def identity(case, arrays, place):
        return lambda x, weight: x

    entries = [
        Baseline(name, make, "numpy", on_numpy=True)
        for name, make in (("a", fail), ("b", identity))
    ]
    own = replace(norm_baselines.BASELINES, entries=entries)
    monkeypatch.setattr(norm_baselines, "BASELINES", own)
    break_operator(monkeypatch, "rms_norm", lambda y, _: fail() if y.shape[1] == 64 else y)
    status, text, errors = cli(*NORM, "--case", "width 64", "--device", "cpu", "--json")
    report = json.loads(text)
    (result,) = report["results"]
    assert (status, list(report["failures"])) == (1, ["rms_norm, width 64, float32"])
    assert result["peer_failures"] == {"a": "RuntimeError: no kernel image"}
    assert (result["passed"], result["peer_errors"]["b"] > 0.1) == (True, True)
    assert "a failed: RuntimeError" in errors


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="mallopt is glibc's")
def test_freed_memory_is_warm():
    code = """
        import resource
        from portable_kernels.bench.timers import keep_freed_memory

        def faults():
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            bytes([1]) * 2**26
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

        faults()
        cold = faults()
        keep_freed_memory()
        faults()
        print(cold, faults())
    """
    cold, warm = map(int, harness.python(code).split())
    assert warm < cold / 10


@pytest.fixture
def gpu(disguise, intel, monkeypatch):
    """Intel's CPU runtime as an unknown GPU, whose default size is small."""
    monkeypatch.setattr("portable_kernels.core.selection._GPU_SIZE", 2**20)
    plain = {"subgroups": "none", "subgroup_sizes": (), "block_io": (), "host_pointers": False}
    return disguise(replace(intel.profile, vendor="unknown", kind="discrete", **plain))


def test_pyopencl_arrays_are_timed_by_events(gpu, monkeypatch):
    monkeypatch.setattr(runner, "tensor_timer", lambda device: None)
    bench = runner.Runner(gpu, None, [], None)
    for trial in trials(gpu, ["add_rms_norm", "grid_elasticity"])[:2]:
        result = bench.measure(trial)
        assert result.passed
        assert 0 < result.seconds != result.wall_seconds
    assert (bench.is_on_tensors, bench.run.backend) == (False, "opencl")


def test_a_gpus_tensors_are_timed_by_graph_replay(gpu, monkeypatch):
    torch = harness.need("torch")
    from fake_cuda import REPLAY_SECONDS, FakeCuda

    from portable_kernels.bench.tensors import GpuTensorTimer

    cuda, compiled = FakeCuda(), []
    timer = GpuTensorTimer(torch.device("cpu"), cuda)
    monkeypatch.setattr(runner, "tensor_timer", lambda device: timer)
    monkeypatch.setattr(runner, "tensor_backend", lambda device: "cuda")
    monkeypatch.setattr(torch, "compile", lambda f, **options: compiled.append(f) or f)
    monkeypatch.setattr(timers, "SLOW_ON_GPU", 1e9)  # so that every call is repeated
    bench = runner.Runner(gpu, None, ["torch", "torch.compile"], None)
    for trial in trials(gpu, ["add_rms_norm"]):
        result = bench.measure(trial._replace(dtype="float32"))
        times = [result.seconds, *result.peer_seconds.values()]
        assert times == pytest.approx([REPLAY_SECONDS / timers.DEVICE_REPEATS] * 3)
        assert result.peak_memory == dict.fromkeys(["ours", "torch", "torch.compile"], 100)
        assert (result.passed, result.wall_seconds != result.seconds) == (True, True)
    assert (len(compiled), len(bench.run.results), bench.run.backend) == (2, 2, "cuda")
    monkeypatch.setattr("portable_kernels.bench.tensors._HOST_CALLS", 2)
    bench.measure_overheads(trial)
    assert bench.run.overheads.keys() == {"host_us", "torch_host_us", "calls", "memory_growth"}


def test_calls_take_their_arguments_in_turn():
    call = timers.in_turn(np.negative, [[1], [2]])
    assert [call(), call(), call()] == [-1, -2, -1]


def test_the_commands_load_neither_torch_nor_a_baseline():
    code = """
        import sys
        from portable_kernels.bench.selection import peer_names

        print(*sorted(peer_names()), "torch" in sys.modules)
    """
    names = "liger neuraloperator onnxruntime openvino scipy torch torch.compile torchvision"
    assert harness.python(code).split() == [*names.split(), "False"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bench rms_norm --networks", "--networks is not for rms_norm"),
        ("bench complex_conv2d --networks --backward", "--networks is not for"),
        ("bench rms_norm --precision tf32", "--precision is not for rms_norm"),
        ("bench complex_conv2d --precision half", "--precision 'half'"),
        ("bench grid_elasticity --dtype float16", "float32 or float64"),
        ("bench grid_elasticity --backward", "only forward"),
        ("bench topopt rms_norm", "goes alone"),
        ("bench topopt --case nothing", "--case 'nothing'"),
        ("bench --case nothing", "--case 'nothing'"),
        ("bench --peers nobody", "--peers 'nobody'"),
        ("bench --dtype int8", "--dtype 'int8'"),
        ("bench --startup --mib 1", "--startup goes with"),
        ("bench --from a.json", "--from goes with"),
        ("bench --plot /no/such/folder/a.png", "folder that exists"),
        ("bench --plot a.txt", "image format"),
    ],
)
def test_bad_input(cli, line, message):
    status, text, errors = cli(line)
    assert (status, text) == (2, "")
    assert message in errors
