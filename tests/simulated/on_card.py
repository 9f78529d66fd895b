"""What runs in a process whose only GPU is simulated. Nothing executes there, so no result counts.

The driver does check every build, argument and launch.
"""

import tempfile
import warnings
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import dpctl
import dpctl.memory
import dpnp
import harness
import numpy as np
import pyopencl as cl
import pytest
from contract_harness import MAIN_CASES, arguments, dtypes, moved, nth, own_registry, run

import portable_kernels as pk
from portable_kernels import extend, topopt
from portable_kernels.backends.opencl import bound_plan as opencl_plan
from portable_kernels.backends.opencl import runtime
from portable_kernels.backends.opencl.resident import OpenCLResident
from portable_kernels.backends.sycl import bound_plan as sycl_plan
from portable_kernels.backends.sycl import ocloc
from portable_kernels.backends.sycl import target as sycl
from portable_kernels.backends.sycl.compiler import profile_of
from portable_kernels.backends.sycl.stream import SyclStream
from portable_kernels.backends.tables import ConstantBuffer
from portable_kernels.device.profile import stored_profiles
from portable_kernels.extend import Array, Call
from portable_kernels.planning.plan import Schedule

LEVEL_ZERO = "level_zero:gpu"


@contextmanager
def watching():
    """Counts each backend's launches, and the copies of all but an operator's own constants."""
    seen = Counter()

    def count(patch, owner, name, label):
        original = getattr(owner, name)
        patch.setattr(owner, name, lambda *a, **k: seen.update([label]) or original(*a, **k))

    def upload_constant(*parts, at=ConstantBuffer.at):
        before, operand = seen["copies"], at(*parts)
        seen["copies"] = before
        return operand

    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # of a fallback
        patch.setattr(ConstantBuffer, "at", upload_constant)
        count(patch, opencl_plan.Kernel, "enqueue", "opencl")
        count(patch, opencl_plan.Kernel, "enqueue_without_event", "opencl")
        count(patch, sycl_plan.Kernel, "enqueue", "sycl")
        for owner, name in ((cl, "enqueue_copy"), (SyclStream, "read"), (SyclStream, "write")):
            count(patch, owner, name, "copies")
        yield seen


def _assert_launches(case, arrays, backend):
    """Of a first call and a repeated one. Returns the number of copies."""
    planned = pk.plan(case.op, *arrays, **case.keywords)
    with watching() as seen:
        run(case, arrays)
        run(case, arrays)
    assert seen[backend] >= 2 * len(planned.launches) > 0, (case.op, seen)
    assert not seen["opencl" if backend == "sycl" else "sycl"], (case.op, seen)
    return seen["copies"]


def _cases(turn):
    """Every operator, forward and backward. The dtypes take turns, also from card to card."""
    profile = pk.devices()[0].profile
    for number, case in enumerate(MAIN_CASES, turn):
        yield (
            case,
            arguments(case, nth([d for d in dtypes(case, profile) if d != "bfloat16"], number)),
        )


def _in_own_lines(array):
    """Of two arrays that happen to share a cache line, one is rightly copied."""
    memory = np.empty(array.nbytes + 128, np.uint8)
    own = np.ndarray(array.shape, array.dtype, memory, 64, np.empty_like(array).strides)
    own[...] = array
    return own


def operators_on_opencl(turn):
    with own_registry():
        for case, arrays in _cases(turn):
            resident = moved(case, arrays, pk.to_device)
            assert _assert_launches(case, resident, "opencl") == 0, case.op
            resident[0].queue.finish()
            copies = _assert_launches(case, moved(case, arrays, _in_own_lines), "opencl")
            assert (copies == 0) == (pk.devices()[0].kind == "integrated"), (case.op, copies)


def operators_on_level_zero(turn):
    from stand_in_xpu import StandInXpu

    assert not ocloc.is_installed()
    queue = dpctl.SyclQueue(LEVEL_ZERO)
    with own_registry():
        for case, arrays in _cases(turn):
            resident = moved(case, arrays, partial(dpnp.asarray, sycl_queue=queue))
            assert _assert_launches(case, resident, "sycl") == 0, case.op
        queue.wait()
        with pytest.MonkeyPatch.context() as patch:
            xpu = StandInXpu(patch, LEVEL_ZERO)
            for case, arrays in _cases(turn):
                _assert_launches(case, moved(case, arrays, xpu.tensor), "sycl")
            xpu.queue.wait()
    assert "libze_validation_layer" in Path("/proc/self/maps").read_text()


def _optimize(device):
    problem = topopt.load("cantilever", shape=(24, 12, 8)).problem
    return topopt.optimize(problem, 0.4, projection=True, max_iterations=2, device=device)


def optimiser():
    """Its loops need numbers, so it is given those that a CPU computes with the card's programs."""
    card, intel = pk.devices()[0], harness.find_device("intel")
    disguised = replace(intel, profile=card.profile)
    runtime._own[disguised] = runtime.Runtime(
        cl.Context([intel._handle]), intel._handle, card.profile
    )
    answers, launches, read, bind = [], [], OpenCLResident.read, OpenCLResident.bind

    def record(*parts):
        answers.append(read(*parts))
        return answers[-1].copy()

    def replay(*parts):
        read(*parts)
        return answers.pop(0)

    def note(self, launch, regions):
        launches.append((launch, regions))
        return bind(self, launch, regions)

    with mock.patch.object(OpenCLResident, "read", record), watching() as on_cpu:
        _optimize(disguised)
    with mock.patch.multiple(OpenCLResident, read=replay, bind=note), watching() as on_card:
        _optimize(card)
    assert not answers
    assert on_card["opencl"] == on_cpu["opencl"] > 100
    _launch_on_level_zero(launches)


def _launch_on_level_zero(launches):
    """The optimiser has only OpenCL's backend. This shows that its kernels do not need that."""
    queue = dpctl.SyclQueue(LEVEL_ZERO, property="in_order")
    memory = dpctl.memory.MemoryUSMDevice(2**24, queue=queue)
    for launch, regions in launches:
        arrays = dict.fromkeys(map(str, range(len(regions))), memory._pointer)
        schedule = Schedule((replace(launch, arrays=tuple(arrays)),), {})
        sycl._compiler_of(queue).bind(schedule).launch(queue, arrays)
    queue.wait()


def profiles(name):
    card = pk.devices()[0]
    through_sycl = profile_of(dpctl.SyclDevice(LEVEL_ZERO))
    assert through_sycl == replace(card.profile, through_sycl=True)
    if name is None:
        assert (card.kind, card.profile.subgroup_sizes) == ("integrated", (8, 16, 32))
        return
    # The stored ones describe later drivers, which add float atomics, and the real cards' memory.
    stored = stored_profiles()[name]
    own = ["name", "compile_target", "float_atomics"]
    if name == "max-1550":
        own.append("max_allocation")
    assert replace(card.profile, **{key: getattr(stored, key) for key in own}) == stored


def _declare(folder, source, group_size=32):
    path = Path(folder, "own.cl")
    path.write_text(source)

    def launches(build, _, config):
        build.add(path, "own", items=group_size, group_size=group_size)

    @extend.operator(planner=extend.planner(launches))
    def own(x: Array):
        return Call({"y": x.like()}, None)

    return own


def failures():
    """The first source fails in the front end, and the second only in Level Zero's own build."""
    x, head = dpnp.ones(32, dtype="f4", device=LEVEL_ZERO), "kernel void own(INPUT(x), OUTPUT(y))"
    sources = {
        f"{head} {{\n  nothing = 1;\n}}": r"(?s)^own: .*own\.cl:2:.*undeclared",
        f"__attribute__((intel_reqd_sub_group_size(64))) {head} {{}}": "(?s)^own: .*group size",
    }
    for source, words in sources.items():
        with tempfile.TemporaryDirectory() as folder, pytest.raises(pk.DeviceError, match=words):
            _declare(folder, source)(x)


def refusal():
    """The driver does check a launch: it refuses memory that it did not allocate."""
    queue, x = dpctl.SyclQueue(LEVEL_ZERO, property="in_order"), np.ones((4, 64), "f4")
    plan = pk.plan("rms_norm", x, backend="sycl")
    bound = sycl._compiler_of(queue).bind(plan)
    arrays = dict.fromkeys(plan.launches[0].arrays, 0)
    bound.launch(queue, arrays)
    with pytest.raises(pk.DeviceError, match="refused"):
        bound.launch(queue, arrays, sizes=[((7,), plan.launches[0].sizes[1])])


def without_opencl():
    cpu, gpu = pk.devices()
    assert (cpu.kind, gpu.platform) == ("cpu", "Level Zero")
    x = np.ones((4, 64), "f4")
    for keywords, backend in (
        ({}, None),
        ({"backend": "sycl"}, "sycl"),
        ({"device": "gpu"}, "sycl"),
    ):
        with watching() as seen:
            pk.rms_norm(x, **keywords)
        assert seen["sycl"] == (backend == "sycl")
        assert pk.plan("rms_norm", x, **keywords).device == (gpu if backend else cpu).name
    for call in (partial(pk.to_device, x), _optimize):
        with pytest.raises(pk.InputError, match="has only Level Zero; install"):
            call(gpu)


def without_any_compiler():
    x = dpnp.ones((4, 64), dtype="f4", device=LEVEL_ZERO)
    with pytest.warns(UserWarning, match="through the host") as caught:
        assert type(pk.rms_norm(x)) is dpnp.ndarray
    assert all(d.name in str(caught[0].message) for d in pk.devices())
    boxes = dpnp.zeros((1, 5), dtype="f4", device=LEVEL_ZERO)
    with watching() as seen:
        pk.roi_align(x.reshape(1, 1, 4, 64), boxes, 2)
    assert (seen["sycl"] > 0, seen["copies"]) == (True, 0)


def zero_copy():
    pk.rms_norm(np.ones((1000, 513), "f4"), np.ones(513, "f4"))
