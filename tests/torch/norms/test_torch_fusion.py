"""A converted block fuses a norm with its neighbours, unless something could see the difference."""

import copy
import io

import pytest
from torch_harness import on_each, operators_run, random, torch

from portable_kernels.torch import GroupNorm, convert, revert

nn, F = torch.nn, torch.nn.functional
assert_close = torch.testing.assert_close
SHAPE = (2, 8, 3, 8)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.groups, self.act, self.conv = nn.GroupNorm(2, 8), nn.SiLU(), nn.Conv2d(8, 8, 1)
        self.norm, self.rms = nn.LayerNorm(8), nn.RMSNorm(8)
        for seed, parameter in enumerate(self.parameters()):
            parameter.data += random(parameter.shape, "cpu", seed=seed) / 4


class Branches(Block):
    def forward(self, x, other):
        if other.ndim == 4:
            h = self.groups(x + other)
        else:
            h = x
            h = h * 2
        h = self.act(h)
        return self.conv(h)


class Nested(Block):
    def forward(self, x, other):
        return self.conv(F.silu(self.groups(x))) + other


class Modulated(Block):
    def forward(self, x, other):
        scale, shift = other[:, :, 0], other[:, :, 1]
        h = self.norm(x)
        h = h * (1 + scale)[:, :, None] + shift.unsqueeze(2)
        return h


class PreNorm(Block):
    def forward(self, x, other):
        h = other + x
        residual = h
        h = self.rms(h)
        return residual + self.conv(h)


class PostNorm(Block):
    def forward(self, x, other):
        return self.norm(x + other)


class Stack(Block):
    def __init__(self):
        super().__init__()
        self.steps = nn.Sequential(self.groups, self.act, self.conv, nn.SiLU())

    def forward(self, x, other):
        return self.steps(x) + other


class UsedTwice(Block):
    def forward(self, x, other):
        h = self.groups(x)
        y = self.act(h)
        return y + h + other


class ChangedBetween(Block):
    def forward(self, x, other):
        x = x * 1
        h = self.groups(x.detach().clone())
        h = x.add_(other) + self.act(h)
        return h


class Deleted(Block):
    def forward(self, x, other):
        h = self.groups(x)
        y = self.act(h)
        del h
        return y + other


class Exposed(Block):
    def forward(self, x, other):
        h = x + other
        y = self.norm(h)
        return torch.autograd.grad(y.pow(3).sum(), h, create_graph=True)[0]


class NotOnePlus(Block):
    def forward(self, x, other):
        return self.norm(x) * (2 + other) + other


FUSED = {
    Branches: "group_norm",
    Nested: "group_norm",
    Stack: "group_norm",
    Modulated: "fused_norm",
    PreNorm: "add_rms_norm",
    PostNorm: "add_layer_norm",
}


def _outcome(block, place="cpu", dtypes=("float32", "float32")):
    arguments = [random(SHAPE, place, dtype, seed, grad=True) for seed, dtype in enumerate(dtypes)]
    y = block(*arguments)
    leaves = [*arguments, *block.parameters()]
    return y, torch.autograd.grad(y, leaves, random(y.shape, place, seed=7), allow_unused=True)


def _pair(kind, place="cpu"):
    original = kind().to(place)
    return original, convert(copy.deepcopy(original))


def _is_fused(calls):
    return any(
        name.startswith(("add_", "fused_")) or "silu" in settings for name, settings in calls
    )


@pytest.fixture(autouse=True)
def _exact_convolutions(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@on_each
@pytest.mark.parametrize("kind", FUSED)
def test_a_pattern_is_one_call(place, kind):
    original, ours = _pair(kind, place)
    with operators_run() as calls:
        found = _outcome(ours, place)
    assert ([name for name, _ in calls], _is_fused(calls)) == (
        [FUSED[kind], f"{FUSED[kind]}_backward"],
        True,
    )
    assert_close(found, _outcome(original, place), rtol=1e-4, atol=1e-4)
    assert (isinstance(ours, kind), repr(ours)) == (True, repr(original))
    pairs = zip(revert(ours).modules(), original.modules(), strict=True)
    assert all(type(a) is type(b) for a, b in pairs)


@pytest.mark.parametrize("kind", [UsedTwice, ChangedBetween, Deleted, NotOnePlus])
def test_other_statements_stay_as_they_are(kind):
    original, ours = _pair(kind)
    assert type(ours) is kind
    assert_close(_outcome(ours), _outcome(original), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", FUSED)
def test_hooks_see_what_they_saw(kind):
    seen = [], []
    for block, own in zip(_pair(kind), seen, strict=True):
        for layer in (block.groups, block.act, block.norm, block.rms):
            layer.register_forward_hook(lambda _, given, y, own=own: own.append((given, y)))
        _outcome(block)
    assert seen[0]
    assert_close(seen[1], seen[0])


@pytest.mark.parametrize(
    "change", ["a hook on the activation", "another activation", "a global hook"]
)
def test_later_changes_undo_a_fusion(change, request):
    pair = _pair(Branches)
    for block in pair:
        if change == "another activation":
            block.act = nn.Tanh()
        elif change == "a hook on the activation":
            block.act.register_forward_pre_hook(lambda _, given: given[0] * 2)
    if change == "a global hook":
        request.addfinalizer(
            nn.modules.module.register_module_forward_hook(lambda *a: a[2] * 2).remove
        )
    with operators_run() as calls:
        found = _outcome(pair[1])
    assert not _is_fused(calls)
    assert_close(found, _outcome(pair[0]), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", [Modulated, PostNorm])
def test_mixed_dtypes_keep_torchs_promotion(kind):
    original, ours = _pair(kind)
    dtypes = ("bfloat16", "float32")
    assert_close(
        _outcome(ours, dtypes=dtypes)[0], _outcome(original, dtypes=dtypes)[0], rtol=0.02, atol=0.02
    )


@pytest.mark.parametrize("kind", [Stack, PreNorm])
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_copying_saving_compiling_and_scripting(kind):
    (original, ours), file = _pair(kind), io.BytesIO()
    torch.save(ours, file)
    for twin in (copy.deepcopy(ours), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        with operators_run() as calls:
            assert_close(_outcome(twin), _outcome(original), rtol=1e-4, atol=1e-4)
        assert _is_fused(calls)
    arguments = [random(SHAPE, "cpu", seed=seed) for seed in (0, 1)]
    compiled = torch.compile(ours, backend="eager", fullgraph=True)
    for made in (compiled, torch.jit.script(ours), torch.fx.symbolic_trace(ours)):
        assert_close(made(*arguments), original(*arguments))


def test_a_class_without_its_source_is_converted_but_not_fused():
    scope = {"Block": Block}
    exec("class Typed(Block):\n def forward(self, x, other): return self.norm(x + other)", scope)
    original, ours = _pair(scope["Typed"])
    with operators_run() as calls:
        assert_close(_outcome(ours), _outcome(original), rtol=1e-4, atol=1e-4)
    assert calls[0][0] == "layer_norm"


def test_a_sum_that_others_see_keeps_its_gradient():
    original, ours = _pair(Exposed)
    assert_close(_outcome(ours)[0], _outcome(original)[0], rtol=1e-4, atol=1e-4)


def test_a_users_subclass_of_a_module_is_called():
    class Halved(GroupNorm):
        def forward(self, x):
            return super().forward(x) / 2

    model, x = nn.Sequential(Halved(2, 8), nn.SiLU()), random(SHAPE, "cpu")
    wanted = model(x)
    assert_close(convert(model)(x), wanted)


def test_a_later_patch_of_the_class_counts(monkeypatch):
    ours = convert(Nested())
    monkeypatch.setattr(Nested, "forward", lambda self, x, other: other)
    assert ours(1, 2) == 2
