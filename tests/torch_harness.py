"""What the tests on torch tensors share. Each GPU that torch finds joins the CPU by itself."""

from contextlib import contextmanager
from unittest import mock

import harness
import pytest

import portable_kernels as pk

torch = harness.need("torch")
torch_arrays = harness.need("portable_kernels.backends.arrays.torch_arrays")

GPUS = [kind for kind in ("cuda", "xpu") if getattr(torch, kind).is_available()]
on_each = pytest.mark.parametrize("place", ["cpu", *GPUS])
on_each_gpu = pytest.mark.parametrize(
    "place", GPUS or [pytest.param(None, marks=pytest.mark.skip(reason="torch finds no GPU"))]
)

CALLS = {
    "rms_norm": ("rms_norm", {}),
    "rms_norm of two axes": ("rms_norm", {"axis": 1}),
    "add_rms_norm": ("add_rms_norm", {}),
    "layer_norm": ("layer_norm", {}),
    "mvn": ("mvn", {"axes": (0, 2)}),
    "mvn outside": ("mvn", {"axes": 1, "eps": 0.1, "eps_mode": "outside_sqrt"}),
    "mvn of the mean": ("mvn", {"axes": [1], "normalize_variance": False}),
}


def tensor(array, place, grad=False):
    return torch_arrays.from_numpy(array, array.dtype.name, place).requires_grad_(grad)


def random(shape, place, dtype="float32", seed=0, grad=False):
    return tensor(harness.random(shape, dtype, seed), place, grad)


def make_call(name, place, dtype="float32", shape=(3, 5, 16), grad=True):
    """A function of tensors, and tensors for it."""
    op, keywords = CALLS[name]
    if dtype == "float64" and place == "xpu" and not torch.xpu.get_device_properties().has_fp64:
        pytest.skip("the GPU has no float64")
    arrays, run = harness.arguments(op, shape, dtype, **keywords), getattr(pk, op)
    return lambda *tensors: run(*tensors, **keywords), [tensor(a, place, grad) for a in arrays]


def verify(name, function, tensors, incoming=None):
    """Compares the results and all gradients with the references."""
    op, keywords = CALLS[name]
    results, arrays = harness.as_tuple(function(*tensors)), list(map(pk.to_numpy, tensors))
    assert {(y.dtype, y.device) for y in results} == {(tensors[0].dtype, tensors[0].device)}
    wanted = harness.as_tuple(harness.find(op).reference(*arrays, **keywords))
    harness.assert_close(results, wanted)
    x, count = tensors[0], len(results)
    if incoming is None:
        incoming = [random(x.shape, x.device, arrays[0].dtype.name, 9 + k) for k in range(count)]
    kept = wanted[1] if count > 1 else arrays[0]
    arguments = [kept, *map(pk.to_numpy, incoming), *arrays[count:]]
    dx, *others = harness.as_tuple(harness.find(op).backward.reference(*arguments, **keywords))
    gradients = torch.autograd.grad(results, tensors, incoming)
    harness.assert_close(gradients, (dx,) * count + tuple(others), gradient=True)


@contextmanager
def _noting(note):
    """Gives a list with `note(operator's name, settings, placement)` for each call of a kernel."""
    from portable_kernels.core.declaration import _declared
    from portable_kernels.core.tensors.eager import EagerCalls

    calls, run = [], EagerCalls.run

    def noting(self, tensors, description, settings, place, out=None, direct=True):
        results = run(self, tensors, description, settings, place, out, direct=False)
        calls.append(note(self._declaration.name, settings, place))
        return results

    for declaration in _declared.values():
        declaration.shortcuts.clear()
    with mock.patch.object(EagerCalls, "run", noting):
        yield calls


def operators_run():
    """Gives a list that gets the name and the settings of each operator that runs within."""
    return _noting(lambda name, settings, _: (name, tuple(settings)))


@contextmanager
def kernels_run(expected=True):
    """Fails unless a call within reaches the kernels, or if not `expected`, none does.

    It gives a list that gets the operator's device for each such call.
    """
    from portable_kernels.core import placement
    from portable_kernels.device.discovery import select

    with _noting(lambda *call: select(placement.decode(call[-1])[0])) as calls:
        yield calls
    assert bool(calls) == expected
