"""The CUDA backend on CPU tensors, with a driver that only writes down what it is to launch."""

import ctypes
from types import SimpleNamespace

import harness

from portable_kernels import dispatch
from portable_kernels.backends.target import C_TYPES
from portable_kernels.device.profile import Identity, stored_profiles

torch = harness.need("torch")
driver = harness.need("cuda.bindings.driver", x86_only=True)

from portable_kernels.backends.cuda import bound_plan  # noqa: E402
from portable_kernels.backends.torch_stream import TensorCall, TorchStream  # noqa: E402

STREAM = 0


class FakeGpu(TorchStream):
    """It is its own compiler and driver. Tests that use it need `lookup.reload()` around them."""

    def __init__(self, monkeypatch, name):
        super().__init__(self, torch.device("cpu"), lambda: STREAM)
        self.profile, self.identity = stored_profiles()[name], Identity("fake", name, "")
        self.launched, self.bound = [], 0
        self._functions = []
        monkeypatch.setattr(bound_plan, "driver", SimpleNamespace(cuCtxGetCurrent=lambda: (0, 1)))
        monkeypatch.setattr(bound_plan, "launch_function", lambda: self._launch)
        monkeypatch.setattr(dispatch, "_target", lambda *arguments: self)
        monkeypatch.setattr(
            dispatch, "bind_first", lambda _, plans, large: self._build(next(plans))
        )

    def _build(self, plan):
        self._functions += plan.launches
        kernels = [bound_plan.Kernel(None, id(launch), launch) for launch in plan.launches]
        return bound_plan.BoundPlan(plan, kernels, 0, 1)

    def bind(self, request, prepare, passed):
        self.bound += 1
        return TensorCall(self, prepare(request.layouts, False), request, passed)

    def run(self, request, prepare):
        raise NotImplementedError("the call took the general path")

    def _launch(self, block, function, parameters, extra):
        """Reads the arguments as the driver does, by the types of the kernel that was built."""
        built = next(launch for launch in self._functions[::-1] if id(launch) == function.value)
        config = driver.CUlaunchConfig(_ptr=ctypes.addressof(block))
        sizes = [
            getattr(config, f"{part}Dim{axis}") for part in ("grid", "block") for axis in "XYZ"
        ]
        assert (config.sharedMemBytes, config.numAttrs, extra) == (0, 0, None)
        assert int(config.hStream) == STREAM
        types = [ctypes.c_uint64] * 2 * len(built.arrays) + [C_TYPES[s.type] for s in built.scalars]
        values = [kind.from_address(at).value for kind, at in zip(types, parameters, strict=True)]
        count = 2 * len(built.arrays)
        assert not any(values[1:count:2])
        arrays = dict(zip(built.arrays, values[:count:2], strict=True))
        self.launched.append(
            SimpleNamespace(arrays=arrays, facts=(built.form, sizes, values[count:]))
        )
        return 0


def facts_of(launch):
    """What the driver should get for a planned launch."""
    groups = [n // size for n, size in zip(launch.global_size, launch.local_size, strict=True)]
    sizes = [*(*groups, 1, 1)[:3], *(*launch.local_size, 1, 1)[:3]]
    return (
        launch.form,
        sizes,
        [C_TYPES[scalar.type](scalar.value).value for scalar in launch.scalars],
    )
