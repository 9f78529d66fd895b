"""The finite element operators on tensors."""

import pytest
from fem_harness import assert_close, grid_arguments, random_mesh, reference
from harness import random
from torch_harness import on_each, on_each_gpu, tensor, torch

import portable_kernels as pk

kinds = pytest.mark.parametrize("kind", ["grid", "gather", "atomics"])


def make(kind, dtype="float32"):
    """An operator, u, scale, and the references for the product and both its gradients."""
    if kind == "grid":
        u, scale, fixed = grid_arguments(shape := (3, 2, 4), dtype)
        fixed[0, 0] = True

        def wanted(dy):
            y, du = (reference.grid_elasticity(v, scale, fixed=fixed) for v in (u, dy))
            return y, du, *reference.grid_work(u, dy, fixed=fixed)

        return pk.GridElasticity(shape, fixed=fixed, dtype=dtype), u, scale, wanted
    ke, dofs, size = random_mesh(30, 4, 3, 20)
    u, scale = random(size, dtype), random(30, dtype, 1)

    def wanted(dy):
        y, du = (reference.element_operator(v, scale, k, dofs) for v, k in ((u, ke), (dy, ke.T)))
        return y, du, *reference.element_work(u, dy, ke, dofs)

    op = pk.ElementOperator(ke, dofs, size, dtype=dtype, deterministic=kind == "gather")
    return op, u, scale, wanted


def check(function, arrays, wanted, place):
    tensors, dy = [tensor(a, place, grad=True) for a in arrays], random(arrays[0].shape, seed=5)
    y = function(*tensors)
    assert (y.device, y.dtype) == (tensors[0].device, tensors[0].dtype)
    assert_close((y, *torch.autograd.grad(y, tensors, tensor(dy, place))), wanted(dy))


@on_each
@kinds
def test_the_product_and_its_gradients(kind, place):
    op, u, scale, wanted = make(kind)
    with torch.inference_mode():  # the tables that this uploads must serve autograd later
        assert_close(op(tensor(u, place), scale), wanted(u)[0])
    for _ in range(2):
        check(op, (u, scale), wanted, place)


@on_each
@kinds
def test_gradients_against_finite_differences(kind, place):
    op, *arrays, _ = make(kind, "float64")
    u, scale = (tensor(a, place, grad=True) for a in arrays)
    options = {"fast_mode": True, "nondet_tol": 1e-12}
    assert torch.autograd.gradcheck(op, (u, scale), **options)
    assert torch.autograd.gradcheck(op, (u,), **options)
    assert torch.autograd.gradcheck(op.diagonal, (scale,), **options)


@on_each
@pytest.mark.parametrize("kind", ["grid", "gather"])
def test_it_compiles_into_one_graph(kind, place):
    op, u, scale, wanted = make(kind)
    torch.compiler.reset()
    compiled = torch.compile(lambda u, s: op(u, s), backend="aot_eager", fullgraph=True)
    check(compiled, (u, scale), wanted, place)


def test_a_scale_of_another_dtype_gets_its_own():
    op, u, scale, wanted = make("grid")
    double = tensor(scale, "cpu").double().requires_grad_()
    op(tensor(u, "cpu"), double).sum().backward()
    assert double.grad.dtype == torch.float64
    assert double.grad.abs().max() > 0
    assert_close(double.grad.float(), wanted(u * 0 + 1)[2])


@kinds
def test_mistakes(kind):
    op, u, scale, _ = make(kind)
    with pytest.raises(pk.InputError, match="do not converge"):
        op(tensor(u, "cpu").bfloat16())
    with pytest.raises(pk.InputError, match="requires a gradient"):
        op(u, tensor(scale, "cpu", grad=True))
    with pytest.raises(pk.InputError, match="scale has shape"):
        op(tensor(u, "cpu"), tensor(scale, "cpu")[1:])


@on_each_gpu
@kinds
def test_host_arrays_through_the_gpus_backend(kind, place):
    op, u, scale, wanted = make(kind)
    assert_close(op(u, scale, backend="cuda" if place == "cuda" else "sycl"), wanted(u)[0])
