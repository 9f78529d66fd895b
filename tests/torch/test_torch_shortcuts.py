"""A call's shortcut serves it, and declines every other."""

from unittest import mock

import harness
import numpy as np
import pytest
from harness import assert_close
from torch_harness import on_each, random, torch

import portable_kernels as pk
from portable_kernels.ops.norm import reference

pytestmark = pytest.mark.usefixtures("tuning_file")  # which also forgets all shortcuts


def takes_a_shortcut(function, call):
    operator = harness.find(function.__name__)
    with mock.patch.object(operator, "_call", side_effect=operator._call) as slow:
        call()
    return not slow.called


@pytest.fixture
def warm(place, best):
    """x and a weight, for which rms_norm has a shortcut that takes other numbers of rows too."""
    if place == "cpu" and best is not harness.find_device("intel"):
        pytest.skip("CPU tensors have shortcuts only on Intel's CPU runtime")
    x, weight = random((12, 64), place), random(64, place)
    for rows in (4, 5, 6, 7):
        pk.rms_norm(x[:rows], weight)
    assert takes_a_shortcut(pk.rms_norm, lambda: pk.rms_norm(x[:8], weight))
    return x[:8], weight


def wanted(x, weight=None, **keywords):
    return reference.rms_norm(
        pk.to_numpy(x), None if weight is None else pk.to_numpy(weight), **keywords
    )


@on_each
def test_other_arrays_and_settings(warm):
    x, weight = warm
    shifted = x.new_empty(x.numel() + 1)[1:].view_as(x).copy_(x)
    for other in (
        torch._neg_view(x),
        x[::2],
        x.T.contiguous().T,
        shifted,
        x.half(),
        x[None],
        x[:1],
    ):
        assert_close(pk.rms_norm(other, weight), wanted(other.resolve_neg(), weight))
    assert_close(pk.rms_norm(x), wanted(x))
    assert_close(pk.rms_norm(x, weight=weight, eps=0.5), wanted(x, weight, eps=0.5))
    assert pk.rms_norm(x, weight, out=shifted) is shifted
    assert pk.rms_norm(x[:0], weight).shape == (0, 64)


@on_each
def test_errors_are_those_of_a_first_call(warm):
    x, weight = warm
    with pytest.raises(TypeError, match=r"^rms_norm\(\) takes from 1 to 2"):
        pk.rms_norm(x, weight, 1e-6)
    with pytest.raises(pk.InputError, match="not an axis"):
        pk.rms_norm(x, weight, axis=-1.0)
    with pytest.raises(pk.InputError, match="no entry"):
        pk.rms_norm(x, weight, config={"nothing": 1})
    weight.untyped_storage().resize_(252)
    with pytest.raises(pk.InputError, match="no memory for its elements"):
        pk.rms_norm(x, weight)


@on_each
def test_tracers_and_transforms_see_the_call(warm):
    from torch.fx.experimental.proxy_tensor import make_fx

    x, weight = warm
    for trace in (
        make_fx(lambda x: pk.rms_norm(x, weight)),
        lambda x: torch.jit.trace(lambda x: pk.rms_norm(x, weight), x),
    ):
        assert_close(trace(x)(2 + x), wanted(2 + x, weight))
    compiled = torch.compile(lambda x: pk.rms_norm(x, weight), backend="eager", fullgraph=True)
    assert_close(compiled(x), wanted(x, weight))
    dx = torch.func.grad(lambda x: pk.rms_norm(x, weight).sum())(x)
    ones = np.ones(x.shape)
    assert_close(
        dx, reference.rms_norm_backward(pk.to_numpy(x), ones, pk.to_numpy(weight))[0], gradient=True
    )
    with (forward_ad := torch.autograd.forward_ad).dual_level():
        y = pk.rms_norm(forward_ad.make_dual(x, x), weight)
        assert forward_ad.unpack_dual(y).tangent is not None
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        pk.rms_norm(x, weight)
    assert "portable_kernels::rms_norm" in [event.name for event in profile.events()]


@on_each
def test_gradients_in_and_out_of_grad_mode(warm):
    x, weight = (tensor.clone().requires_grad_() for tensor in warm)
    for _ in range(4):
        with torch.no_grad():
            assert not pk.rms_norm(x, weight).requires_grad
        y = pk.rms_norm(x, weight)
        found = torch.autograd.grad(y, (x, weight), y)
        assert_close(
            found, reference.rms_norm_backward(*map(pk.to_numpy, (x, y, weight))), gradient=True
        )
    assert takes_a_shortcut(pk.rms_norm, lambda: pk.rms_norm(x, weight))
    assert takes_a_shortcut(
        harness.find("rms_norm_backward"), lambda: pk.rms_norm(x, weight).backward(y)
    )


def test_numpy_arrays(intel):
    x = harness.random((12, 64))
    for rows in (4, 5, 6, 7):
        pk.mvn(x[:rows], 1, device=intel)
    for axes in (1, (1,), [1]):
        assert takes_a_shortcut(pk.mvn, lambda axes=axes: pk.mvn(x[:8], axes, device=intel))
    others = [
        x[7::-1],
        x[:8].astype(">f4"),
        x[:8].view("i4").astype("f8"),
        x.ravel()[1:513].reshape(8, 64),
    ]
    for other in others:
        assert_close(pk.mvn(other, 1, device=intel), reference.mvn(other, (1,)))
    assert_close(pk.mvn(x[:8], iter([0]), device=intel), reference.mvn(x[:8], (0,)))
    with pytest.raises(pk.InputError, match="masked"):
        pk.mvn(np.ma.array(x[:8]), 1, device=intel)


def test_a_gpus_shortcut_launches_each_sizes_own_plan(monkeypatch):
    from fake_gpu import FakeGpu, facts_of

    gpu, x, weight, short = FakeGpu(monkeypatch, "h100"), torch.ones(300, 768), torch.ones(768), 0
    for rows in [*range(2, 300), 7, 150]:
        part, gpu.launched = x[:rows], []
        short += takes_a_shortcut(pk.layer_norm, lambda part=part: pk.layer_norm(part, weight))
        (launch,) = pk.plan("layer_norm", part, weight, device="h100").launches
        assert [made.facts for made in gpu.launched] == [facts_of(launch)]
        assert gpu.launched[0].arrays["weight"] == weight.data_ptr()
    assert short > 270
