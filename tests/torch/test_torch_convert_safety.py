"""A converted layer is still that layer, to its users and to their tools."""

import copy
import inspect
import io
import warnings

import harness
import pytest
from convert_harness import (
    BOXES,
    NORMS,
    assert_close,
    complexes,
    each_layer,
    make,
    nn,
    transformers,
)
from neuralop_harness import Stock, neuralop
from torch_harness import kernels_run, on_each, torch

import portable_kernels as pk
from portable_kernels.torch import convert, explain, revert

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


@each_layer
def test_a_converted_layer_is_still_that_layer(name):
    original, ours, arguments = make(name)
    names = list(inspect.signature(original.forward).parameters)
    assert list(inspect.signature(ours.forward).parameters) == names
    assert all(hasattr(ours, key) for key in vars(original))
    assert isinstance(ours, type(original)) or name in ("Llama", "T5", "complexPyTorch")
    with kernels_run():
        assert_close(ours(**dict(zip(names, arguments, strict=False))), original(*arguments))
    torch.save(ours, file := io.BytesIO())
    again = revert(torch.load(io.BytesIO(file.getvalue()), weights_only=False))
    assert (type(again), vars(again).keys()) == (type(original), vars(original).keys())
    assert torch.equal(again(*arguments), original(*arguments))


def test_state_is_read_at_each_call():
    original, ours, arguments = make("MultiScaleRoIAlign")
    for layer in (original, ours):
        layer(*arguments)
        layer.map_levels.lvl0 = 0
    assert torch.equal(ours(*arguments), original(*arguments))
    original, ours, (x,) = make("Llama")
    for layer in (original, ours):
        layer.variance_epsilon, layer.weight = 2.0, nn.Parameter(torch.arange(8.0))
    with kernels_run():
        assert_close(ours(x), original(x))
    original, ours, (x,) = make("complexPyTorch")
    original.conv_i = ours.conv_i = nn.Sequential(original.conv_i, nn.Tanh())
    assert torch.equal(ours(x), original(x))


@pytest.mark.parametrize("name", [*NORMS, "Conv2d"])
@pytest.mark.parametrize("tool", ["prune", "parametrize", "accelerate"])
@pytest.mark.parametrize("is_first", [True, False])
def test_tools_that_wrap_a_layer(name, tool, is_first):
    from torch.nn.utils import parametrize, prune

    class Counting(nn.Module):
        calls = 0

        def forward(self, weight):
            self.calls += 1
            return weight * (2 if name == "T5" else self.calls)  # T5 reads its weight twice

    def wrapped(layer):
        if tool == "prune":
            prune.custom_from_mask(layer, "weight", original.weight.abs() > 0.95)
        elif tool == "parametrize":
            parametrize.register_parametrization(layer, "weight", Counting())
        else:
            harness.need("accelerate").cpu_offload(layer, "cpu")
        return layer

    original, _, (x,) = make(name)
    theirs, ours = wrapped(copy.deepcopy(original)), copy.deepcopy(original)
    ours = wrapped(convert(ours)) if is_first else convert(wrapped(ours))
    with kernels_run():
        assert_close(ours(x), theirs(x))
    with kernels_run(False):
        assert torch.equal(revert(ours)(x), theirs(x))
    if tool == "parametrize":
        assert type(parametrize.remove_parametrizations(ours, "weight")) is type(original)


def _llama():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=20, num_hidden_layers=2, **sizes)
    return transformers.LlamaForCausalLM(config).eval(), torch.arange(6)[None]


@pytest.mark.slow
def test_a_llama_that_is_loaded_with_offloading(tmp_path):
    harness.need("accelerate")
    original, tokens = _llama()
    original.save_pretrained(tmp_path)
    places = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "lm_head"], "cpu")
    places |= dict.fromkeys(["model.layers", "model.norm"], "disk")
    model = type(original).from_pretrained(tmp_path, device_map=places, offload_folder=tmp_path)
    assert [row.converted for row in explain(convert(model))] == [True] * 5
    with kernels_run() as calls:
        assert_close(model(tokens).logits, original(tokens).logits)
    assert len(calls) == 5


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.slow
def test_peft(is_first):
    peft, (model, tokens) = harness.need("peft"), _llama()

    def adapted(model):
        torch.manual_seed(1)
        options = {"init_lora_weights": False, "modules_to_save": ["input_layernorm"]}
        return peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj"], **options))

    def gradients(model):
        trained = [p for p in model.parameters() if p.requires_grad]
        return torch.autograd.grad(model(tokens, labels=tokens).loss, trained)

    theirs = adapted(copy.deepcopy(model))
    ours = adapted(convert(model)) if is_first else convert(adapted(model))
    with kernels_run():
        assert_close(gradients(ours), gradients(theirs))


@pytest.mark.parametrize("name", ["RMSNorm", "Llama"])
def test_a_norms_input_may_change_where_the_original_kept_a_copy(name):
    *layers, (x,) = make(name)
    with torch.inference_mode():
        frozen = x.clone()

    def gradient(layer):
        h = x.bfloat16().requires_grad_() * 1
        h += layer.bfloat16()(h)
        return torch.autograd.grad(h.sum() + layer(frozen.bfloat16()).sum(), layer.weight)

    with kernels_run():
        assert_close(*map(gradient, layers), rtol=0.03, atol=0.03)
        layers[1].float()(frozen).sum().backward()


def test_listed_boxes_may_change_before_the_backward_pass():
    *layers, (maps, _, sizes) = make("MultiScaleRoIAlign")

    def gradient(layer):
        boxes = BOXES[:, 1:].clone()
        y = layer({name: x.requires_grad_() for name, x in maps.items()}, [boxes], sizes)
        boxes.zero_()
        return torch.autograd.grad(y.sum(), list(maps.values()))

    with kernels_run():
        assert_close(*map(gradient, layers))


def test_the_skip_connection_of_a_complex_layer():
    original, x = Stock(1, 1, (2, 2, 2), complex_data=True), complexes(1, 1, 4, 4, 4)
    with warnings.catch_warnings(action="ignore"):
        found = convert(copy.deepcopy(original)).transform(x, (4, 4, 4))
        assert torch.equal(found, original.transform(x, (4, 4, 4)))


@on_each
@pytest.mark.parametrize("name", ["LayerNorm", "Llama", "Conv2d", "complexPyTorch", "FNO"])
def test_a_loss_on_the_gradient_for_the_input(place, name):
    if name == "FNO":
        torch.manual_seed(0)
        original, x = neuralop.FNO((6, 6), 1, 1, hidden_channels=4), torch.randn(2, 1, 9, 8)
    else:
        original, _, (x,) = make(name)
    original, x = original.to(place), x.to(place).requires_grad_()
    ours = convert(copy.deepcopy(original))

    def train(model):
        optimiser = torch.optim.SGD(model.parameters(), 1e-3)
        for _ in range(2):
            optimiser.zero_grad()
            y = model(x)
            (slope,) = torch.autograd.grad((y - 1).abs().square().sum(), x, create_graph=True)
            (slope - 1).abs().square().mean().backward()
            optimiser.step()
        return [parameter.grad for parameter in model.parameters()]

    with kernels_run(), torch.backends.cudnn.flags(allow_tf32=False):
        for found, wanted in zip(train(ours), train(original), strict=True):
            assert (found - wanted).norm() <= 1e-4 * wanted.norm()


@pytest.mark.parametrize("name", ["Conv2d", "complexPyTorch", "SpectralConv"])
def test_the_flop_counter_counts_what_it_did(name):
    from torch.utils.flop_counter import FlopCounterMode

    original, ours, (x,) = make(name)
    counts = []
    for layer in (original, ours):
        with FlopCounterMode(display=False) as counter:
            layer(x.requires_grad_()).abs().sum().backward()
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1] > 0


@each_layer
def test_the_profiler_sees_a_layer(name):
    _, ours, arguments = make(name)
    with torch.no_grad():
        for _ in range(3):
            ours(*arguments)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            ours(*arguments)
    assert any(event.name.startswith("portable_kernels::") for event in profile.events())


def test_only_and_explain():
    class Mine(nn.LayerNorm):
        def forward(self, x):
            return super().forward(x).relu()

    patched, running = nn.RMSNorm(8), nn.InstanceNorm1d(8, track_running_stats=True)
    patched.forward = lambda x: x
    layers = [make(name)[0] for name in ("LayerNorm", "Conv2d")]
    model = nn.Sequential(*layers, nn.Conv2d(1, 1, 1), Mine(8), patched, running)
    rows = explain(convert(model, only="norm"))
    assert [(row.name, row.kind, row.converted) for row in rows] == [
        ("0", "norm", True),
        ("1", "complex_conv", False),
        *[(name, "norm", False) for name in "345"],
    ]
    for row, words in zip(
        rows[1:], ["not been called", "relu", "replaced", "running"], strict=True
    ):
        assert words in row.reason
    assert str(rows).splitlines()[:2] == [
        "name  kind          converted  reason",
        "0     norm          yes",
    ]
    with warnings.catch_warnings(action="error"):
        assert explain(convert(model, only=["complex_conv", "norm"]))[1].converted
    with pytest.warns(UserWarning, match=r"converted nothing.*explain"):
        convert(model[2:])
    with pytest.warns(UserWarning, match=r"converted nothing.*no layer"):
        convert(model, only={"spectral"})
    with pytest.raises(pk.InputError, match=r"only.*norms"):
        convert(model, only=["norms"])
    assert not any(row.converted for row in explain(revert(model)))
