"""A converted model does all that the original did."""

import copy
import inspect
import io
import multiprocessing
import warnings

import harness
import numpy as np
import pytest
from neuralop_harness import Stock, neuralop
from torch_harness import kernels_run, on_each, torch

import portable_kernels as pk
from portable_kernels.torch import convert, explain, revert

nn, vision = torch.nn, harness.need("torchvision")
transformers = harness.need("transformers")
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
assert_close = torch.testing.assert_close


def _of_transformers(family, name):
    return getattr(harness.need(f"transformers.models.{family}.modeling_{family}"), name)(8)


def _complex(*shape):
    return torch.randn(shape, dtype=torch.cfloat)


BOXES = torch.tensor([[0, 1.0, 1, 6, 7], [0, 0, 2, 30, 31]])
LAYERS = {
    "LayerNorm": lambda: (nn.LayerNorm(8), torch.randn(3, 8)),
    "RMSNorm": lambda: (nn.RMSNorm(8), torch.randn(3, 8)),
    "Llama": lambda: (_of_transformers("llama", "LlamaRMSNorm"), torch.randn(3, 8)),
    "T5": lambda: (_of_transformers("t5", "T5LayerNorm"), torch.randn(3, 8)),
    "RoIAlign": lambda: (vision.ops.RoIAlign(2, 0.25, 2), torch.randn(1, 2, 8, 8), BOXES),
    "MultiScaleRoIAlign": lambda: (
        vision.ops.MultiScaleRoIAlign(["a", "b"], 2, 2, canonical_scale=8, canonical_level=2),
        {"a": torch.randn(1, 2, 8, 8), "b": torch.randn(1, 2, 4, 4)},
        [BOXES[:, 1:]],
        [(32, 32)],
    ),
    "SpectralConv": lambda: (Stock(2, 3, (4, 4)), torch.randn(2, 2, 7, 8)),
    "Conv2d": lambda: (nn.Conv2d(2, 3, 2, dtype=torch.cfloat), _complex(1, 2, 4, 4)),
    "complexPyTorch": lambda: (
        harness.need("complexPyTorch.complexLayers").ComplexConv2d(2, 3, 2),
        _complex(1, 2, 4, 4),
    ),
}
each_layer = pytest.mark.parametrize("name", LAYERS)
NORMS = ["LayerNorm", "RMSNorm", "Llama", "T5"]


def make(name):
    """The original, its converted copy, and arguments."""
    torch.manual_seed(0)
    layer, *arguments = LAYERS[name]()
    for parameter in layer.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return layer, convert(copy.deepcopy(layer)), arguments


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


@each_layer
@pytest.mark.slow
def test_a_compiled_layer_takes_the_kernels_if_forced(name, monkeypatch):
    original, ours, arguments = make(name)
    torch.compiler.reset()
    with kernels_run():
        found = torch.compile(ours, backend="eager", fullgraph=True)(*arguments)
    assert_close(found, original(*arguments))
    monkeypatch.delenv("PORTABLE_KERNELS_ALWAYS")
    torch.compiler.reset()
    with kernels_run(name not in NORMS):
        assert_close(torch.compile(ours, backend="eager", fullgraph=True)(*arguments), found)


@each_layer
def test_without_a_device_a_layer_gives_the_originals_bits(name, monkeypatch):
    monkeypatch.setattr("portable_kernels.torch.fallback._host_device", lambda *_: "")
    original, ours, arguments = make(name)
    with kernels_run(False):
        assert torch.equal(ours(*arguments), original(*arguments))


@pytest.mark.parametrize("name", ["Llama", "T5"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_the_fallback_rounds_as_transformers_does(name, dtype, monkeypatch):
    monkeypatch.setattr("portable_kernels.torch.fallback._host_device", lambda *_: "")
    original, ours, (x,) = make(name)
    for own in (x, x.half(), x.bfloat16(), x.double()):
        assert_close(ours.to(dtype)(own), original.to(dtype)(own), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("layer", "shape", "dtype", "on_kernels"),
    [
        (lambda: nn.LayerNorm(1024), (64, 1024), torch.float, False),
        (lambda: nn.LayerNorm(1024), (8192, 1024), torch.float, True),
        (lambda: nn.RMSNorm(1024), (4, 1024), torch.float, True),
        (lambda: nn.RMSNorm(1024), (128, 1024), torch.float, False),
        (lambda: Stock(1, 1, 2048), (1, 1, 4096), torch.float, False),
        (lambda: Stock(1, 1, 16), (1, 1, 64), torch.float, True),
        (lambda: nn.Conv2d(64, 64, 3, dtype=torch.cfloat), (1, 64, 4, 4), torch.cfloat, False),
        (lambda: nn.Conv2d(4, 4, 3, dtype=torch.cfloat), (1, 4, 4, 4), torch.cfloat, True),
    ],
)
@pytest.mark.slow
def test_the_rule_on_a_cpu(intel, monkeypatch, layer, shape, dtype, on_kernels):
    monkeypatch.delenv("PORTABLE_KERNELS_ALWAYS")
    original, x = layer(), torch.randn(shape, dtype=dtype)
    with kernels_run(on_kernels) as calls, torch.no_grad():
        assert_close(convert(copy.deepcopy(original))(x), original(x))
    assert all(device.kind == "cpu" for device in calls)


def test_a_cpu_tensor_stays_on_the_cpu_unless_a_device_is_named(monkeypatch, cpu):
    from dataclasses import replace

    from portable_kernels.torch import fallback

    gpu = replace(cpu, profile=replace(cpu.profile, kind="discrete"))
    monkeypatch.setattr(fallback.discovery, "opencl_devices", lambda: [gpu, cpu])
    choose = fallback._host_device.__wrapped__
    assert choose(None, True) == "cpu"
    monkeypatch.setenv("PORTABLE_KERNELS_DEVICE", "gpu")
    assert choose(None, True) is None
    monkeypatch.setenv("PORTABLE_KERNELS_DEVICE", "nothing")
    with pytest.raises(pk.InputError, match="matches no device"):
        make("RMSNorm")[1](torch.ones(8))
    monkeypatch.setenv("PORTABLE_KERNELS_ALWAYS", "yes")
    with pytest.raises(pk.InputError, match="must be 1 or 0"):
        make("RMSNorm")[1](torch.ones(8))


@pytest.mark.parametrize("name", ["LayerNorm", "MVN"])
def test_a_layer_that_names_the_cpu_compiles(name, monkeypatch, cpu):
    monkeypatch.setattr("portable_kernels.torch.fallback._host_device", lambda *_: "cpu")
    layer, x = getattr(pk.torch, name)(1), torch.randn(3, 1)
    torch.compiler.reset()
    with kernels_run():
        assert_close(torch.compile(layer, backend="eager", fullgraph=True)(x), layer(x))


def test_devices_that_the_kernels_lack(monkeypatch):
    from portable_kernels.torch import fallback

    assert fallback._device("mps", True) == fallback._NOWHERE
    monkeypatch.setattr(torch.version, "hip", "7.0")
    assert not fallback._has_backend.__wrapped__("cuda")
    _, ours, (x,) = make("LayerNorm")
    assert ours.to("meta")(x.to("meta")).is_meta


def test_arguments_that_only_torch_takes():
    class Doubling(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            y = super().__torch_function__(function, types, args, kwargs)
            return 2 * y if function is nn.functional.layer_norm else y

    x, maps = 3 * torch.randn(2, 8), torch.rand(1, 2, 8, 8)
    with warnings.catch_warnings(action="ignore"):
        quantised = [torch.quantize_per_tensor(t, 0.25, 0, torch.quint8) for t in (maps, BOXES)]
    for layer, *arguments in [
        (nn.LayerNorm(8, eps=-0.01), x),
        (nn.RMSNorm(8, elementwise_affine=False), _complex(2, 8)),
        (nn.LayerNorm(8), x.as_subclass(Doubling)),
        (vision.ops.RoIAlign(2, 0.25, 2), *quantised),
        (_of_transformers("llama", "LlamaRMSNorm"), x[:, :1]),
        (Stock(2, 2, 4), torch.arange(16).view(1, 2, 8)),
        (Stock(2, 2, 4), x[:, None]),
    ]:
        with kernels_run(False):
            assert_close(convert(copy.deepcopy(layer))(*arguments), layer(*arguments))


def test_a_box_of_no_image_is_still_refused():
    _, ours, (x, boxes) = make("RoIAlign")
    with pytest.raises(pk.InputError, match="batch index"):
        ours(x, boxes + 1)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
def test_a_forked_worker():
    original, ours, (x,) = make("LayerNorm")
    with kernels_run():
        ours.requires_grad_(False)(x)
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 60}
    (found,) = torch.utils.data.DataLoader([x], None, collate_fn=ours, **options)
    assert torch.equal(found, original(x))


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


@pytest.mark.parametrize("name", [name for name in LAYERS if name != "SpectralConv"])
def test_scripts_traces_and_exports_hold_standard_operators(name, monkeypatch):
    original, ours, arguments = make(name)
    made = []
    if name != "T5":  # whose own layer cannot be traced symbolically
        root = nn.Sequential(ours) if len(arguments) == 1 else ours
        graph = torch.fx.symbolic_trace(copy.deepcopy(root))
        assert "portable_kernels" not in graph.code
        assert_close(graph(*arguments), original(*arguments))
    if name != "complexPyTorch":  # whose own layer cannot be scripted
        made.append(torch.jit.script(ours))
    if name != "MultiScaleRoIAlign":
        monkeypatch.delenv("PORTABLE_KERNELS_ALWAYS")
        made.append(torch.export.export(ours, tuple(arguments)).module())
    with kernels_run(False):
        for program in made:
            assert torch.equal(program(*arguments), original(*arguments))


def test_feature_extraction_names_the_same_layers():
    from torchvision.models.feature_extraction import get_graph_node_names

    original = vision.models.VisionTransformer(16, 8, 1, 2, 8, 16)
    assert get_graph_node_names(convert(copy.deepcopy(original))) == get_graph_node_names(original)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_eager_quantisation():
    quantization, (*layers, (x,)) = harness.need("torch.ao.quantization"), make("LayerNorm")
    results = []
    for layer in layers:
        model = quantization.QuantWrapper(layer).eval()
        model.qconfig = quantization.default_qconfig
        (model := quantization.prepare(model))(x)
        results.append(quantization.convert(model)(x))
    assert_close(*results)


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


def test_calls_that_only_the_kernels_take_run_at_any_size(monkeypatch):
    monkeypatch.delenv("PORTABLE_KERNELS_ALWAYS")
    original, ours, (x,) = make("LayerNorm")
    assert_close(ours(x.double()), original.double()(x.double()))
    original, ours, (x, boxes) = make("RoIAlign")
    assert_close(ours(x, boxes.double()), original(x, boxes))


def test_the_skip_connection_of_a_complex_layer():
    original, x = Stock(1, 1, (2, 2, 2), complex_data=True), _complex(1, 1, 4, 4, 4)
    with warnings.catch_warnings(action="ignore"):
        found = convert(copy.deepcopy(original)).transform(x, (4, 4, 4))
        assert torch.equal(found, original.transform(x, (4, 4, 4)))


def _through_onnx(model, arguments, dynamo):
    harness.need("onnxscript")
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        if dynamo:
            file.write(torch.onnx.export(model, arguments).model_proto.SerializeToString())
        else:
            torch.onnx.export(model, arguments, file, dynamo=False)
    session = harness.need("onnxruntime").InferenceSession(file.getvalue())
    (name,) = [entry.name for entry in session.get_inputs()]
    return list(map(torch.from_numpy, session.run(None, {name: np.asarray(arguments[0][0:])})))


@pytest.mark.parametrize("way", ["onnx", "onnx by tracing", "openvino", "openvino by export"])
@pytest.mark.slow
def test_export_to_other_runtimes(way, monkeypatch):
    layers = [make(name)[0] for name in ("LayerNorm", "Llama", "T5")]
    original, x = nn.Sequential(nn.Linear(8, 8), *layers).eval(), torch.randn(3, 8)
    ours = convert(copy.deepcopy(original))
    if "onnx" in way:
        (found,) = _through_onnx(ours, (x,), way == "onnx")
    else:
        openvino = harness.need("openvino")
        if "export" in way:
            monkeypatch.delenv("PORTABLE_KERNELS_ALWAYS")
            ours = torch.export.export(ours, (x,))
        model = openvino.convert_model(ours, example_input=x)
        compiled = openvino.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        found = torch.tensor(compiled(x.numpy())[0])
    assert_close(found, original(x))


def _mask_rcnn():
    torch.manual_seed(0)
    detection = vision.models.detection
    backbone = detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    fewer = {"rpn_post_nms_top_n_test": 8, "box_detections_per_img": 3}
    return detection.MaskRCNN(backbone, 2, 64, 64, **fewer).eval(), torch.rand(1, 3, 64, 64)


@pytest.mark.slow
def test_mask_rcnn_exports_to_onnx_and_torchscript():
    original, images = _mask_rcnn()
    ours = convert(copy.deepcopy(original))
    with torch.no_grad(), kernels_run():
        (wanted,), (eager,) = original(images), ours(images)
    assert len(wanted["boxes"]) == 3
    exported = dict(zip(wanted, _through_onnx(ours, (images,), dynamo=False), strict=True))
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        _, (scripted,) = torch.jit.script(ours)(list(images))
    for found in (eager, exported, scripted):
        assert_close(found, wanted, rtol=1e-3, atol=1e-3)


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
        pass

    patched, gemma = nn.RMSNorm(8), _of_transformers("gemma", "GemmaRMSNorm")
    patched.forward = lambda x: x
    layers = [make(name)[0] for name in ("LayerNorm", "Conv2d")]
    model = nn.Sequential(*layers, nn.Conv2d(1, 1, 1), Mine(8), patched, gemma)
    rows = explain(convert(model, only="norm"))
    assert [(row.name, row.kind, row.converted) for row in rows] == [
        ("0", "norm", True),
        ("1", "complex_conv", False),
        *[(name, "norm", False) for name in "345"],
    ]
    for row, words in zip(
        rows[1:], ["not been called", "subclass", "replaced", "Gemma"], strict=True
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


@pytest.mark.parametrize(
    ("grid", "shape", "options"),
    [
        ((7, 8), None, {}),
        ((5, 4), (8, 7), {"separable": True}),
        ((9, 8), (3, 4), {}),
        ((6, 3), (7, 8), {"complex_data": True}),
    ],
)
def test_a_constructed_spectral_layer_falls_back_on_torchs_fft(grid, shape, options, monkeypatch):
    layer = pk.torch.SpectralConv(2, 2, (6, 6), **options)
    x = _complex(2, 2, *grid) if layer.complex_data else torch.randn(2, 2, *grid)
    with kernels_run():
        wanted = layer(x, shape)
    monkeypatch.setattr("portable_kernels.torch.fallback._host_device", lambda *_: "")
    with kernels_run(False):
        assert_close(layer(x, shape), wanted)


class _Foreign:
    """An array of a library that offers only DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_functions_take_host_arrays_with_dlpack():
    x = np.float32([[1, 7]])
    y = pk.rms_norm(_Foreign(x), eps=0)
    assert type(y) is np.ndarray
    np.testing.assert_allclose(y, [[0.2, 1.4]], 1e-6)
    assert_close(pk.rms_norm(torch.tensor(x), _Foreign(x[0]), eps=0), torch.tensor([[0.2, 9.8]]))
    assert (pk.to_numpy(_Foreign(x)) == x).all()
    maps, boxes = harness.random((1, 2, 8, 8)), BOXES.numpy()
    found = pk.roi_align(_Foreign(maps), [_Foreign(boxes[:, 1:])], 2)
    assert (found == pk.roi_align(maps, boxes, 2)).all()
    mesh = pk.ElementOperator(_Foreign(np.eye(2)), _Foreign(np.array([[1, 0]])), 2)
    assert (mesh(_Foreign(x[0])) == x[0]).all()
    with pytest.raises(pk.InputError, match=r"x is a .*_Foreign that NumPy cannot read"):
        pk.rms_norm(_Foreign(torch.ones(2, requires_grad=True)))
