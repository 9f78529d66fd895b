"""Finding and choosing devices."""

import json
import pickle
import sys
from dataclasses import replace
from types import SimpleNamespace

import harness
import pyopencl as cl
import pytest

import portable_kernels as pk
from portable_kernels.backends.opencl import runtime as opencl_runtime
from portable_kernels.device import discovery, probe


def _platform(name, *devices):
    platform = SimpleNamespace(name=name, version="OpenCL 1.2", get_devices=lambda: list(devices))
    for device in devices:
        device.platform = platform
    return platform


def _device(name, kind=cl.device_type.GPU, **changes):
    fields = {
        "name": name,
        "type": kind,
        "vendor_id": 0x1234,
        "available": True,
        "endian_little": True,
        "compiler_available": True,
        "opencl_c_version": "OpenCL C 1.2",
        "version": "OpenCL 1.2",
        "extensions": "",
        "max_compute_units": 4,
        "max_work_group_size": 256,
        "max_work_item_sizes": [256] * 3,
        "local_mem_size": 2**15,
        "max_mem_alloc_size": 2**30,
        "native_vector_width_float": 8,
        "host_unified_memory": False,
        "driver_version": "1",
    }
    return SimpleNamespace(**fields | changes)


def _survey(*platforms):
    found = discovery._survey(platforms, {})
    return [device.name for device in found.devices], found.skipped


def test_gpus_come_first_and_duplicates_go():
    cpus = _platform("A", _device("cpu", cl.device_type.CPU))
    gpus = _platform(
        "B", _device("small", host_unified_memory=True), _device("big"), _device("big")
    )
    assert _survey(cpus, gpus, cpus, gpus) == (["big", "big", "small", "cpu"], {})


def test_one_card_behind_two_drivers(monkeypatch):
    monkeypatch.setattr(probe, "_query", lambda device, code, element: (0, 3, 0, 0))
    cards = [_platform(n, _device(n, extensions="cl_khr_pci_bus_info")) for n in ("one", "two")]
    assert _survey(*cards) == (["one"], {"two (two)": "it is the same card as one (one)"})


def test_broken_platforms_and_devices_are_skipped_with_a_reason():
    def fail():
        raise cl.RuntimeError("clGetDeviceIDs failed")

    broken = SimpleNamespace(name="broken", get_devices=fail)
    mixed = _platform("mixed", _device("old", opencl_c_version="OpenCL C 1.1"), _device("good"))
    names, skipped = _survey(broken, _platform("empty"), mixed)
    assert names == ["good"]
    assert "clGetDeviceIDs failed" in skipped["broken"]
    assert "no device" in skipped["empty"]
    assert "1.2 is needed" in skipped["device 0 of mixed"]


def test_a_device_that_cannot_be_opened_gives_way(best, monkeypatch):
    dead = discovery._survey([_platform("dead", _device("dead"))], {}).devices[0]
    monkeypatch.setattr(discovery, "_found", discovery.Discovery([dead, best], {}))
    open_device = opencl_runtime._open

    def open_unless_dead(device):
        if device is dead:
            raise cl.RuntimeError("clCreateContext failed")
        return open_device(device)

    monkeypatch.setattr(opencl_runtime, "_open", open_unless_dead)
    with pytest.raises(pk.DeviceError, match="could not be opened"):
        pk.rms_norm(harness.random(64), device="dead")
    with pytest.warns(UserWarning, match="skipping dead"):
        pk.rms_norm(harness.random(64))
    assert pk.devices() == [best]


def test_choosing_a_device(device, monkeypatch):
    index = pk.devices().index(device)
    assert pickle.loads(pickle.dumps(device)) is device
    for wanted in (device, index, str(index), str(device).upper(), device.platform.lower()):
        assert discovery.select(wanted) is device
    monkeypatch.setenv("PORTABLE_KERNELS_DEVICE", str(index))
    assert discovery.select(None) is device
    assert discovery.select("CPU").kind == "cpu"
    monkeypatch.setenv("PORTABLE_KERNELS_DEVICE", "nothing")
    with pytest.raises(pk.InputError, match="PORTABLE_KERNELS_DEVICE='nothing'"):
        discovery.select(None)


def test_the_embedded_device_and_a_broken_driver(intel, tmp_path):
    (tmp_path / "broken.icd").write_text("libno-such-driver.so\n")
    env = {"OCL_ICD_VENDORS": tmp_path, "OCL_ICD_FILENAMES": None}
    done = harness.run([sys.executable, "-m", "portable_kernels", "info", "--json"], env=env)
    report = json.loads(done.stdout)
    assert [device["platform"] for device in report["devices"]] == [intel.platform]
    (skipped,) = report["skipped"]
    assert skipped["name"] == "libno-such-driver.so"
    assert "No such file" in skipped["reason"]


def test_the_embedded_device_after_pyopencl_has_looked(intel):
    code = """
        import os, pyopencl
        try:
            pyopencl.get_platforms()
        except pyopencl.Error:
            pass
        y = pk.rms_norm(np.full(64, 2, "float32"), eps=0, device="Intel(R) OpenCL")
        print(round(float(y[0]), 5), os.environ.get("OCL_ICD_FILENAMES"))
    """
    assert harness.python(code, env={"OCL_ICD_FILENAMES": None}).split() == ["1.0", "None"]


def test_no_device_at_all(monkeypatch):
    monkeypatch.setattr(discovery, "_found", discovery.Discovery([], {"libx.so": "it is missing"}))
    with pytest.raises(pk.DeviceError, match=r"(?s)no OpenCL device.*libx.so: it is missing"):
        pk.rms_norm(harness.random(8))


def test_local_rank_picks_among_the_best_gpus(cpu, monkeypatch):
    kinds = ("discrete", "discrete", "integrated", "cpu")
    listed = [replace(cpu, profile=replace(cpu.profile, kind=kind)) for kind in kinds]
    monkeypatch.setattr(discovery, "_found", discovery.Discovery(listed, {}))
    for rank, number in {"0": 0, "1": 1, "2": 0, "3": 1, "-1": 0, "": 0, "one": 0}.items():
        monkeypatch.setenv("LOCAL_RANK", rank)
        assert discovery.select(None, local_rank=3) is listed[1]  # as among MPI's ranks
        assert discovery.select(None) is discovery.select("gpu") is listed[number]
        assert [discovery.select(wanted) for wanted in (0, "cpu")] == [listed[0], listed[3]]
