"""Each private name of torch's that the package uses still means what it did."""

import re

import harness
import pytest
from torch_harness import torch

internals = harness.need("portable_kernels.backends.arrays.torch_internals")


def during(run, question):
    """What `question` answers within a function of one tensor that `run` calls."""
    answers = []
    run(lambda x: answers.append(question()) or x.sum())
    return answers[0]


def with_dispatch_mode(function):
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False):
        function(torch.ones(2))


def with_dual_level(function):
    with torch.autograd.forward_ad.dual_level():
        function(torch.ones(2))


def before_dispatch(function):
    from torch.fx.experimental.proxy_tensor import make_fx

    make_fx(function, pre_dispatch=True)(torch.ones(2))


def with_profiler(function):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]):
        function(torch.ones(2))


OBSERVERS = {
    "profiler": with_profiler,
    "nothing": lambda function: function(torch.ones(2)),
    "mode": with_dispatch_mode,
    "vmap": lambda function: torch.vmap(function)(torch.ones(2, 2)),
    "dual": with_dual_level,
    "trace": lambda function: torch.jit.trace(function, torch.ones(2), check_trace=False),
    "pre-dispatch": before_dispatch,
}


@pytest.mark.parametrize("name", OBSERVERS)
def test_what_observes_a_call(name):
    run = OBSERVERS[name]
    assert during(run, internals.is_observed) == (name != "nothing")
    assert during(run, internals.is_transformed) == (name == "vmap")
    assert during(run, internals.is_in_forward_mode) == (name == "dual")


@pytest.mark.parametrize("name", OBSERVERS)
def test_a_shortcut_sees_what_observes_a_call(name):
    x = torch.ones(2)
    is_alike = internals.tensor_guard([x], [[2]], [[1]])
    is_seen = during(OBSERVERS[name], lambda: internals.has_mode_or_tangents() or not is_alike(x))
    assert is_seen == (name != "nothing")


def test_which_transforms_take_a_function():
    assert during(OBSERVERS["vmap"], internals.takes_functions)
    functionalized = lambda function: torch.func.functionalize(function)(torch.ones(2))  # noqa: E731
    assert not during(functionalized, internals.takes_functions)


def test_tangents_can_be_turned_on_again():
    with torch.autograd.forward_ad._set_fwd_grad_enabled(False), internals.with_tangents():
        assert torch.autograd.forward_ad._is_fwd_grad_enabled()


def test_global_hooks():
    assert not internals.has_global_module_hooks()
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: None):
        assert internals.has_global_module_hooks()


@pytest.mark.parametrize(
    "hook", ["forward_hook", "forward_pre_hook", "full_backward_hook", "full_backward_pre_hook"]
)
def test_a_modules_hooks(hook):
    layer = torch.nn.SiLU()
    assert not internals.has_hooks(layer)
    getattr(layer, f"register_{hook}")(lambda *_: None)
    assert internals.has_hooks(layer)


def test_dispatch_modes_can_be_left():
    def question():
        with internals.without_dispatch_modes():
            return internals.is_observed()

    assert (
        during(with_dispatch_mode, internals.is_observed),
        during(with_dispatch_mode, question),
    ) == (True, False)


def test_the_suggested_format():
    x = torch.ones(2, 3, 3, 8).permute(0, 3, 1, 2)[:, :4]
    assert internals.suggested_format(x) == torch.channels_last


def test_what_is_a_plain_tensor():
    seen = []

    class Asking(torch.nn.Module):
        def forward(self, x):
            seen.append((type(x) is torch.Tensor, internals.is_plain(x)))
            return x + 1

    torch.export.export(Asking(), (torch.ones(2),))
    assert seen == [(False, True)]
    assert not internals.is_plain(torch.ones(2).as_subclass(type("Own", (torch.Tensor,), {})))


def test_what_a_tensor_guard_tells_apart():
    x = torch.ones(4, 6, dtype=torch.cfloat)
    is_alike = internals.tensor_guard([x], [[None, 6]], [[6, 1]])
    assert is_alike(x[1:])
    others = [x.conj(), torch._neg_view(x), x.cdouble(), x.to("meta"), x[0], x[:, :5], x[::2], None]
    others += [x.clone().requires_grad_(), torch.nn.Parameter(x, False), x.to_sparse(), x.numpy()]
    assert [is_alike(other) for other in others] == [False] * len(others)


def test_an_empty_tensor_without_the_dispatcher():
    y = internals.empty_on_cpu((2, 3), (1, 2), torch.half)
    assert (y.shape, y.stride(), y.dtype, y.is_cpu) == ((2, 3), (1, 2), torch.half, True)
    assert y.resize_(100).untyped_storage().nbytes() == 200


def test_exporting_is_told_from_compiling():
    class Module(torch.nn.Module):
        def forward(self, x):
            return x + internals.is_exporting()

    x = torch.zeros(1)
    assert torch.compile(Module(), backend="eager", fullgraph=True)(x).item() == 0
    assert torch.export.export(Module(), (x,), strict=True).module()(x).item() == 1


def test_a_trace_can_be_left():
    def question():
        with internals.outside_jit_trace():
            inside = torch.jit.is_tracing()
        return inside, torch.jit.is_tracing()

    assert during(OBSERVERS["trace"], question) == (False, True)


def test_a_compiled_backward_pass_can_be_repeated():
    x = torch.ones(3, requires_grad=True)
    with internals.without_donated_buffers():
        y = torch.compile(lambda x: x.sin().exp().sum(), backend="aot_eager")(x)
        first, second = (torch.autograd.grad(y, x, retain_graph=True)[0] for _ in "ab")
    assert torch.equal(first, second)


def test_any_requires_grad():
    assert internals.any_requires_grad(None, torch.ones(1, requires_grad=True))
    assert not internals.any_requires_grad(None, torch.ones(1))


def test_a_storage_counts_its_tensors():
    tensor = torch.ones(4)
    storage = tensor.untyped_storage()
    assert not internals.has_no_tensor(storage)
    del tensor
    assert internals.has_no_tensor(storage)


def test_the_ragged_axis():
    parts = [torch.ones(2, 3, 4), torch.ones(5, 3, 4)]
    nested = torch.nested.nested_tensor(parts, layout=torch.jagged)
    assert (internals.ragged_axis(nested), internals.ragged_axis(nested.transpose(1, 2))) == (1, 2)


def test_the_plain_apply_records_a_gradient():
    class Double(torch.autograd.Function):
        forward = backward = staticmethod(lambda ctx, x: 2 * x)

    x = torch.ones(1, requires_grad=True)
    y = internals.plain_apply(Double)(x)
    assert (y.grad_fn.name(), torch.autograd.grad(y, x)[0].item()) == ("DoubleBackward", 2)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no NVIDIA GPU")
def test_the_current_cuda_stream():
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        assert internals.cuda_stream_getter(0)() == stream.cuda_stream


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no NVIDIA GPU")
@pytest.mark.parametrize("current", [0, 1])
def test_an_empty_cuda_tensor_whichever_gpu_is_current(current, monkeypatch):
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: current)
    y = internals.cuda_allocator(device := torch.device("cuda", 0), torch.half)((2, 3), (1, 2))
    monkeypatch.undo()
    assert (y.shape, y.stride(), y.dtype, y.device) == ((2, 3), (1, 2), torch.half, device)
    assert y.resize_(100).untyped_storage().nbytes() == 200


def test_no_other_module_uses_a_private_name():
    private = re.compile(r"(?<![\w.\"])(torch|forward_ad)(\.\w+)*\._[a-zA-Z]")
    files = (harness.ROOT / "portable_kernels").rglob("*.py")
    assert [f.name for f in files if private.search(f.read_text())] == ["torch_internals.py"]
