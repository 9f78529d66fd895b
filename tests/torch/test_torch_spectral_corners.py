"""`convert` on the layer of the original FNO code and its copies."""

import copy
import io

import harness
import pytest
from corner_harness import Corners
from spectral_harness import assert_close
from torch_harness import kernels_run, on_each, operators_run, torch

import portable_kernels as pk

modules = harness.need("portable_kernels.torch")
GRIDS = {
    1: ((5,), (18,)),
    2: ((3, 4), (7, 6)),
    3: ((2, 3, 2), (4, 7, 9)),
    4: ((2, 1, 2, 3), (5, 3, 4, 6)),
}


def _pair(rank, place="cpu", as_pairs=False):
    torch.manual_seed(0)
    modes, grid = GRIDS[rank]
    theirs = Corners(3, 4, modes, as_pairs).to(place)
    return theirs, modules.convert(copy.deepcopy(theirs)), torch.randn(2, 3, *grid, device=place)


def _gradients(layer, x, order=1):
    leaves = [x.clone().requires_grad_(), *layer.parameters()]
    results = [layer(leaves[0])]
    for _ in range(order):
        loss = sum(result.abs().square().sum() for result in results)
        results = torch.autograd.grad(loss, leaves, create_graph=True)
    return tuple(map(pk.to_numpy, results))


@on_each
@pytest.mark.parametrize("rank", GRIDS)
@pytest.mark.parametrize("order", [0, 1, 2])
def test_it_gives_the_layers_results_and_derivatives(place, rank, order):
    theirs, ours, x = _pair(rank, place, as_pairs=rank % 2 == 0)
    with kernels_run():
        found = _gradients(ours, x, order)
    assert_close(found, _gradients(theirs, x, order))


def test_no_weight_is_copied():
    _, ours, x = _pair(3, as_pairs=True)
    with torch.profiler.profile() as profile:
        ours(x).sum().backward()
    names = {event.name for event in profile.events()}
    assert "portable_kernels::_corner_spectral_conv_backward" in names
    assert not names & {"aten::cat", "aten::stack"}


def test_one_weight_alone_is_trained():
    theirs, ours, x = _pair(2)
    for layer in (theirs, ours):
        layer.weights1.requires_grad_(False)
        layer(x).square().sum().backward()
    assert ours.weights1.grad is None
    assert_close(ours.weights2.grad, pk.to_numpy(theirs.weights2.grad))


def test_it_survives_a_pickle_a_compiler_and_revert():
    theirs, ours, x = _pair(2)
    torch.save(ours, stored := io.BytesIO())
    loaded = torch.load(io.BytesIO(stored.getvalue()), weights_only=False)
    for layer in (loaded, torch.compile(ours, backend="aot_eager", fullgraph=True)):
        with kernels_run():
            assert_close(_gradients(layer, x, 0), _gradients(theirs, x, 0))
    assert ours.state_dict().keys() == theirs.state_dict().keys()
    assert type(modules.revert(ours)) is Corners


@pytest.mark.parametrize("change", ["overlap", "attribute", "double"])
def test_other_calls_stay_the_layers_own(change):
    theirs, ours, x = _pair(2, as_pairs=True)
    for layer in (theirs, ours):
        layer.gain = 2 if change == "attribute" else 1
        layer.to(torch.float64 if change == "double" else torch.float32)
    x = {"overlap": x[:, :, :5], "attribute": x, "double": x.double()}[change]
    with operators_run() as calls:
        assert torch.equal(ours(x), theirs(x))
    assert not calls


def _with(step):
    """A class whose result goes through `step(layer, x, y)`, from a method that `forward` calls."""

    class Changed(Corners):
        def forward(self, x):
            return self.finish(x, super().forward(x))

        finish = step

    return Changed


_MORE = {
    "dropout": (lambda self, x, y: torch.dropout(y, 0.1, self.training), "just mix"),
    "noise": (lambda self, x, y: y + self.training * 0.01 * torch.randn_like(y), "just mix"),
    "a clamp": (lambda self, x, y: y.clamp(-100, 100), "just mix"),
    "a factor": (lambda self, x, y: 1.001 * y, "just mix"),
    "another gradient": (lambda self, x, y: y + x - x.detach(), "just mix"),
    "a side effect": (lambda self, x, y: setattr(self, "last", y) or y, "just mix"),
    "a log": (lambda self, x, y: self.log.append(1) or y, "just mix"),
    "a mask": (lambda self, x, y: y * self.mask, "attribute mask"),
    "a function": (lambda self, x, y: self.act(y), "attribute act"),
    "large grids": (lambda self, x, y: y / 2 if x.shape[-1] > 64 else y, "compares"),
}


@pytest.mark.parametrize("name", _MORE)
def test_a_layer_that_computes_more_is_left(name):
    step, words = _MORE[name]
    model = torch.nn.Sequential(*(_with(s)(2, 2, (3, 3)) for s in (lambda self, x, y: y, step)))
    for layer in model.eval():
        layer.log, layer.mask, layer.act = [], torch.ones(1), torch.clone
    with torch.inference_mode():
        plain, changed = modules.explain(modules.convert(model))
    assert (plain.converted, changed.converted) == (True, False)
    assert words in changed.reason
    assert not model[1].log


def test_an_export_takes_any_batch():
    theirs, ours, x = _pair(2)
    program = torch.export.export(ours, (x,), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    x = torch.randn(2000, *x.shape[1:])
    assert_close(program.module()(x), pk.to_numpy(theirs(x)))
