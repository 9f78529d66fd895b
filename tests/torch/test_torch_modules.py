"""The modules, and `convert`."""

import copy
import io
import sys

import harness
import pytest
from torch_harness import kernels_run, on_each, random, torch

import portable_kernels as pk
from portable_kernels.ops.norm import reference

pkt = harness.need("portable_kernels.torch")
nn = torch.nn


def _scrambled(module):
    torch.manual_seed(0)
    for parameter in module.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return module


def _outcome(module, *arguments, pick=lambda y: y, **keywords):
    module.zero_grad()
    y = pick(module(*arguments, **keywords))
    if y.requires_grad:
        y.backward(torch.linspace(-1, 1, y.numel()).reshape(y.shape).to(y))
    return y, [parameter.grad for parameter in module.parameters()]


@on_each
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("LayerNorm", {"normalized_shape": 16}),
        ("LayerNorm", {"normalized_shape": (5, 16), "bias": False, "eps": 0.1}),
        ("LayerNorm", {"normalized_shape": 16, "elementwise_affine": False}),
        ("RMSNorm", {"normalized_shape": 16}),
        ("RMSNorm", {"normalized_shape": [5, 16], "eps": 0.1, "elementwise_affine": False}),
    ],
)
def test_a_module_is_torchs(place, name, arguments):
    original = _scrambled(getattr(nn, name)(**arguments, device=place))
    ours = getattr(pkt, name)(**arguments, device=place)
    ours.load_state_dict(original.state_dict())
    images = random((2, 3, 5, 16), place)
    channels_last = images.contiguous(memory_format=torch.channels_last)
    for x in (images, channels_last, random((16, 5, 3), place).permute(2, 1, 0) * 1e-4):
        found, wanted = _outcome(ours, x), _outcome(original, x)
        torch.testing.assert_close(found, wanted)
        assert found[0].stride() == wanted[0].stride()


@on_each
@pytest.mark.parametrize("name", ["LayerNorm", "RMSNorm"])
@pytest.mark.filterwarnings("ignore:Mismatch dtype")
def test_autocast_and_the_default_eps_are_torchs(place, name):
    original, x = (
        _scrambled(getattr(nn, name)(16, device=place)),
        random((3, 16), place, "bfloat16"),
    )
    with torch.autocast(place, torch.bfloat16):
        for scale in (1, 1e-3):
            found = pkt.convert(copy.deepcopy(original))(x * scale)
            torch.testing.assert_close(found, original(x * scale))


@on_each
@pytest.mark.parametrize(
    ("name", "arguments", "shape"),
    [
        ("GroupNorm", (2, 6), (2, 6, 5, 8)),
        ("GroupNorm", (1, 6, 0.1, False), (3, 6)),
        ("InstanceNorm1d", (6, 1e-5, 0.1, True), (6, 40)),
        ("InstanceNorm2d", (6,), (2, 6, 5, 8)),
        ("InstanceNorm3d", (6, 1e-5, 0.1, True), (2, 6, 2, 3, 4)),
    ],
)
def test_the_modules_for_channels_are_torchs(place, name, arguments, shape):
    original = _scrambled(getattr(nn, name)(*arguments, device=place))
    ours, first = pkt.convert(copy.deepcopy(original)), random(shape, place)
    assert type(ours) is getattr(pkt, name)
    last = torch.cat([first, first], 1).movedim(1, -1).contiguous().movedim(-1, 1)
    attended = (
        first[:1].flatten(2).mT.contiguous().mT.reshape(1, *shape[1:]) if len(shape) > 2 else first
    )
    for x in (first, last[:, : shape[1]], last[:, : shape[1]].clone(), attended):
        x = x.detach().requires_grad_()  # or torch 2.11's own layer crashes on channels-last
        with kernels_run():
            found = _outcome(ours, x)
        wanted = _outcome(original, x)
        torch.testing.assert_close(found, wanted)
        assert found[0].squeeze().stride() == wanted[0].squeeze().stride()
    torch.testing.assert_close(torch.jit.script(ours)(first), original(first))
    half = first.bfloat16()
    with torch.autocast(place, torch.bfloat16):
        torch.testing.assert_close(ours(half), original(half), rtol=0.02, atol=0.02)
    assert type(pkt.revert(ours)) is type(original)


def test_calls_that_stay_with_torchs_norms_for_channels():
    x, pair = (
        random((2, 4, 5), "cpu"),
        [kind.InstanceNorm1d(4, track_running_stats=True) for kind in (pkt, nn)],
    )
    with kernels_run(False):
        torch.testing.assert_close(*[(layer(x), layer.running_var) for layer in pair])
        with pytest.raises(ValueError, match="more than 1 spatial element"):
            pkt.InstanceNorm1d(4)(x[..., :1])
        with pytest.raises(RuntimeError, match="size equal to the number of channels"):
            pkt.GroupNorm(2, 6)(x)


@on_each
def test_mvn(place):
    x, module = random((2, 3, 4, 5), place), pkt.MVN([2, 3], 0.1, "outside_sqrt")
    wanted = reference.mvn(pk.to_numpy(x), (2, 3), eps=0.1, eps_mode="outside_sqrt")
    harness.assert_close(module(x), wanted)
    assert repr(module) == "MVN((2, 3), eps=0.1, eps_mode='outside_sqrt', normalize_variance=True)"


def test_convert_keeps_every_object_and_leaves_what_it_cannot_replace():
    class Shifted(nn.LayerNorm):
        def forward(self, x):
            return super().forward(x) + 1

    shared, patched, seen = nn.LayerNorm(8), nn.LayerNorm(8), []
    patched.forward = lambda x: x
    shared.register_forward_hook(lambda *arguments: seen.append(1))
    model = _scrambled(nn.Sequential(shared, nn.RMSNorm(8), Shifted(8), patched, shared)).eval()
    x, parameters, keys = random((2, 8), "cpu"), list(model.parameters()), list(model.state_dict())
    before = model(x)
    assert pkt.convert(pkt.convert(model)) is model
    assert list(map(type, model)) == [
        pkt.LayerNorm,
        pkt.RMSNorm,
        Shifted,
        nn.LayerNorm,
        pkt.LayerNorm,
    ]
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    assert (list(model.state_dict()), model[0].training) == (keys, False)
    torch.testing.assert_close(model(x), before)
    assert len(seen) == 4
    assert type(pkt.convert(nn.RMSNorm(8))) is pkt.RMSNorm


def _language_model(kind):
    transformers = harness.need("transformers")
    torch.manual_seed(0)
    if kind == "T5":
        config = transformers.T5Config(
            vocab_size=50, d_model=32, d_kv=8, d_ff=32, num_layers=1, decoder_start_token_id=0
        )
        return _scrambled(transformers.T5ForConditionalGeneration(config)).eval()
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "head_dim": 16}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    config = getattr(transformers, f"{kind}Config")(vocab_size=50, **sizes, **heads)
    return _scrambled(getattr(transformers, f"{kind}ForCausalLM")(config)).eval()


@on_each
@pytest.mark.parametrize(("kind", "count"), [("T5", 7), ("Llama", 3), ("Qwen3", 5)])
def test_models_of_transformers(place, kind, count):
    original = _language_model(kind).to(place)
    converted, tokens = (
        pkt.convert(copy.deepcopy(original)),
        torch.arange(3, 23).view(2, 10).to(place),
    )
    assert sum(type(layer) is pkt.RMSNorm for layer in converted.modules()) == count
    found, wanted = (
        _outcome(model, tokens, labels=tokens, pick=lambda y: y.loss)
        for model in (converted, original)
    )
    torch.testing.assert_close(found, wanted)


@pytest.mark.parametrize("kind", ["T5", "Llama"])
@pytest.mark.parametrize("weight_dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_dtypes_of_transformers_layers(kind, weight_dtype):
    layer = next(m for m in _language_model(kind).modules() if hasattr(m, "variance_epsilon"))
    converted = pkt.convert(copy.deepcopy(layer.to(weight_dtype)))
    assert converted.variance_epsilon == layer.variance_epsilon
    for dtype in ("float32", "float16", "bfloat16"):
        x = random((3, 32), "cpu", dtype)
        wanted = reference.rms_norm(pk.to_numpy(x), pk.to_numpy(layer.weight))
        assert converted(x).dtype == layer(x).dtype
        harness.assert_close(converted(x), wanted)


@on_each
def test_modules_survive_copying_saving_and_moving(place):
    t5_layer = _language_model("T5").encoder.final_layer_norm
    model = pkt.convert(nn.Sequential(nn.LayerNorm(32), pkt.MVN(0), nn.RMSNorm(32), t5_layer))
    x = random((4, 32), "cpu")
    wanted, file = _scrambled(model)(x), io.BytesIO()
    torch.save(model, file)
    for twin in (copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        assert list(map(type, twin)) == list(map(type, model))
        torch.testing.assert_close(twin.to(place)(x.to(place)).cpu(), wanted)
        assert twin.to(torch.bfloat16)(x.to(place, torch.bfloat16)).dtype == torch.bfloat16


@on_each
def test_a_converted_model_compiles_and_exports(place):
    layers = (nn.Linear(8, 8), nn.LayerNorm(8), pkt.MVN(0), nn.RMSNorm(8))
    model = pkt.convert(_scrambled(nn.Sequential(*layers))).to(place)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    for rows in (3, 5):
        x = random((rows, 8), place)
        torch.testing.assert_close(_outcome(compiled, x), _outcome(model, x))
    torch.testing.assert_close(torch.export.export(model, (x,)).module()(x), model(x))


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_nested_tensors(layout):
    parts, original = [random((n, 8), "cpu", seed=n) for n in (2, 5)], _scrambled(nn.LayerNorm(8))
    x = torch.nested.nested_tensor(parts, layout=layout)
    y = x + pkt.convert(copy.deepcopy(original))(x)
    torch.testing.assert_close(y.unbind(), [part + original(part) for part in parts])


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_vmap_over_an_inner_axis():
    x = random((2, 3, 4, 5, 8), "cpu")
    found, wanted = (torch.vmap(kind.RMSNorm(8), in_dims=1)(x) for kind in (pkt, nn))
    torch.testing.assert_close(found, wanted)


def test_bad_input():
    assert type(pkt.convert(nn.RMSNorm(8, dtype=torch.cfloat))) is nn.RMSNorm
    with pytest.raises(TypeError, match=r"must be Tensor, not numpy.ndarray"):
        pkt.LayerNorm(8)(harness.random(8))
    with pytest.raises(RuntimeError, match=r"normalized_shape=\[8\].*size ?\[2, 7\]"):
        pkt.RMSNorm(8, elementwise_affine=False)(torch.ones(2, 7))
    with pytest.raises(pk.InputError, match="model is a dict"):
        pkt.convert({})


@pytest.mark.slow
def test_two_ranks_train_as_one_process(tmp_path):
    done = harness.run(
        [sys.executable, harness.ROOT / "tests" / "two_ranks.py", tmp_path / "store"],
        env={"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
    )
    assert done.stdout.split() == ["equal", "equal"], done.stderr
