"""Converted models of the libraries have every norm converted, and match their originals."""

import copy

import harness
import pytest
from torch_harness import on_each, operators_run, torch

from portable_kernels.torch import convert, explain

SIZES = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16, "pad_token_id": 0}
EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 1}
LANGUAGE_MODELS = {
    "gemma3_text": {},
    "gemma": {},
    "gemma2": {},
    "olmo": {},
    "olmo2": {},
    "cohere": {"use_qk_norm": True},
    "llama4_text": EXPERTS | {"intermediate_size_mlp": 32},
    "gpt_oss": EXPERTS,
    "nemotron": {},
    "qwen3_next": {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 8}
    | {"layer_types": ["linear_attention", "full_attention"], "linear_num_value_heads": 2}
    | {"linear_num_key_heads": 2, "linear_key_head_dim": 8, "linear_value_head_dim": 8},
    "mamba2": {"num_heads": 4, "n_groups": 1, "state_size": 4, "chunk_size": 4},
}


def _language_model(name):
    transformers = harness.need("transformers")
    config = transformers.AutoConfig.for_model(name, **SIZES, **LANGUAGE_MODELS[name])
    model = transformers.AutoModelForCausalLM.from_config(config)
    return model, {"input_ids": torch.arange(3, 23).view(2, 10), "use_cache": False}


def _vae():
    blocks = {
        "down_block_types": ["DownEncoderBlock2D"] * 2,
        "up_block_types": ["UpDecoderBlock2D"] * 2,
    }
    model = harness.need("diffusers").AutoencoderKL(
        **blocks, block_out_channels=[8, 8], norm_num_groups=2
    )
    return model, {"sample": torch.randn(2, 3, 8, 8)}


def _unet():
    blocks = {
        "down_block_types": ["CrossAttnDownBlock2D"],
        "up_block_types": ["CrossAttnUpBlock2D"],
    }
    sizes = {
        "block_out_channels": [8],
        "norm_num_groups": 2,
        "cross_attention_dim": 8,
        "attention_head_dim": 2,
    }
    model = harness.need("diffusers").UNet2DConditionModel(**blocks, **sizes, layers_per_block=1)
    text = torch.randn(2, 3, 8)
    return model, {"sample": torch.randn(2, 4, 8, 8), "timestep": 3, "encoder_hidden_states": text}


def _dit():
    model = harness.need("diffusers").DiTTransformer2DModel(2, 8, num_layers=1, sample_size=8)
    labels = {"timestep": torch.tensor([3, 4]), "class_labels": torch.tensor([1, 2])}
    return model, {"hidden_states": torch.randn(2, 4, 8, 8), **labels}


def _conditioning():
    text = {"encoder_hidden_states": torch.randn(2, 3, 8), "pooled_projections": torch.randn(2, 8)}
    return text | {"timestep": torch.tensor([0.3, 0.4])}


_JOINT = {"num_layers": 2, "attention_head_dim": 8, "num_attention_heads": 2}
_JOINT |= {"joint_attention_dim": 8, "pooled_projection_dim": 8, "in_channels": 4}


def _sd3():
    kind = harness.need("diffusers").SD3Transformer2DModel
    model = kind(8, **_JOINT, caption_projection_dim=16, qk_norm="rms_norm")
    return model, {"hidden_states": torch.randn(2, 4, 8, 8), **_conditioning()}


def _flux():
    kind = harness.need("diffusers").FluxTransformer2DModel
    model = kind(**_JOINT, num_single_layers=1, axes_dims_rope=(2, 2, 4))
    places = {"img_ids": torch.randn(6, 3), "txt_ids": torch.randn(3, 3)}
    return model, {"hidden_states": torch.randn(2, 6, 4), **places, **_conditioning()}


def _of_timm(name, **sizes):
    model = harness.need("timm").create_model(name, num_classes=5, **sizes)
    return model, {"x": torch.randn(2, 3, 32, 32)}


def _of_torchvision(name):
    models = harness.need("torchvision.models")
    stages = [models.convnext.CNBlockConfig(8, 16, 1), models.convnext.CNBlockConfig(16, None, 1)]
    model = {
        "vit": lambda: models.VisionTransformer(32, 8, 2, 2, 16, 16, num_classes=5),
        "swin": lambda: models.SwinTransformer([4, 4], 8, [1, 1], [1, 2], [4, 4], num_classes=5),
        "convnext": lambda: models.ConvNeXt(stages, num_classes=5),
    }[name]()
    return model, {"x": torch.randn(2, 3, 32, 32)}


_SWIN = {"embed_dim": 8, "depths": (1, 1), "num_heads": (1, 2), "window_size": 4, "img_size": 32}
MODELS = {name: lambda name=name: _language_model(name) for name in LANGUAGE_MODELS} | {
    "VAE": _vae,
    "UNet": _unet,
    "DiT": _dit,
    "SD3": _sd3,
    "Flux": _flux,
    "timm ViT": lambda: _of_timm("vit_tiny_patch16_224", img_size=32, depth=2),
    "timm Swin": lambda: _of_timm("swin_tiny_patch4_window7_224", **_SWIN),
    "timm ConvNeXt": lambda: _of_timm("convnext_atto", dims=(8, 8, 16, 16), depths=(1, 1, 1, 1)),
    **{name: lambda name=name: _of_torchvision(name) for name in ("vit", "swin", "convnext")},
}
FUSIONS = {"gemma3_text": "add_layer_norm", "VAE": "silu", "UNet": "silu"}
FUSIONS |= dict.fromkeys(("DiT", "SD3", "Flux"), "fused_norm")
QUICK = ("gemma3_text", "VAE", "Flux", "timm ConvNeXt")


def _outcome(model, arguments):
    y = model(**arguments)
    y = y if torch.is_tensor(y) else y[0]
    y.backward(torch.linspace(-1, 1, y.numel()).reshape(y.shape).to(y))
    return [y.detach(), *(own.grad for own in model.parameters() if own.grad is not None)]


def _assert_match(original, arguments, monkeypatch):
    """It gives the calls that the converted model has made."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    ours = convert(copy.deepcopy(original.eval()))
    rows = explain(ours)
    assert [row for row in rows if not row.converted] == []
    named = [
        name
        for name, own in original.named_modules()
        if "Norm" in type(own).__name__ and not own._modules
    ]
    assert [row.name for row in rows] == named
    with operators_run() as calls:
        found = _outcome(ours, arguments)
    wanted = _outcome(original, arguments)
    floor = max(own.norm() for own in wanted[1:]) / 100  # for gradients that are zero but for noise
    for own, theirs in zip(found, wanted, strict=True):
        assert (own - theirs).norm() <= 1e-4 * max(theirs.norm(), floor)
    assert sum(not name.endswith("_backward") for name, _ in calls) >= len(rows)
    return calls


@on_each
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in MODELS]
)
def test_outputs_and_gradients(place, name, monkeypatch):
    torch.manual_seed(0)
    model, arguments = MODELS[name]()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    arguments = {
        key: own.to(place) if torch.is_tensor(own) else own for key, own in arguments.items()
    }
    calls = _assert_match(model.to(place), arguments, monkeypatch)
    if name in FUSIONS:
        assert any(FUSIONS[name] in (op, *settings) for op, settings in calls)


@on_each
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_vae_gives_the_same_strides(place, layout):
    original = _vae()[0].to(place, memory_format=layout).decoder
    latent = torch.randn(1, 4, 4, 4, device=place).contiguous(memory_format=layout)
    found, wanted = (model(latent) for model in (convert(copy.deepcopy(original)), original))
    assert found[0].stride() == wanted[0].stride()


def test_diffusers_still_knows_its_blocks():
    (model, arguments), diffusers = _flux(), harness.need("diffusers")
    convert(model).enable_cache(diffusers.FirstBlockCacheConfig(threshold=0.2))
    with operators_run() as calls, model.cache_context("cond"):
        model(**arguments)
    assert "fused_norm" in dict(calls)


def test_gradient_checkpointing_still_recomputes():
    model, arguments = _language_model("gemma3_text")
    counts = []
    for prepare in (convert, type(model).gradient_checkpointing_enable):
        prepare(model.train())
        with operators_run() as calls:
            _outcome(model, arguments)
        counts.append([name for name, _ in calls].count("add_layer_norm"))
    assert counts == [2, 4]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "google/vit-base-patch16-224"]
)
def test_pretrained_models(name, monkeypatch):
    transformers = harness.need("transformers")
    torch.manual_seed(0)
    kind, arguments = transformers.AutoModelForCausalLM, {"input_ids": torch.arange(100, 124)[None]}
    if "vit" in name:
        kind, arguments = (
            transformers.AutoModelForImageClassification,
            {"pixel_values": torch.rand(1, 3, 224, 224)},
        )
    try:
        model = kind.from_pretrained(name, dtype=torch.float32)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    _assert_match(model, arguments, monkeypatch)
