"""A converted model goes through scripting, tracing, quantisation and export."""

import copy
import io
import warnings

import harness
import numpy as np
import pytest
from convert_harness import (
    LAYERS,
    assert_close,
    make,
    nn,
    vision,
)
from torch_harness import kernels_run, torch

from portable_kernels.torch import convert

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


@pytest.mark.parametrize(
    "name", [name for name in LAYERS if name not in ("SpectralConv", "corners")]
)
def test_scripts_traces_and_exports_hold_standard_operators(name, monkeypatch):
    original, ours, arguments = make(name)
    made = []
    if name != "T5":  # whose own layer cannot be traced symbolically
        root = nn.Sequential(ours) if len(arguments) == 1 else ours
        graph = torch.fx.symbolic_trace(copy.deepcopy(root))
        assert "portable_kernels" not in graph.code
        assert_close(graph(*arguments), original(*arguments))
    if name not in ("complexPyTorch", "torchcvnn"):  # whose own layer cannot be scripted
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
