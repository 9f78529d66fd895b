"""Second derivatives, forward mode and `vmap`, for every function."""

from functools import partial

import harness
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch_harness import kernels_run, on_each, torch

import portable_kernels as pk
from portable_kernels.ops.roi_align.api import multi_scale_roi_align
from portable_kernels.ops.spectral import op as spectral

pytestmark = pytest.mark.filterwarnings("error:There is a performance drop")

BOXES = [[1, 0.5, 0.2, 3.1, 2.9], [0, 1, 1, 2, 3.5], [1, -2, 0, 12, 11]]
FIXED = harness.random((2, 3, 2, 3)) > 0.5
GRID = pk.GridElasticity((1, 2, 1), fixed=FIXED, dtype="float64")
MESH = (harness.random((3, 3)), [[0, 1, 2], [2, 3, 4], [4, 1, 1]], 6)
GATHER, SCATTER = (
    pk.ElementOperator(*MESH, dtype="float64", deterministic=flag) for flag in (True, False)
)
MATRICES = pk.ElementOperator(
    harness.random((3, 3, 3)), *MESH[1:], fixed=np.arange(6) == 2, dtype="float64"
)
CORNERS = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1]]
CELLS = pk.MeshElasticity(
    CORNERS, [[0, 1, 2, 3], [1, 2, 3, 4]], fixed=np.eye(5, 3, dtype=bool), dtype="float64"
)


def _pyramid(fine, coarse):
    boxes = torch.tensor(BOXES).to(fine)
    settings = {"scales": [0.5, 0.25], "sampling_ratio": 2, "canonical": (4, 1)}
    return multi_scale_roi_align(fine, coarse, boxes, output_size=2, **settings)


def _gated(x, weight, scale, shift, gate):
    return pk.rms_norm(x, weight, weight_offset=1, scale=scale, shift=shift, gate=gate)


def _modulated(x, weight, bias, scale, shift):
    return pk.layer_norm(x, weight, bias, scale=scale, shift=shift)


def _affine_mvn(x, weight, bias):
    return pk.mvn(x, (0, 2), eps=0.1, eps_mode="outside_sqrt", weight=weight, bias=bias)


def _groups(x, weight, bias):
    return pk.group_norm(x, 2, weight, bias, activation="silu")


def _paired(x, x_imag, weight, weight_imag, bias, bias_imag):
    return pk.complex_conv2d((x, x_imag), (weight, weight_imag), (bias, bias_imag))


def _separable(x, weight):
    return spectral.spectral_conv(x, weight, None, None, None, True, True)[0]


# A shape in a list is that of a complex array.
CALLS = {
    "rms_norm": (partial(pk.rms_norm, axis=1), (2, 2, 3), (2, 3)),
    "add_rms_norm": (pk.add_rms_norm, (2, 5), (2, 5), (5,)),
    "layer_norm": (partial(pk.layer_norm, eps=0.1), (2, 5), (5,), (5,)),
    "layer_norm of a row": (pk.layer_norm, (5,), (5,), (5,)),
    "mvn": (partial(pk.mvn, axes=(0, -1)), (2, 2, 3)),
    "mvn outside": (partial(pk.mvn, axes=1, eps=0.3, eps_mode="outside_sqrt"), (2, 4)),
    "gate": (_gated, (2, 3, 4), (4,), (2, 1, 4), (3, 1), (2, 3, 4)),
    "AdaLN": (_modulated, (2, 3, 4), (4,), (4,), (2, 3, 4), (2, 3, 4)),
    "mvn with parameters": (_affine_mvn, (2, 3, 4), (3, 1), ()),
    "add_layer_norm": (partial(pk.add_layer_norm, weight_offset=1), (2, 5), (2, 5), (5,), (5,)),
    "group_norm": (_groups, (2, 4, 3), (4,), (4,)),
    "roi_align": (lambda x: pk.roi_align(x, torch.tensor(BOXES).to(x), 2), (2, 1, 3, 3)),
    "pyramid": (_pyramid, (2, 1, 3, 3), (2, 1, 2, 2)),
    "spectral_conv": (pk.spectral_conv, (2, 1, 3, 4), [1, 2, 2, 3], (2,)),
    "spectral_conv, complex": (pk.spectral_conv, [1, 2, 4], [2, 1, 2], [1]),
    "spectral_conv, shared": (
        partial(pk.spectral_conv, modes=2, output_shape=7),
        (1, 2, 5),
        [2, 2],
    ),
    "spectral_conv, separable": (_separable, (1, 2, 4), [2, 2]),
    "complex_conv2d": (
        partial(pk.complex_conv2d, stride=2, padding=1, groups=2),
        *([2, 2, 2, 2], [2, 1, 2, 2], [2]),
    ),
    "complex_conv2d of pairs": (_paired, *[(1, 2, 3)] * 2, *[(2, 1, 2, 2)] * 2, (2,), (2,)),
    "grid": (GRID, FIXED.shape, (1, 2, 1)),
    "grid without a scale": (GRID, FIXED.shape),
    "grid's diagonal": (GRID.diagonal, (1, 2, 1)),
    "mesh": (GATHER, (6,), (3,)),
    "mesh with atomics": (SCATTER, (6,), (3,)),
    "matrices with supports": (MATRICES, (6,), (3,)),
    "cells": (CELLS, (5, 3), (2,)),
    "mesh's diagonal": (GATHER.diagonal, (3,)),
}
each_call = pytest.mark.parametrize("name", CALLS)


def make(name, place, *batch):
    function, *shapes = CALLS[name]
    torch.manual_seed(0)
    dtypes = [torch.cdouble if isinstance(shape, list) else torch.double for shape in shapes]
    pairs = zip(shapes, dtypes, strict=True)
    return function, [torch.randn((*batch, *s), dtype=d, device=place) for s, d in pairs]


def loss_of(function):
    def loss(*tensors):
        results = harness.as_tuple(function(*tensors))
        return sum((y + 0.3).abs().pow(3).sum() for y in results)

    return loss


@on_each
@each_call
def test_both_modes_to_the_second_order(place, name):
    function, tensors = make(name, place)
    tensors = [tensor.requires_grad_() for tensor in tensors]
    options = {"fast_mode": True, "nondet_tol": 1e-12 if "atomics" in name else 0}
    options["check_batched_grad"] = "atomics" not in name
    assert torch.autograd.gradcheck(function, tensors, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(function, tensors, check_fwd_over_rev=True, **options)


@on_each
@each_call
@pytest.mark.slow
def test_vmap_of_results_and_gradients(place, name):
    function, tensors = make(name, place, 7)
    count = len(tensors)
    gradients = torch.func.grad(loss_of(function), tuple(range(count)))
    for batched in {(0,), (count - 1,), tuple(range(count))}:
        axes = tuple(-1 if k in batched else None for k in range(count))
        given = [x.movedim(0, -1) if k in batched else x[0] for k, x in enumerate(tensors)]
        calls = [[x[n * (k in batched)] for k, x in enumerate(tensors)] for n in range(7)]
        for run in (function, gradients):
            with kernels_run() as launches:
                found = harness.as_tuple(torch.vmap(run, axes)(*given))
            has_a_rule = not any(word in name for word in ("atomics", "matrices", "cells")) and (
                "spectral" not in name or (run is function and batched == (0,))
            )
            assert len(launches) < (7 if has_a_rule else 22)
            results = [harness.as_tuple(run(*call)) for call in calls]
            torch.testing.assert_close(found, tuple(map(torch.stack, zip(*results, strict=True))))


@each_call
@pytest.mark.slow
def test_a_gradient_through_vmap(name):
    function, (x, *rest) = make(name, "cpu", 2)
    loss, rest = loss_of(function), [tensor[0] for tensor in rest]
    batched = torch.vmap(loss, (0, *[None] * len(rest)))
    gradient = partial(torch.func.grad, argnums=tuple(range(1 + len(rest))))
    found = gradient(lambda *given: batched(*given).sum())(x, *rest)
    wanted = gradient(lambda x, *rest: loss(x[0], *rest) + loss(x[1], *rest))(x, *rest)
    torch.testing.assert_close(found, wanted)


@pytest.mark.parametrize("outer", ["jacfwd", "jacrev"])
@pytest.mark.parametrize("inner", ["jacfwd", "jacrev"])
def test_hessians_in_each_order_of_modes(outer, inner):
    _, (x, weight, bias) = make("layer_norm", "cpu")
    outer, inner = getattr(torch.func, outer), getattr(torch.func, inner)
    ours = loss_of(lambda x, weight: pk.layer_norm(x, weight, bias))
    theirs = loss_of(
        lambda x, w: (x - x.mean(1, True)) / (x.var(1, False, True) + 1e-5).sqrt() * w + bias
    )
    found, wanted = (outer(inner(f, (0, 1)), (0, 1))(x, weight) for f in (ours, theirs))
    torch.testing.assert_close(found, wanted)


def test_forward_mode_within_a_checkpoint():
    from torch.utils.checkpoint import checkpoint

    function, (x, *rest) = make("spectral_conv", "cpu")

    def slope(x):
        return torch.func.jvp(lambda x: function(x, *rest).sin(), (x,), (x,))[1].sum()

    found = torch.autograd.grad(checkpoint(slope, x.requires_grad_(), use_reentrant=False), x)
    torch.testing.assert_close(found, torch.autograd.grad(slope(x), x))


def test_a_hessian_through_a_conjugate():
    _, (x, weight, _) = make("complex_conv2d", "cpu")

    def hessian(convolve):
        def loss(t):
            return (
                convolve(x * t[0], weight * t[1], groups=2).conj().mul(1 + 2j).real.square().sum()
            )

        return torch.func.jacrev(torch.func.jacfwd(loss))(torch.ones(2).double())

    def linear(x, weight, groups):
        return (x * weight[:, 0]).sum((2, 3), keepdim=True)

    torch.testing.assert_close(hessian(pk.complex_conv2d), hessian(linear))


def test_the_forward_mode_of_a_known_case():
    slope = torch.func.jacfwd(lambda t: pk.layer_norm(torch.stack([t, -t]), eps=9)[0])
    assert slope(torch.tensor(4.0)).item() == pytest.approx(0.072)


@on_each
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.slow
def test_a_gradient_penalty_in_narrow_types(place, dtype):
    def penalty(norm, x, weight):
        inner = torch.func.grad(lambda x: norm(x, weight).sin().sum())
        return inner(x).square().sum()

    x, weight = (torch.randn(shape, device=place).to(dtype) for shape in ((4, 64), 64))
    found = torch.func.grad(partial(penalty, pk.layer_norm), (0, 1))(x, weight)
    plain = partial(
        penalty, lambda x, w: w * (x - x.mean(1, True)) / (x.var(1, False, True) + 1e-5).sqrt()
    )
    wanted = torch.func.grad(plain, (0, 1))(x.double(), weight.double())
    for ours, theirs in zip(found, wanted, strict=True):
        assert ours.dtype == dtype
        assert (ours - theirs).norm() < 8 * torch.finfo(dtype).eps * theirs.norm()


@harness.examples(12)
@given(st.lists(st.tuples(*[st.integers(1, 6)] * 3), min_size=1, max_size=3))
@pytest.mark.slow
def test_second_derivatives_on_random_grids(axes):
    grid, modes, shape = zip(*axes, strict=True)
    torch.manual_seed(0)
    x = torch.randn(1, 2, *grid, dtype=torch.double, requires_grad=True)
    weight = torch.randn(2, 1, *modes, dtype=torch.cdouble, requires_grad=True)
    function = partial(pk.spectral_conv, output_shape=shape, config={"specialised": False})
    assert torch.autograd.gradgradcheck(function, (x, weight), fast_mode=True)


@on_each
@pytest.mark.parametrize("is_listed", [False, True])
@pytest.mark.parametrize("map_axis", [0, None])
def test_vmap_over_boxes(place, is_listed, map_axis):
    def pooled(x, boxes):
        return pk.roi_align(x, [boxes[:, 1:]] if is_listed else boxes, 2)

    _, (x,) = make("roi_align", place, 3)
    boxes = torch.tensor(BOXES).to(x) * torch.tensor([1, 0.5, 0.25]).to(x)[:, None, None]
    for run in (pooled, torch.func.grad(loss_of(pooled))):
        found = torch.vmap(run, (map_axis, 0))(x if map_axis == 0 else x[0], boxes)
        wanted = [run(x[k if map_axis == 0 else 0], boxes[k]) for k in range(3)]
        torch.testing.assert_close(found, torch.stack(wanted))


def test_calls_under_vmap_stay_apart():
    _, (x,) = make("roi_align", "cpu", 2)
    boxes = torch.tensor([[[2.0, 0, 0, 1, 1]], [[0, 0, 0, 1, 1]]])
    with pytest.raises(pk.InputError, match="batch index"):
        torch.vmap(partial(pk.roi_align, output_size=1))(x, boxes)
    with pytest.raises(pk.InputError, match="not an axis"):
        torch.vmap(partial(pk.rms_norm, axis=-2))(torch.ones(3, 4))
    _, (u,) = make("grid without a scale", "cpu", 3)
    u[1] = np.nan
    assert torch.vmap(GRID)(u).isnan().flatten(1).any(1).tolist() == [False, True, False]


def test_vmap_of_nothing():
    assert torch.vmap(pk.rms_norm)(torch.ones(0, 4)).shape == (0, 4)
    assert torch.vmap(pk.rms_norm)(torch.ones(3, 0, 4)).shape == (3, 0, 4)


def test_vmap_of_the_op_and_of_a_compiled_call():
    x = torch.randn(3, 2, 8)
    op = torch.ops.portable_kernels.rms_norm
    torch.testing.assert_close(torch.vmap(lambda x: op(x, None, 1e-6, 1, ""))(x), pk.rms_norm(x))
    compiled = torch.compile(torch.vmap(lambda x: pk.rms_norm(x)), backend="aot_eager")
    torch.testing.assert_close(compiled(x), pk.rms_norm(x))
    torch.testing.assert_close(
        torch.func.functionalize(lambda x: pk.rms_norm(x))(x), pk.rms_norm(x)
    )


def test_a_tangent_of_boxes_is_refused():
    x, boxes = torch.ones(2, 1, 3, 3), torch.tensor(BOXES)
    with pytest.raises(pk.Error, match="no forward-mode derivative for boxes"):
        torch.func.jvp(lambda boxes: pk.roi_align(x, boxes, 2), (boxes,), (boxes,))
