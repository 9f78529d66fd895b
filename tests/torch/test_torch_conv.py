"""The complex convolution on tensors, against torch's own."""

import pytest
from conv_harness import any_layers, assert_sums_close, layer, operator_for
from hypothesis import given, settings
from spectral_harness import assert_close, random
from torch_harness import on_each, on_each_gpu, tensor, torch

import portable_kernels as pk
from portable_kernels.accuracy import norm_error
from portable_kernels.ops.complex_conv import reference

conv2d = torch.nn.functional.conv2d
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")


def _check(function, arrays, place, **keywords):
    """The result and all gradients, beside torch's in complex128."""
    outcomes, name = [], operator_for(arrays[1], keywords).name.removeprefix("complex_")
    for run, dtype, where in (
        (function, arrays[0].dtype, place),
        (getattr(torch, name), complex, "cpu"),
    ):
        leaves = [tensor(array.astype(dtype), where, grad=True) for array in arrays]
        y = run(*leaves, **keywords)
        assert (y.device, y.dtype) == (leaves[0].device, leaves[0].dtype)
        dy = tensor(random(tuple(y.shape), "complex64", 3).astype(dtype), where)
        outcomes.append([pk.to_numpy(t) for t in (y, *torch.autograd.grad(y, leaves, dy))])
    assert_sums_close(*outcomes)


@on_each
@settings(max_examples=80)
@given(drawn=any_layers())
def test_random_calls(place, drawn):
    arrays, keywords = drawn
    _check(getattr(pk, operator_for(arrays[1], keywords).name), arrays, place, **keywords)


@on_each
def test_lazy_conjugates_and_the_gradients_convention(place):
    x, weight = (
        torch.full((1, 1, 1, 1), z, device=place).requires_grad_() for z in (1 + 2j, 3 + 4j)
    )
    for _ in range(2):
        assert pk.complex_conv2d(x, weight).item() == -5 + 10j
        assert pk.complex_conv2d(x.conj(), weight).item() == 11 - 2j
        assert pk.complex_conv2d(x, weight.conj()).item() == 11 + 2j
    y = pk.complex_conv2d((x.conj().real, x.conj().imag), weight)
    assert [part.item() for part in y] == [11, -2]
    pk.complex_conv2d(x, weight).real.sum().backward()
    assert (x.grad.item(), weight.grad.item()) == (3 - 4j, 1 - 2j)
    (dx,) = torch.autograd.grad(pk.complex_conv2d(x, weight).conj(), x, torch.full_like(x, 1j))
    assert dx.item() == -4 - 3j


def _in_pairs(x, weight, bias, **keywords):
    parts = [(t.real.clone(), t.imag.clone()) for t in (x, weight, bias)]
    return torch.complex(*pk.complex_conv2d(*parts, **keywords))


@on_each
def test_pairs_get_gradients(place):
    arrays = layer((2, 6, 9, 21), 40, (3, 2), 2)
    _check(_in_pairs, arrays, place, groups=2)
    x, weight, bias = (tensor(array, place) for array in arrays)
    real = x.real.clone().requires_grad_()
    parts = [(t.real.clone(), t.imag.clone()) for t in (weight, bias)]
    y = pk.complex_conv2d((real, x.imag.clone()), *parts, groups=2)
    y[1].backward(torch.ones_like(y[1]))
    dy = pk.to_numpy(1j * torch.ones_like(y[1]))
    assert_close(
        real.grad, reference.complex_conv2d_backward(arrays[0], dy, arrays[1], groups=2)[0].real
    )


def test_gradients_against_finite_differences():
    arrays = layer((2, 3, 5, 4), 3, (2, 3), dtype="complex128")
    tensors = [tensor(array, "cpu", grad=True) for array in arrays]
    assert torch.autograd.gradcheck(lambda *t: pk.complex_conv2d(*t, 2, 1), tensors, fast_mode=True)


@on_each
@pytest.mark.parametrize("wanted", range(3))
def test_one_gradient_alone(place, wanted):
    arrays = layer((2, 3, 8, 6), 7, (3, 3))
    tensors = [tensor(a, place, grad=number == wanted) for number, a in enumerate(arrays)]
    y = pk.complex_conv2d(*tensors)
    y.sum().backward(torch.tensor(1 - 2j, device=place))
    dy = pk.to_numpy(torch.full_like(y, 1 - 2j))
    gradients = reference.complex_conv2d_backward(arrays[0], dy, arrays[1])
    assert_close(tensors[wanted].grad, gradients[wanted])


@on_each
@pytest.mark.parametrize(("inputs", "kernel"), [(1, 1), (2, 3), (3, 3), (64, 1), (200, 3)])
def test_the_error_is_within_twice_torchs(place, inputs, kernel, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    arrays = layer((2, inputs, 14, 14), 64, (kernel, kernel))[:2]
    tensors, exact = [tensor(a, place) for a in arrays], reference.complex_conv2d(*arrays)
    ours, theirs = (
        norm_error(pk.to_numpy(f(*tensors)), exact) for f in (pk.complex_conv2d, conv2d)
    )
    assert ours <= 2 * theirs


@on_each
def test_out_and_numpy_parameters(place):
    x, weight, bias = arrays = layer((2, 3, 6, 7), 7, (3, 3))
    out = torch.full((2, 7, 4, 5), torch.nan, dtype=torch.complex64, device=place)
    for parameters in ((weight, bias), *[(tensor(weight, place), tensor(bias, place))] * 2):
        assert pk.complex_conv2d(tensor(x, place), *parameters, out=out.fill_(torch.nan)) is out
        assert_close(out, reference.complex_conv2d(*arrays))
    with pytest.raises(pk.InputError, match="pair if input is one"):
        pk.complex_conv2d(tensor(x, place), weight, out=(out.real, out.imag))


@on_each
@pytest.mark.parametrize("last", [False, True])
def test_the_custom_op(place, last):
    import portable_kernels.torch  # noqa: F401

    order = torch.channels_last if last else torch.contiguous_format
    x, weight, bias = (tensor(a, place) for a in layer((2, 3, 6, 7), 7, (3, 2)))
    x, weight = (t.contiguous(memory_format=order).requires_grad_() for t in (x, weight))
    tensors = (x, None, weight, None, bias.requires_grad_(), None)
    op = torch.ops.portable_kernels.complex_conv2d.default
    torch.library.opcheck(op, (*tensors, [1, 1], None, [1, 2], 1, "float32", ""))


@on_each
def test_one_compiled_graph_serves_other_sizes(place):
    torch.compiler.reset()
    compiled = torch.compile(pk.complex_conv2d, backend="aot_eager", fullgraph=True, dynamic=True)
    for shape in ((2, 3, 8, 10), (5, 3, 11, 7)):
        _check(compiled, layer(shape, 7, (3, 2)), place, padding=1, stride=(2, 1))


@on_each_gpu
@pytest.mark.parametrize("groups", [1, 32])
def test_more_than_2_to_the_31_elements(place, groups):
    if getattr(torch, place).mem_get_info()[0] < 60 * 2**30:
        pytest.skip("the GPU has too little memory")
    item, weight, _ = layer((1, 32, 64, 64), 32, (3, 3), groups)
    x = torch.zeros((2**14 + 1, 32, 64, 64), dtype=torch.complex64, device=place)
    x[-1:] = tensor(item, place)
    leaves, keywords = (
        (x.requires_grad_(), tensor(weight, place, True)),
        {"padding": 1, "groups": groups},
    )
    y = pk.complex_conv2d(*leaves, **keywords)
    assert_close(y[-1:], reference.complex_conv2d(item, weight, **keywords))
    dx, dweight = torch.autograd.grad(y, leaves, x.detach())
    assert not any(torch.view_as_real(t.detach()[:-1]).amax() for t in (y, dx))
    wanted = reference.complex_conv2d_backward(item, item, weight, **keywords)
    assert_close((dx[-1:], dweight), wanted[:2])
    del x, leaves, y, dx
    getattr(torch, place).empty_cache()
