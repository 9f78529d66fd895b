"""Whatever the library returns owns its memory, and dropping it runs none of the library's code."""

import gc
import os
import sys
import weakref
from unittest import mock

import harness
import numpy as np
import pyopencl as cl
import pytest
from harness import assert_close
from torch_harness import on_each, torch

import portable_kernels as pk
from portable_kernels import topopt
from portable_kernels.backends.opencl.resident import OpenCLResident
from portable_kernels.ops.norm import reference
from portable_kernels.topopt.solver.cg import Solver

LARGE = (1024, 1024)  # 4 MiB, from which a CPU tensor's memory is reused


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.double(),
        lambda layer: layer.weight.data.resize_(10**6),
        lambda layer: layer.share_memory(),
        lambda layer: layer.weight.untyped_storage().resize_(0),
    ],
    ids=["double", "resize", "share", "free"],
)
def test_to_numpy_outlives_the_tensors_memory(change):
    layer = torch.nn.LayerNorm((64, 64))
    array = pk.to_numpy(layer.weight)
    change(layer)
    others = [torch.full((64, 64), 7.0) for _ in range(20)]
    assert (array.mean(), array.flags.owndata, others[0].mean()) == (1, True, 7)


@on_each
def test_numpy_results_can_be_resized(best, place):
    x = harness.random(LARGE)
    makers = [
        lambda: pk.rms_norm(x),
        lambda: pk.to_numpy(pk.to_device(x)),
        lambda: pk.to_numpy(pk.to_device(x)[::2]),
        lambda: pk.to_numpy(torch.from_numpy(x).to(place)),
    ]
    for make in makers:
        y = make()
        first = y[0].copy()
        y.resize((2048, 1024), refcheck=False)
        assert np.array_equal(y[0], first)


def test_a_tensor_result_can_be_resized():
    x = torch.from_numpy(harness.random(LARGE))
    for _ in range(3):
        y = pk.rms_norm(x)
        assert not y.resize_(4096, 1024).zero_().any()
        y = pk.rms_norm(x).numpy()  # which fixes its storage's size for good
        del y


def test_a_resized_result_is_let_go_at_the_next_call():
    y = pk.rms_norm(torch.ones(LARGE)).resize_(2**26)
    storage = weakref.ref(y.untyped_storage())
    del y
    pk.rms_norm(torch.ones(4))
    assert storage() is None


KEEPERS = {
    "a view": (lambda y: y[:2], lambda kept: kept),
    "its storage": (lambda y: y.untyped_storage(), lambda kept: torch.empty(0).set_(kept)),
    "NumPy": (lambda y: y.numpy(), torch.from_numpy),
    "DLPack": (lambda y: y.__dlpack__(), torch.from_dlpack),
}


@pytest.mark.parametrize("way", KEEPERS)
def test_a_tensors_memory_is_not_reused_while_anything_reaches_it(way):
    (keep, read), x = KEEPERS[way], harness.random(LARGE)
    kept = keep(pk.rms_norm(torch.from_numpy(x)))
    for _ in range(6):
        pk.rms_norm(torch.from_numpy(-x))
    assert_close(read(kept).reshape(-1, 1024)[:2], reference.rms_norm(x[:2]))


def test_a_tensors_memory_is_reused_afterwards_unless_it_was_shared():
    x = torch.ones(1031, 1024)
    pk.rms_norm(x).untyped_storage().mark = "seen"
    assert pk.rms_norm(x).untyped_storage().mark == "seen"
    pk.rms_norm(x).share_memory_()
    assert not pk.rms_norm(x).is_shared()


@pytest.mark.parametrize("source", ["result", "to_device"])
def test_an_array_is_safe_on_another_queue(device, source):
    x = harness.random((64, 256))
    dx, make = pk.to_device(x, device), lambda a: pk.to_device(a, device)
    if source == "result":
        x, make = reference.rms_norm(x), lambda a: pk.rms_norm(pk.to_device(a, device))
    other, gate = cl.CommandQueue(dx.context), cl.UserEvent(dx.context)
    kept, y = cl.array.empty_like(dx, queue=other), make(pk.to_numpy(dx))
    y.finish()
    zeros = make(np.zeros_like(x, np.float32))
    try:
        cl.enqueue_copy(other, kept.data, y.data, byte_count=y.nbytes, wait_for=[gate])
        del y
        later = [pk.rms_norm(zeros) for _ in range(4)]
        later[-1].finish()
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert_close(kept.get(), x)


@on_each
def test_dropping_things_runs_no_python(best, place):
    """A `KeyboardInterrupt` that arrives within a finaliser is lost."""
    x, calls = harness.random(LARGE), []
    things = [
        pk.rms_norm(x),
        pk.rms_norm(torch.from_numpy(x).to(place)),
        pk.rms_norm(pk.to_device(x)),
        pk.ElementOperator([[1.0]], [[0]], 1),
        Solver(topopt.load("cantilever", shape=(4, 2, 2)).problem, OpenCLResident(best)),
    ]
    gc.collect()
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    try:
        things.clear()
        gc.collect()
    finally:
        sys.setprofile(None)
    assert [code for code in calls if code.co_name != "gc_callback"] == []  # that of Hypothesis


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX's timers")
def test_every_ctrl_c_arrives():
    code = """
        import signal, time
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        x, w, arrived = np.ones((2048, 1024), "f4"), np.ones((1024, 512), "f4"), 0
        pk.rms_norm(x, device="cpu")
        for trial in range(10):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.03 + 0.003 * trial)
                deadline = time.monotonic() + 1
                while time.monotonic() < deadline:
                    pk.rms_norm(x, device="cpu") @ w
            except KeyboardInterrupt:
                arrived += 1
        print(arrived)
    """
    assert harness.python(code).split() == ["10"]


def _boxes_whose_check_has_no_room():
    with mock.patch.object(np, "isfinite", side_effect=MemoryError):
        pk.roi_align(np.ones((1, 1, 4, 9)), np.zeros((1000, 5)), 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda: pk.rms_norm(torch.ones(1).expand(2**36, 2**14)),
        lambda: pk.to_numpy(torch.ones(1).expand(2**50)),
        lambda: pk.roi_align(np.ones((1, 1, 4, 4)), np.broadcast_to(0, (2**48, 5)), 1),
        _boxes_whose_check_has_no_room,
    ],
    ids=["result", "to_numpy", "converted boxes", "checked boxes"],
)
def test_a_lack_of_host_memory_is_the_librarys_error(call):
    with pytest.raises(pk.DeviceError, match="host is out of memory") as caught:
        call()
    assert isinstance(caught.value, MemoryError)
