"""The spectral convolution on tensors."""

import pytest
from spectral_harness import assert_close, layer, random
from torch_harness import on_each, on_each_gpu, tensor, torch

import portable_kernels as pk
from portable_kernels.ops.spectral import reference


def _check(function, arrays, place, **keywords):
    tensors = [tensor(array, place, grad=True) for array in arrays]
    y = function(*tensors)
    assert (y.device, y.dtype) == (tensors[0].device, tensors[0].dtype)
    dy = random(tuple(y.shape), arrays[0].dtype.name, 3)
    assert_close(y, reference.spectral_conv(*arrays, output_shape=dy.shape[2:], **keywords))
    wanted = reference.spectral_conv_backward(arrays[0], dy, *arrays[1:], **keywords)
    assert_close(torch.autograd.grad(y, tensors, tensor(dy, place)), wanted)


@on_each
@pytest.mark.parametrize(
    ("dtype", "weights"),
    [("float32", "per mode"), ("complex64", "shared"), ("bfloat16", "per mode")],
)
def test_results_and_gradients(place, dtype, weights):
    arrays, keywords = layer((3, 4, 9, 10), 5, (12, 4), dtype, weights)
    for shape in (None, (12, 7), None):
        _check(
            lambda *tensors, shape=shape: pk.spectral_conv(
                *tensors, output_shape=shape, **keywords
            ),
            *(arrays, place),
            **keywords,
        )


@on_each_gpu
@pytest.mark.parametrize("fusion", ["none", "input", "output", "full"])
@pytest.mark.parametrize("shape", [(300, 16, 128), (6, 16, 24, 64)])
def test_each_fusion_on_a_gpus_tensors(place, fusion, shape):
    arrays, _ = layer(shape, 12, (16,) * (len(shape) - 2))
    _check(lambda *tensors: pk.spectral_conv(*tensors, config={"fusion": fusion}), arrays, place)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_gradients_against_finite_differences(dtype):
    tensors = [tensor(a, "cpu", grad=True) for a in layer((2, 2, 4, 6), 3, (3, 4), dtype)[0]]
    assert torch.autograd.gradcheck(
        lambda *t: pk.spectral_conv(*t, output_shape=(5, 4)), tensors, fast_mode=True
    )


@on_each
@pytest.mark.parametrize("wanted", range(3))
def test_one_gradient_alone(place, wanted):
    arrays, _ = layer((2, 3, 8, 6), 4, (4, 3))
    tensors = [tensor(a, place, grad=number == wanted) for number, a in enumerate(arrays)]
    y = pk.spectral_conv(*tensors)
    y.sum().backward()
    dy = pk.to_numpy(torch.ones_like(y))
    assert_close(
        tensors[wanted].grad, reference.spectral_conv_backward(arrays[0], dy, *arrays[1:])[wanted]
    )


def test_only_the_weight_and_the_truncated_spectrum_are_saved():
    tensors = [tensor(a, "cpu", grad=True) for a in layer((2, 3, 16, 16), 4, (4, 3))[0]]
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: saved.append(t.shape) or t, lambda t: t
    ):
        pk.spectral_conv(*tensors)
    assert saved == [(3, 4, 4, 3), (4, 3, 2, 3)]


@on_each
def test_lazy_conjugates_and_numpy_parameters(place):
    (x, weight, bias), _ = layer((2, 3, 9), 4, (5,), "complex64")
    _check(
        lambda x, weight: pk.spectral_conv(x.conj_physical().conj(), weight.conj_physical().conj()),
        *((x, weight), place),
    )
    y = pk.spectral_conv(tensor(x, place), weight, bias)
    assert_close(y, reference.spectral_conv(x, weight, bias))


@on_each
def test_out_is_written_and_returned(place):
    arrays, _ = layer((2, 3, 9), 4, (5,))
    out = torch.full((2, 4, 9), torch.nan, device=place)
    for _ in range(2):
        assert pk.spectral_conv(*(tensor(a, place) for a in arrays), out=out) is out
    assert_close(out, reference.spectral_conv(*arrays))


@on_each
@pytest.mark.parametrize("keeps", [True, False])
def test_the_custom_op(place, keeps):
    """One that did not keep the spectrum, as in a model exported for inference, makes it again."""
    arrays, _ = layer((2, 3, 6, 7), 4, (8, 3))
    import portable_kernels.torch  # noqa: F401

    op, settings = (
        torch.ops.portable_kernels.spectral_conv.default,
        (None, [5, 9], False, keeps, ""),
    )
    torch.library.opcheck(op, (*(tensor(a, place, grad=True) for a in arrays), *settings))
    _check(lambda *tensors: op(*tensors, *settings)[0], arrays, place)


@on_each
def test_one_compiled_graph_serves_other_sizes(place):
    torch.compiler.reset()
    compiled = torch.compile(pk.spectral_conv, backend="aot_eager", fullgraph=True, dynamic=True)
    for shape in ((2, 3, 8, 10), (5, 3, 11, 7)):
        _check(compiled, layer(shape, 4, (6, 4))[0], place)


def test_torch_func_gives_each_items_gradient():
    (x, weight, _), _ = layer((3, 2, 8), 2, (3,))

    def loss(weight, item):
        return pk.spectral_conv(item[None], weight).square().sum() / 2

    found = torch.func.vmap(torch.func.grad(loss), (None, 0))(
        tensor(weight, "cpu"), tensor(x, "cpu")
    )
    y = reference.spectral_conv(x, weight)
    assert_close(found[1], reference.spectral_conv_backward(x[1:2], y[1:2], weight)[1])


@on_each_gpu
def test_more_than_2_to_the_31_elements(place):
    if getattr(torch, place).mem_get_info()[0] < 12 * 2**30:
        pytest.skip("the GPU has too little memory")
    (item, weight, _), _ = layer((1, 16, 4096), 16, (8,), "float16")
    x = torch.zeros((2**15 + 1, 16, 4096), dtype=torch.float16, device=place)
    x[-1:] = tensor(item, place)
    y = pk.spectral_conv(x, tensor(weight, place))
    assert_close(y[-1:], reference.spectral_conv(item, weight))
    assert not y[:-1].any()
