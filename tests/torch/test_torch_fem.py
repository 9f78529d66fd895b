"""The finite element operators on tensors."""

import io

import numpy as np
import pytest
from fem_harness import assert_close, grid_arguments, random_mesh, reference
from harness import random
from torch_harness import on_each, on_each_gpu, tensor, torch

import portable_kernels as pk
from portable_kernels.ops.fem.cases import arch_of

kinds = pytest.mark.parametrize("kind", ["grid", "gather", "atomics", "cells", "matrices"])


def make(kind, dtype="float32"):
    """An operator, u, scale, and the references for the product and both its gradients."""
    if kind == "grid":
        u, scale, fixed = grid_arguments(shape := (3, 2, 4), dtype)
        fixed[0, 0] = True

        def wanted(dy):
            y, du = (reference.grid_elasticity(v, scale, fixed=fixed) for v in (u, dy))
            return y, du, reference.grid_elasticity_work(u, dy, fixed=fixed)

        return pk.GridElasticity(shape, fixed=fixed, dtype=dtype), u, scale, wanted
    if kind == "cells":
        mesh = arch_of((3, 2, 2), 4)
        u, scale = random(mesh[0].shape, dtype), random(len(mesh[1]), dtype, 1)

        def wanted(dy):
            y, du = (reference.mesh_elasticity(v, scale, *mesh, fixed=u > 1) for v in (u, dy))
            return y, du, reference.mesh_elasticity_work(u, dy, *mesh, fixed=u > 1)

        return pk.MeshElasticity(*mesh, fixed=u > 1, dtype=dtype), u, scale, wanted
    ke, dofs, size = random_mesh(30, 4, 3, 20)
    u, scale, fixed = random(size, dtype), random(30, dtype, 1), None
    if kind == "matrices":
        ke, fixed = ke * random((30, 12, 12)), u > 1

    def wanted(dy):
        free = [np.where(fixed, 0, v) for v in (u, dy)]
        pairs = zip(free, (ke, ke.swapaxes(-1, -2)), strict=True)
        y, du = (reference.element_operator(v, scale, k, dofs) for v, k in pairs)
        work = reference.element_operator_work(*free, ke, dofs)
        return np.where(fixed, u, y), np.where(fixed, dy, du), work

    keywords = {"fixed": fixed, "dtype": dtype, "deterministic": kind == "gather"}
    return pk.ElementOperator(ke, dofs, size, **keywords), u, scale, wanted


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
@pytest.mark.parametrize("kind", ["grid", "gather", "cells"])
def test_it_compiles_into_one_graph(kind, place):
    op, u, scale, wanted = make(kind)
    torch.compiler.reset()
    compiled = torch.compile(lambda u, s: op(u, s), backend="aot_eager", fullgraph=True)
    check(compiled, (u, scale), wanted, place)


class Product(torch.nn.Module):
    def __init__(self, op):
        super().__init__()
        self.op = op

    def forward(self, u, scale):
        return self.op(u, scale)


@on_each
@kinds
@pytest.mark.parametrize("strict", [True, False])
def test_a_new_operator_is_exported_with_its_tables(kind, strict, place):
    op, u, scale, wanted = make(kind)
    tensors, file = (tensor(u, place), tensor(scale, place)), io.BytesIO()
    torch.export.save(torch.export.export(Product(op), tensors, strict=strict), file)
    file.seek(0)
    assert_close(torch.export.load(file).module()(*tensors), wanted(u)[0])


@on_each
@kinds
@pytest.mark.filterwarnings("ignore:.*torch.jit.trace", "ignore::torch.jit.TracerWarning")
def test_a_new_operator_is_traced(kind, place):
    op, u, scale, wanted = make(kind)
    tensors = tensor(u, place), tensor(scale, place)
    assert_close(torch.jit.trace(Product(op), tensors)(*tensors), wanted(u)[0])


@on_each
def test_a_graph_does_not_copy_tables_or_mix_those_of_two_operators(place):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    compiled = torch.compile(
        lambda op, u, s: op(op(u)) + op.diagonal(s), backend=backend, fullgraph=True
    )
    u, scale = random(9), random(5, seed=1)
    for number in range(5):
        dofs = [[(e + number) % 9, (2 * e + 1 + number) % 9] for e in range(5)]
        op = pk.ElementOperator(random((2, 2), seed=number), dofs, 9, deterministic=False)
        if number > 1:  # after an eager call, operators share one graph
            op(tensor(u, place), op.diagonal(tensor(scale, place))[:5])
        found = compiled(op, tensor(u, place), tensor(scale, place))
        assert_close(found, (op(op(u)) + op.diagonal(scale)).astype(float))
    assert len(graphs) == 3
    assert not any(node.target == "to" for graph in graphs for node in graph.graph.nodes)


@kinds
def test_compiled_code_may_call_it_without_tensors(kind):
    op, u, scale, _ = make(kind)

    def step(x):
        return x + torch.from_numpy(op.diagonal() + op(u, scale) + pk.rms_norm(u))

    torch.compiler.reset()
    compiled = torch.compile(step, backend="aot_eager")
    assert_close(compiled(tensor(u, "cpu")), step(tensor(u, "cpu")).double().numpy())


@on_each
@kinds
def test_autograd_sees_a_diagonal_written_into_a_tensor(kind, place):
    op, u, _, _ = make(kind)
    x, out = tensor(u, place, grad=True), tensor(u + 1, place)
    loss = (x * out).sum()
    assert op.diagonal(out=out) is out
    assert_close(out, op.diagonal().astype(float))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_the_grids_custom_op_checks_its_supports():
    import portable_kernels.torch  # noqa: F401

    u = torch.ones(3, 3, 3, 3)
    flags = torch.zeros(u.shape, dtype=torch.uint8)
    for fixed in (flags[0], flags.bool(), flags.int(), flags.permute(3, 2, 1, 0)):
        with pytest.raises(pk.InputError, match=r"contiguous uint8|fixed has dtype bool"):
            torch.ops.portable_kernels.grid_elasticity(u, None, fixed, [2] * 3, 0.3, "float32", "")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no NVIDIA GPU")
@kinds
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_graph_captures_any_call_but_the_first(kind):
    op, u, scale, wanted = make(kind)
    tensors = tensor(u, "cuda"), tensor(scale, "cuda")
    refused = pytest.raises(pk.InputError, match="once before the capture")
    with torch.cuda.graph(torch.cuda.CUDAGraph()), refused:
        op(*tensors)
    op(*tensors)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = op(*tensors)
    graph.replay()
    assert_close(y, wanted(u)[0])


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
