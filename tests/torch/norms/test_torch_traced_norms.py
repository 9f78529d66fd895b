"""`convert` takes a norm of any class for what it computes, and leaves all that differs."""

import copy
import io
import itertools
import random as stdlib_random

import harness
import numpy as np
import pytest
from torch_harness import kernels_run, on_each, random, torch

from portable_kernels.torch import convert, explain, revert

nn, F = torch.nn, torch.nn.functional
assert_close = torch.testing.assert_close
WIDTH = 8
COUNTS = {"calls": 0}


class Norm(nn.Module):
    """A user's own layer, whose `forward` is one of the functions below."""

    def __init__(self, steps, shape=(WIDTH,)):
        super().__init__()
        self.steps, self.eps, self.log = steps, 1e-3, []
        self.weight, self.bias = (nn.Parameter(random(shape, "cpu", seed=k)) for k in (1, 2))

    def forward(self, x):
        return self.steps(self, x)


class Gated(Norm):
    def forward(self, x, gate):
        return self.steps(self, x, gate)


def rms(self, x, dim=-1):
    return x * torch.rsqrt(x.pow(2).mean(dim, keepdim=True) + self.eps)


def gemma(self, x):
    return (rms(self, x.float()) * (1.0 + self.weight.float())).type_as(x)


def by_hand(self, x):
    x = x - x.mean(dim=-1, keepdim=True)
    return self.bias + self.weight * (x / ((x * x).mean(-1, keepdim=True) + self.eps).sqrt())


def eps_outside(self, x):
    centred = x - x.mean(-1, keepdim=True)
    return self.weight * centred / (x.std(-1, keepdim=True, unbiased=False) + self.eps) + self.bias


def both_at_once(self, x):
    variance, mean = torch.var_mean(x, -1, unbiased=False, keepdim=True)
    return (x - mean) * (variance + self.eps).rsqrt()


def summed(self, x):
    y = x / (x.square().sum(-1).unsqueeze(-1) / x.shape[-1] + self.eps) ** 0.5
    y *= self.weight
    return y


def channels_first(self, x):
    return rms(self, x, 1) * self.weight[:, None, None] + self.bias.view(1, -1, 1, 1)


def permuted(self, x):
    y = F.layer_norm(x.permute(0, 2, 3, 1), (WIDTH,), self.weight, self.bias, self.eps)
    return y.permute(0, 3, 1, 2)


def in_groups(self, x):
    return rms(self, x.view(*x.shape[:-1], -1, 4)).view(x.shape) * self.weight


def wide_groups(self, x):
    return F.group_norm(x.float(), 2, self.weight.float(), self.bias.float()).type(x.dtype)


NORMS = {
    own.__name__: lambda own=own: Norm(own)
    for own in (
        rms,
        gemma,
        by_hand,
        eps_outside,
        both_at_once,
        summed,
        channels_first,
        permuted,
        in_groups,
        wide_groups,
    )
} | {
    "for each head": lambda: Norm(gemma, (5, WIDTH)),
    "gate after": lambda: Gated(gate_after),
    "gate before": lambda: Gated(gate_before),
}


def gate_after(self, x, gate):
    return (rms(self, x.float()) * self.weight * F.silu(gate.float())).to(x.dtype)


def gate_before(self, x, gate):
    return self.weight * rms(self, x.float() * (gate * gate.sigmoid())).to(x.dtype)


def _arguments(layer, place="cpu", dtype="float32", shape=(2, WIDTH, 5, WIDTH)):
    return [
        random(shape, place, dtype, seed, grad=True) for seed in range(1 + isinstance(layer, Gated))
    ]


def _outcome(layer, arguments):
    y = layer(*arguments)
    leaves = [*arguments, *layer.parameters()]
    return y, torch.autograd.grad(y, leaves, random(y.shape, y.device, seed=7), allow_unused=True)


@on_each
@pytest.mark.parametrize("name", NORMS)
def test_values_gradients_and_layout(place, name):
    original = NORMS[name]().to(place)
    ours, arguments = convert(copy.deepcopy(original)), _arguments(original, place)
    assert (explain(ours)[0].converted, isinstance(ours, Norm)) == (True, True)
    with kernels_run():
        found = _outcome(ours, arguments)
    wanted = _outcome(original, arguments)
    assert_close(found, wanted, rtol=1e-4, atol=1e-4)
    assert found[0].stride() == wanted[0].stride()
    assert type(revert(ours)) is type(original)


@on_each
@pytest.mark.parametrize("name", ["gemma", "by_hand"])
def test_a_layer_keeps_its_rule_for_dtypes(place, name):
    dtypes = ["float32", "bfloat16"]
    for of_x, of_weight, casts in itertools.product(dtypes, dtypes, (False, True)):
        original = NORMS[name]().to(place, getattr(torch, of_weight))
        ours, (x,) = convert(copy.deepcopy(original)), _arguments(original, place, of_x)
        with torch.autocast(place, torch.bfloat16, casts):
            with kernels_run():
                found = ours(x)
            assert_close(found, original(x), rtol=0.03, atol=0.05)


def _counting(self, x):
    COUNTS["calls"] += 1
    return rms(self, x)


def _without_gradient(self, x):
    with torch.no_grad():
        factor = torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.eps)
    return x * factor


class _Reversed(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, dy: -dy)


LOOK_ALIKES = {
    "clamped": lambda self, x: rms(self, x).clamp(-1e4, 1e4),
    "without NaN": lambda self, x: rms(self, x.nan_to_num()),
    "dropout in training": lambda self, x: (
        F.dropout(rms(self, x), 0.1) if self.training else rms(self, x)
    ),
    "scaled in evaluation": lambda self, x: (
        rms(self, x) if self.training else rms(self, x) * 1.000001
    ),
    "for large values": lambda self, x: x if x.abs().max() > 1e6 else rms(self, x),
    "unbiased": lambda self, x: (x - x.mean(-1, keepdim=True)) / x.var(-1, keepdim=True).sqrt(),
    "not centred": lambda self, x: x * x.var(-1, keepdim=True, unbiased=False).rsqrt(),
    "other axes": lambda self, x: rms(self, x - x.mean(-2, keepdim=True)),
    "a sum": lambda self, x: x * x.pow(2).sum(-1, keepdim=True).rsqrt(),
    "detached": lambda self, x: x * x.detach().pow(2).mean(-1, keepdim=True).rsqrt(),
    "without a gradient": _without_gradient,
    "with its own gradient": lambda self, x: rms(self, _Reversed.apply(x)),
    "rounded": lambda self, x: rms(self, x).half().to(x.dtype),
    "in place": lambda self, x: x.mul_(x.pow(2).mean(-1, keepdim=True).rsqrt()),
    "reversed weight": lambda self, x: rms(self, x) * self.weight[[7, 6, 5, 4, 3, 2, 1, 0]],
    "keeps its input": lambda self, x: setattr(self, "last", x) or rms(self, x),
    "logs": lambda self, x: self.log.append(1) or rms(self, x),
    "counts": _counting,
    "prints": lambda self, x: print("called") or rms(self, x),
    "seldom": lambda self, x: x if stdlib_random.random() < 1e-9 else rms(self, x),
    "seldom, by NumPy": lambda self, x: x if np.random.rand() < 1e-9 else rms(self, x),  # noqa: NPY002
    "two results": lambda self, x: (rms(self, x), x),
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
@pytest.mark.parametrize("is_training", [True, False])
def test_a_layer_that_differs_is_left_untouched(name, is_training, capsys):
    layer = Norm(LOOK_ALIKES[name]).train(is_training)
    before, state = dict(vars(layer)), torch.get_rng_state()
    with pytest.warns(UserWarning, match="converted nothing"):
        convert(layer)
    (row,) = explain(layer)
    assert (type(layer), row.converted, row.reason.startswith("its ")) == (Norm, False, True)
    assert (vars(layer), layer.log, COUNTS, capsys.readouterr().out) == (
        before,
        [],
        {"calls": 0},
        "",
    )
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("steps", "shape", "dtype"),
    [
        (
            lambda self, x: rms(self, x) * 2 if len(x) > 100 else rms(self, x),
            (101, 3, WIDTH),
            "float32",
        ),
        (lambda self, x: rms(self, x) * 2 if x.ndim == 2 else rms(self, x), (3, WIDTH), "float32"),
        (lambda self, x: x if x.dtype == torch.float16 else rms(self, x), (2, 3, WIDTH), "float16"),
    ],
)
def test_a_call_that_the_layer_treats_otherwise_stays_its_own(steps, shape, dtype):
    original, x = Norm(steps), random(shape, "cpu", dtype)
    ours = convert(copy.deepcopy(original))
    with kernels_run():
        ours(random((2, 3, WIDTH), "cpu"))
    with kernels_run(False):
        assert torch.equal(ours(x), original(x))


def test_later_changes_to_the_layer_count():
    layers = Norm(gemma), convert(Norm(gemma))
    (x,) = _arguments(layers[0])
    changes = {"eps": 0.5, "weight": nn.Parameter(torch.ones(1)), "steps": by_hand}
    for name, value in [("eps", 1e-3), *changes.items(), ("steps", LOOK_ALIKES["a sum"])]:
        for layer in layers:
            setattr(layer, name, value)
        assert_close(layers[1](x), layers[0](x))


class Switched(Norm):
    chance, is_logged, offset = 0, False, 0

    def helper(self, x):
        return F.group_norm(x, 2, self.weight + self.offset)

    def forward(self, x):
        if self.is_logged:
            COUNTS.setdefault("shape", x.shape)
        if self.chance and stdlib_random.random() < self.chance:
            return x
        return self.helper(x)


@pytest.mark.parametrize(
    ("name", "value"), [("chance", 1e-9), ("is_logged", True), ("offset", 1), ("helper", torch.neg)]
)
def test_a_branch_or_a_method_that_changes_later_counts(name, value):
    ours, x = convert(Switched(None)), random((2, WIDTH, 3), "cpu")
    with kernels_run():
        ours(x)
    setattr(ours, name, value)
    with kernels_run(False):
        ours(x)
    assert (COUNTS.pop("shape", None) is not None) == (name == "is_logged")


def test_registries_of_classes_notice_nothing():
    registry = {}

    class Registered(Norm):
        def __init_subclass__(cls):
            assert registry.setdefault(cls.__name__, cls) is cls

    class Mine(Registered):
        pass

    ours = convert(Mine(gemma))
    assert (registry, {Mine: "found"}[type(ours)], explain(ours)[0].converted) == (
        {"Mine": Mine},
        "found",
        True,
    )


def test_the_input_may_change_in_place_where_the_layer_allows_that():
    ours = convert(Norm(gemma).bfloat16())
    x = random((3, WIDTH), "cpu", "bfloat16", grad=True)
    y = ours(rows := x * 1)
    wanted = torch.autograd.grad(y.sum(), x, retain_graph=True)
    rows += 1
    assert_close(torch.autograd.grad(y.sum(), x), wanted)


def test_bad_input_gets_the_layers_own_error():
    with pytest.raises(RuntimeError, match="must match the size"):
        convert(Norm(gemma))(torch.ones(2, 7))
    ours = convert(Norm(gemma))
    ours(torch.ones(2, WIDTH))
    with pytest.raises(RuntimeError, match="must match the size"):
        ours(torch.ones(2, 7))


def _gemma_norm():
    layer = harness.need("transformers.models.gemma.modeling_gemma").GemmaRMSNorm(WIDTH)
    layer.weight.data += 0.5
    return layer


def test_copying_saving_and_checkpointing():
    original, file, x = _gemma_norm(), io.BytesIO(), random((3, WIDTH), "cpu", grad=True)
    torch.save(ours := convert(copy.deepcopy(original)), file)
    for twin in (copy.deepcopy(ours), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        assert (type(twin), repr(twin)) == (type(ours), repr(original))
        with kernels_run():
            y = torch.utils.checkpoint.checkpoint(twin, x, use_reentrant=False)
        assert_close(torch.autograd.grad(y.sum(), x), torch.autograd.grad(original(x).sum(), x))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_compilers_and_tracers_get_the_layers_own_forward():
    original, x = _gemma_norm(), random((3, WIDTH), "cpu")
    model = convert(nn.Sequential(copy.deepcopy(original)))
    with kernels_run(False):
        made = [
            torch.compile(model, backend="eager", fullgraph=True),
            torch.jit.trace(model, x, check_trace=False),
        ]
        made += [
            torch.export.export(model, (x,)).module(),
            torch.fx.symbolic_trace(model),
            torch.vmap(model),
        ]
        for function in made:
            assert_close(function(x), original(x))
    timm_norm = harness.need("timm.layers").LayerNorm2d(WIDTH)
    image = random((2, WIDTH, 3, 3), "cpu")
    assert_close(torch.jit.script(convert(copy.deepcopy(timm_norm)))(image), timm_norm(image))
