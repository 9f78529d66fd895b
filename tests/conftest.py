import os
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, settings

# The tests build into a folder of their own, which their subprocesses and workers inherit.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="portable-kernels-tests-")
    os.environ["PORTABLE_KERNELS_CACHE_DIR"] = _cache.name
    os.environ["PORTABLE_KERNELS_TUNING_FILE"] = os.path.join(_cache.name, "tuning.json")
os.environ.pop("PORTABLE_KERNELS_DEVICE", None)
# Small modules would otherwise fall back on torch, and pass without a kernel.
os.environ["PORTABLE_KERNELS_ALWAYS"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["CI"] = "true"  # which does the same in its earlier releases

import harness
import pyopencl as cl

import portable_kernels as pk
from portable_kernels.backends.opencl.runtime import Runtime, _own
from portable_kernels.cli.main import main
from portable_kernels.tuning import lookup

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_generate_tests(metafunc):
    """`device` is each CPU runtime in turn, and the GPU where there is one."""
    if "device" in metafunc.fixturenames:
        names = [*harness.gpus(), "intel", "pocl"]
        metafunc.parametrize("device", names, indirect=True, scope="session")


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(config, items):
    """PoCL compiles slowly. So where Intel's runtime runs all of a test's cases, PoCL runs the
    first, and the last as a slow test. The others run there only if they are named in full."""
    if not harness.IS_X86:
        return
    on_pocl = defaultdict(list)
    for item in items:
        if hasattr(item, "callspec") and item.callspec.params.get("device") == "pocl":
            on_pocl[item.function].append(item)
    left_out = []
    for cases in on_pocl.values():
        if len(cases) > 1:
            cases[-1].add_marker(pytest.mark.slow)
            left_out += cases[1:-1]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


def _is_of_torch(path):
    return harness.ROOT / "tests" / "torch" in path.parents


@pytest.fixture(autouse=True)
def _modules_have_a_device(request, monkeypatch):
    """Without a CPU device, modules would fall back for CPU tensors."""
    if _is_of_torch(request.path) and all(d.kind != "cpu" for d in pk.devices()):
        monkeypatch.setenv("PORTABLE_KERNELS_DEVICE", "gpu")


@pytest.fixture(scope="session")
def device(request):
    return harness.find_device(request.param)


@pytest.fixture(scope="session")
def intel():
    return harness.find_device("intel")


@pytest.fixture(scope="session")
def cpu():
    return next((d for d in pk.devices() if d.kind == "cpu"), None) or pytest.skip("no CPU device")


@pytest.fixture(scope="session")
def best():
    return pk.devices()[0]


@pytest.fixture
def disguise(intel):
    """Makes a device that is Intel's CPU runtime under another profile."""
    made = []

    def make(profile):
        device = replace(intel, profile=profile)
        _own[device] = Runtime(cl.Context([intel._handle]), intel._handle, profile)
        made.append(device)
        return device

    yield make
    for device in made:
        del _own[device]


@pytest.fixture
def cli(monkeypatch, capsys):
    def cli(line, *more):
        monkeypatch.setattr(sys, "argv", ["portable-kernels", *line.split(), *map(str, more)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return cli


@pytest.fixture
def tuning_file(tmp_path, monkeypatch):
    """The path of a tuning file that is the test's own, and does not exist yet."""
    path = tmp_path / "tuning.json"
    monkeypatch.setenv("PORTABLE_KERNELS_TUNING_FILE", str(path))
    lookup.reload()
    yield path
    lookup.reload()
