"""The public functions on torch tensors: results, gradients, and torch's machinery around them."""

import harness
import numpy as np
import pytest
from harness import assert_close
from torch_harness import CALLS, make_call, on_each, random, tensor, torch, verify

import portable_kernels as pk
from portable_kernels.ops.norm import reference

each_call = pytest.mark.parametrize("name", CALLS)
each_operator = pytest.mark.parametrize("name", harness.NORMS)


@on_each
@each_operator
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_results_and_gradients(place, name, dtype):
    verify(name, *make_call(name, place, dtype))


@on_each
@each_call
def test_gradcheck(place, name):
    assert torch.autograd.gradcheck(*make_call(name, place, "float64", (2, 3, 4)))


class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        if op.namespace == "portable_kernels":
            self.calls.append((op, arguments))
        return op(*arguments, **(keywords or {}))


@on_each
@each_operator
def test_opcheck(place, name):
    function, (x, *rest) = make_call(name, place)
    x = x.detach().transpose(0, 1).contiguous().transpose(0, 1).requires_grad_()
    with Recorder() as recorder:
        sum(y.square().sum() for y in harness.as_tuple(function(x, *rest))).backward()
    assert [op._opname for op, _ in recorder.calls] == [name, f"{name}_backward"]
    for (op, arguments), grad in zip(recorder.calls, (True, False), strict=True):
        leaves = [a.detach().requires_grad_(grad) if torch.is_tensor(a) else a for a in arguments]
        assert set(torch.library.opcheck(op, leaves).values()) == {"SUCCESS"}


@on_each
@each_call
def test_compiling_with_dynamic_shapes(place, name):
    torch.compiler.reset()
    function = make_call(name, place)[0]
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    verify(name, compiled, make_call(name, place)[1])
    with torch.compiler.set_stance("fail_on_recompile"):
        verify(name, compiled, make_call(name, place, shape=(7, 6, 16))[1])


@on_each
@pytest.mark.slow
def test_inductor_as_the_first_use(place):
    code = f"""
        import torch
        def block(x, weight):
            y, total = pk.add_rms_norm(x.transpose(0, 1), x.sin().transpose(0, 1), weight)
            return (pk.layer_norm(y * 2, weight, weight).cos() + pk.mvn(total, 0)).square().sum()
        compiled = torch.compile(block, fullgraph=True, dynamic=True)
        for rows in (5, 9):
            leaves = [torch.randn(s).to("{place}").requires_grad_() for s in ((rows, 3, 16), 16)]
            found, wanted = (torch.autograd.grad(f(*leaves), leaves) for f in (compiled, block))
            torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4)
        print("same")
    """
    trusting = {"TORCHINDUCTOR_VEC_ISA_OK": 1}  # or it compiles a probe of each instruction set
    assert harness.python(code, env=trusting).strip() == "same"


def test_compiling_with_the_common_keywords(cpu):
    x, out = random((4, 16), "cpu"), torch.empty(4, 16)

    def function(x, out, config):
        y = pk.rms_norm(x, device=cpu, backend="opencl", config=config)
        return pk.rms_norm(y, device="cpu", out=out)

    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    with pytest.raises(pk.InputError, match="vector=3"):
        compiled(x, out, {"vector": 3})
    compiled(x, out, {"vector": 2})
    assert_close(out, reference.rms_norm(reference.rms_norm(x.numpy())))


@pytest.mark.parametrize("strict", [False, True])
def test_a_numpy_weight_compiles_and_is_refused_by_export(strict):
    x, weight = harness.arguments("rms_norm", (3, 8))

    class Norm(torch.nn.Module):
        def forward(self, x):
            return pk.rms_norm(x, weight)

    compiled = torch.compile(Norm(), backend="eager", fullgraph=True)
    assert_close(compiled(tensor(x, "cpu")), reference.rms_norm(x, weight))
    with pytest.raises((pk.InputError, torch._dynamo.exc.Unsupported), match="weight is a NumPy"):
        torch.export.export(Norm(), (tensor(x, "cpu"),), strict=strict)


def test_compiling_sizes_that_depend_on_data():
    x = random((8, 16), "cpu")
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        y = torch.compile(
            lambda x: pk.rms_norm(x[x[:, 0] > 0][:, :9]), backend="eager", fullgraph=True
        )(x)
    assert_close(y, reference.rms_norm(x[x[:, 0] > 0][:, :9].numpy()))


@on_each
def test_autocast_keeps_the_dtype_of_x(place):
    function, (x, weight, bias) = make_call("layer_norm", place)
    with torch.autocast(place, torch.bfloat16):
        verify("layer_norm", function, [x, weight, bias])
        verify("layer_norm", function, [x.detach().bfloat16().requires_grad_(), weight, bias])


@on_each
def test_inference_mode(place):
    function, tensors = make_call("layer_norm", place)
    wanted = reference.layer_norm(*map(pk.to_numpy, tensors))
    with torch.inference_mode():
        y, x = function(*tensors), tensors[0].clone()
        assert_close(pk.layer_norm(x, *tensors[1:], out=x), wanted)
    assert y.is_inference()
    assert_close(y, wanted)


@on_each
@pytest.mark.parametrize("name", ["mvn", "mvn outside", "rms_norm of two axes"])
def test_channels_last(place, name):
    function, (x, *rest) = make_call(name, place, shape=(2, 8, 5, 3))
    x = x.detach().contiguous(memory_format=torch.channels_last).requires_grad_()
    assert function(x, *rest).stride() == x.stride()
    verify(name, function, [x, *rest])


@on_each
@each_operator
def test_expanded_and_lazily_negated_tensors(place, name):
    function, tensors = make_call(name, place)
    count, shape = 2 if name == "add_rms_norm" else 1, tensors[0].shape
    verify(name, function, tensors, [random(16, place, seed=5).expand(shape)] * count)
    verify(name, function, tensors, [torch.ones((), device=place).expand(shape)] * count)
    negated = [torch.complex(t, t).conj().imag for t in tensors]
    assert all(t.is_neg() for t in negated)
    assert np.array_equal(pk.to_numpy(negated[0]), -pk.to_numpy(tensors[0]))
    verify(name, function, negated, [negated[0].detach()] * count)


@on_each
def test_a_gradient_that_is_a_lazy_zero(place):
    x = random((4, 16), place, grad=True)
    pk.rms_norm(x).sgn().sum().backward()
    assert not x.grad.any()


@on_each
@pytest.mark.parametrize("trained", [0, 1, 2])
def test_only_one_argument_is_trained(place, trained):
    function, tensors = make_call("layer_norm", place, grad=False)
    tensors[trained].requires_grad_()
    dy = random((3, 5, 16), place, seed=9)
    function(*tensors).backward(dy)
    x, *parameters = map(pk.to_numpy, tensors)
    wanted = reference.layer_norm_backward(x, pk.to_numpy(dy), *parameters)[trained]
    assert_close(tensors[trained].grad, wanted, gradient=True)


@on_each
@pytest.mark.parametrize("used", [0, 1])
def test_one_result_of_add_rms_norm_is_unused(place, used):
    function, tensors = make_call("add_rms_norm", place, "float64", (2, 4))
    assert torch.autograd.gradcheck(lambda *tensors: function(*tensors)[used], tensors)


@on_each
@pytest.mark.parametrize("shape", [(0, 8), (4, 0)])
def test_empty_tensors(place, shape):
    function, tensors = make_call("layer_norm", place, shape=shape)
    function(*tensors).sum().backward()
    assert [t.grad.shape for t in tensors] == [t.shape for t in tensors]
    assert not any(t.grad.any() for t in tensors)


def test_subtracting_the_mean_has_a_second_derivative():
    function, tensors = make_call("mvn of the mean", "cpu", "float64", (2, 3, 4))
    assert torch.autograd.gradgradcheck(lambda x: function(x).square(), tensors)


class _Residual(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.LayerNorm(16)

    def forward(self, x):
        return x + self.norm(x)


@on_each
@pytest.mark.parametrize("way", ["export", "trace", "op"])
def test_no_tangent_is_dropped_where_the_op_is_called(place, way):
    model, x = pk.torch.convert(_Residual().to(place)), random((4, 16), place)
    made = {
        "export": lambda: torch.export.export(model, (x,)).module(),
        "trace": lambda: torch.jit.trace(lambda x: x + pk.layer_norm(x), x),
        "op": lambda: (
            lambda x: x + torch.ops.portable_kernels.layer_norm(x, None, None, 1e-5, 1, "")
        ),
    }[way]()
    forward_ad = torch.autograd.forward_ad
    with pytest.raises(RuntimeError, match="no forward-mode"):
        torch.func.jvp(made, (x,), (x,))
    with pytest.raises(RuntimeError, match="no forward-mode"):
        torch.func.jacfwd(made)(x)
    with forward_ad.dual_level(), torch.no_grad():
        torch.testing.assert_close(made(x), model(x))  # the module may be on another device
        with pytest.raises(RuntimeError, match="no forward-mode"):
            made(forward_ad.make_dual(x, x))


def test_no_tangent_is_dropped_beside_a_numpy_array():
    ones, forward_ad = torch.ones(2, 2), torch.autograd.forward_ad
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(ones, ones)
        with pytest.raises(pk.InputError, match="weight requires a gradient"):
            pk.rms_norm(ones.numpy(), dual, axis=0)
        with pytest.raises(pk.InputError, match="ke requires a gradient"):
            pk.ElementOperator(dual, [[0, 1]], 2)


@on_each
def test_gradients_for_each_sample(place):
    x, weight = make_call("rms_norm", place, grad=False)[1]
    gradient = torch.func.grad(lambda weight, x: pk.rms_norm(x, weight).sum())
    found = torch.func.vmap(gradient, (None, 0))(weight, x)
    assert_close(found, reference.rms_norm(pk.to_numpy(x)).sum(1), gradient=True)


@on_each
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(place, reentrant):
    from torch.utils.checkpoint import checkpoint

    function, tensors = make_call("layer_norm", place)
    wanted = torch.autograd.grad(function(*tensors).square().sum(), tensors)
    checkpoint(function, *tensors, use_reentrant=reentrant).square().sum().backward()
    assert all(torch.equal(t.grad, g) for t, g in zip(tensors, wanted, strict=True))


@on_each
@pytest.mark.parametrize("rows", [4, 1024])
def test_a_result_may_be_changed_in_place(place, rows):
    x = random((rows, 1024), place, grad=True)
    pk.rms_norm(x).relu_().sum().backward()
    dy = (pk.to_numpy(x) > 0).astype(np.float32)
    assert_close((x.grad,), reference.rms_norm_backward(pk.to_numpy(x), dy), gradient=True)
    assert x.untyped_storage().resizable()


@on_each
def test_out(place):
    x, residual, weight = harness.arguments("add_rms_norm", (6, 64))
    for _ in range(2):  # the second round finds each call remembered
        pair = tensor(x, place), tensor(residual, place)
        result = pk.add_rms_norm(*pair, tensor(weight, place), out=pair)
        assert all(a is b for a, b in zip(result, pair, strict=True))
        assert_close(result, reference.add_rms_norm(x, residual, weight))
        memory, apart = tensor(x, place), tensor(x, place)
        for out in (apart[1:], memory[1:]):
            pk.rms_norm(memory[:-1], memory[2], out=out)
            assert_close(out, reference.rms_norm(x[:-1], x[2]))
        both = torch.full((6, 3, 64), 7.0, device=place)
        pk.add_rms_norm(apart.copy_(tensor(x, place)), pair[0], out=(None, both[:, 1]))
        assert_close(both[:, 1], x + pk.to_numpy(pair[0]))
        assert (both[:, ::2] == 7).all()


@on_each
def test_autograd_notices_that_out_overwrote_a_saved_tensor(place):
    x, weight = random((4, 16), place), random(16, place, grad=True)
    loss = (x * weight).sum()
    pk.rms_norm(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@on_each
def test_numpy_parameters_and_views_off_their_alignment(place):
    x, weight = harness.arguments("rms_norm", (6, 64))
    for shift in (0, 1, 4, 0):
        memory = torch.zeros(x.size + shift, device=place)
        view = memory[shift:].view(x.shape).copy_(tensor(x, place)).requires_grad_()
        assert_close(pk.rms_norm(view.detach()), reference.rms_norm(x))
    pk.rms_norm(view, weight.astype(">f4")).sum().backward()
    assert_close(view.grad, reference.rms_norm_backward(x, np.ones_like(x), weight)[0])


def test_gradients_follow_the_device_keyword(device):
    tensors = make_call("layer_norm", "cpu")[1]
    verify("layer_norm", lambda *t: pk.layer_norm(*t, device=device, config={"splits": 2}), tensors)


def test_tracing_before_dispatch():
    from torch.fx.experimental.proxy_tensor import make_fx

    graph = make_fx(lambda x: pk.rms_norm(x), pre_dispatch=True)(random((2, 8), "cpu"))
    x = random((2, 8), "cpu", seed=1)
    assert_close(graph(x), reference.rms_norm(x.numpy()))


def test_meta_tensors():
    with pytest.raises(pk.InputError, match="weight is on meta and x on cpu"):
        pk.rms_norm(torch.ones(4, 8), torch.empty(8, device="meta"))
    y = pk.rms_norm(torch.empty(4, 8, device="meta").T)
    assert (y.is_meta, y.stride()) == (True, (1, 8))


@on_each
def test_bad_input(place):
    x, trained, freed = (random((4, 8), place, grad=grad) for grad in (False, True, False))
    pk.rms_norm(x, axis=1), pk.add_rms_norm(x, x, out=(x.clone(), x.clone()))
    freed.untyped_storage().resize_(0)
    shrunk = x.clone()
    pk.rms_norm(shrunk)
    shrunk.untyped_storage().resize_(64)
    calls = {
        "axis: True is not an axis": lambda: pk.rms_norm(x, axis=True),
        "eps='1'": lambda: pk.rms_norm(trained, eps="1"),
        r"weight has shape \(4, 8\)": lambda: pk.rms_norm(x, x),
        "weight is a builtins.list": lambda: pk.rms_norm(x, [1.0] * 8),
        "dtype int64": lambda: pk.rms_norm(x.long()),
        "dtype complex64": lambda: pk.rms_norm(x.cfloat().conj().resolve_conj()),
        "x has dtype complex64": lambda: pk.rms_norm(x.cfloat().conj()),
        "sparse": lambda: pk.rms_norm(x.to_sparse()),
        "no memory for its elements": lambda: pk.rms_norm(freed),
        "x has no memory": lambda: pk.rms_norm(shrunk),
        "out cannot be combined": lambda: pk.rms_norm(trained, out=x),
        "out cannot be combined with": lambda: pk.add_rms_norm(x, x, out=(None, trained)),
        "must be a": lambda: pk.rms_norm(x, out=np.ones((4, 8), np.float32)),
        "may share memory": lambda: pk.rms_norm(x, out=x[0].expand(4, 8)),
        r"out\[1\] overlaps": lambda: pk.add_rms_norm(x, x, out=(x, x)),
        "weight requires a gradient": lambda: pk.rms_norm(np.ones((4, 8)), trained[0]),
        "another library's queue": lambda: pk.rms_norm(x, pk.to_device(np.ones(8))),
        "needs no naming": lambda: pk.rms_norm(x, device=x.device),
        "no entry 'lane'": lambda: pk.rms_norm(x, config={"lane": 1}),
        "backend='metal'": lambda: pk.rms_norm(x, backend="metal"),
    }
    for message, call in calls.items():
        with pytest.raises(pk.InputError, match=message):
            call()


def test_two_sizes_that_depend_on_data_need_not_be_known_to_agree():
    class Masked(torch.nn.Module):
        def forward(self, x, residual):
            return pk.add_rms_norm(x[x[:, 0] > 0], residual[x[:, 0] > 0])[0]

    x, residual = (random((9, 16), "cpu", seed=seed) for seed in (1, 2))
    program = torch.export.export(Masked(), (x, residual)).module()
    assert torch.equal(program(-x, residual), Masked()(-x, residual))
