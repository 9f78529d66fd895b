"""`bench models`: whole models with random weights, the original against its converted copy."""

import copy
import importlib
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn

from portable_kernels.core.baselines import Figure
from portable_kernels.core.case import Shape
from portable_kernels.device.discovery import Device
from portable_kernels.errors import DeviceError, InputError
from portable_kernels.torch.conversion.models import convert

_LEAST = 0.97
_SECONDS, _LEAST_ROUNDS, _MOST_ROUNDS = 4.0, 21, 61
_TOLERANCE = 0.02  # of a whole model, whose convolutions torch makes in TF32 on a GPU
_BFLOAT16_TOLERANCE = 0.1  # the two models round at other places, to 8 bits, in dozens of layers


class _Job(NamedTuple):
    """A model, and what is asked of it."""

    model: Any
    shape: Shape
    """Of the input."""
    infer: Callable[[Any], Any]
    loss: Callable[[Any], Any]
    dtype: Any = None
    """That of the weights on a GPU, if it is a half type."""
    targets: tuple[float, float] = (_LEAST, _LEAST)
    """Of inference and of training, on an H100 or H200."""


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(
            f'this model needs {error.name}: pip install "portable-kernels[bench]"'
        ) from None


def _regression(model: Any, x: Any) -> _Job:
    return _Job(model, tuple(x.shape), lambda m: m(x), lambda m: m(x).abs().square().mean())


def _llama(is_gpu: bool, place: Any) -> _Job:
    """The layers of SmolLM2-135M, and on a CPU a fifth of them."""
    transformers = _library("transformers")
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "vocab_size": 8192}
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    config = transformers.LlamaConfig(**sizes, **heads, num_hidden_layers=30 if is_gpu else 6)
    tokens = torch.randint(config.vocab_size, (8, 512) if is_gpu else (1, 128), device=place)
    return _Job(
        transformers.LlamaForCausalLM(config),
        tuple(tokens.shape),
        lambda model: model(tokens).logits,
        lambda model: model(tokens, labels=tokens).loss,
    )


def _gemma(is_gpu: bool, place: Any) -> _Job:
    """Gemma 3 of width 2048 with 12 layers, and on a CPU with 2. Inference generates 8 tokens."""
    transformers = _library("transformers")
    sizes = {"hidden_size": 2048, "intermediate_size": 8192 if is_gpu else 2048, "vocab_size": 8192}
    config = transformers.Gemma3TextConfig(**sizes, num_hidden_layers=12 if is_gpu else 2)
    tokens = torch.randint(3, config.vocab_size, (4, 2048) if is_gpu else (1, 64), device=place)

    def generate(model: Any) -> Any:
        """With given tokens, since a random model's choices turn on rounding."""
        step = model(tokens[:1, :16], use_cache=True, logits_to_keep=1)
        for token in tokens[0, 16:23]:
            name = next(key for key, own in step.items() if isinstance(own, transformers.Cache))
            step = model(token.view(1, 1), **{name: step[name]}, use_cache=True)
        return step.logits

    def loss(model: Any) -> Any:
        return model(tokens, labels=tokens, use_cache=False).loss

    with place:
        model = transformers.Gemma3ForCausalLM(config)
    return _Job(model, tuple(tokens.shape), generate, loss, torch.bfloat16, (1.15, 1.3))


def _vae(is_gpu: bool, place: Any, layout: Any = torch.contiguous_format) -> _Job:
    """Stable Diffusion's decoder: 1024 x 1024 in inference, and a quarter of that in training.

    On a CPU it has half the channels, and makes 128 x 128.
    """
    channels = [n if is_gpu else n // 2 for n in (128, 256, 512, 512)]
    with place:
        kind = _library("diffusers.models.autoencoders.vae").Decoder
        model = kind(4, 3, ["UpDecoderBlock2D"] * 4, channels, 2 if is_gpu else 1).to(
            memory_format=layout
        )
    side, dtype = (128, torch.bfloat16) if is_gpu else (16, torch.float32)
    large, small = (
        torch.randn(1, 4, n, n, device=place).to(dtype, memory_format=layout)
        for n in (side, side // 2)
    )
    targets = 3.0 if layout == torch.channels_last else 2.0, _LEAST
    return _Job(
        model,
        tuple(large.shape),
        lambda m: m(large),
        lambda m: m(small).float().square().mean(),
        dtype,
        targets,
    )


def _vit(is_gpu: bool, place: Any) -> _Job:
    """ViT-B/16, and on a CPU a third of its layers."""
    kind = _library("torchvision.models").VisionTransformer
    model = kind(224, 16, 12 if is_gpu else 4, 12, 768, 3072)
    model.heads.head.reset_parameters()  # its zeros would hide every difference
    return _regression(model, torch.randn(64 if is_gpu else 2, 3, 224, 224, device=place))


def _mask_rcnn(is_gpu: bool, place: Any) -> _Job:
    """With ResNet-50, and on a CPU with ResNet-18 and a tenth of the boxes."""
    detection, side = _library("torchvision.models.detection"), 800 if is_gpu else 192
    backbone = detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet50" if is_gpu else "resnet18",
        weights=None,
        norm_layer=partial(nn.BatchNorm2d, track_running_stats=False),  # it has learnt none
    )
    fewer = {"rpn_post_nms_top_n_test": 100, "box_batch_size_per_image": 48}
    fewer |= {"box_detections_per_img": 10}
    model = detection.MaskRCNN(backbone, 3, side, **({} if is_gpu else fewer))
    images = list(torch.rand(2 if is_gpu else 1, 3, side, side, device=place))
    target = {
        "boxes": torch.tensor([[0.1, 0.2, 0.5, 0.9], [0.6, 0.1, 0.8, 0.3]], device=place) * side,
        "labels": torch.tensor([1, 2], device=place),
        "masks": torch.rand(2, side, side, device=place) > 0.5,
    }
    return _Job(
        model,
        (len(images), 3, side, side),
        lambda model: model(images)[0]["scores"][:5],
        lambda model: sum(model(images, [target] * len(images)).values()),
    )


def _fno(is_gpu: bool, place: Any) -> _Job:
    """The size that is usual for Darcy flow."""
    model = _library("neuralop").FNO((32, 32), 1, 1, hidden_channels=32)
    return _regression(model, torch.randn(16 if is_gpu else 2, 1, 128, 128, device=place))


class _OnParts(nn.Module):  # type: ignore[misc]
    """A real layer, applied to each part of a complex tensor."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Any) -> Any:
        return torch.complex(self.layer(x.real), self.layer(x.imag))


def _complex_resnet(is_gpu: bool, place: Any) -> _Job:
    """ResNet-18 with complex weights, and without its batch norms."""
    model = _library("torchvision.models").resnet18(norm_layer=nn.Identity)
    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.ReLU | nn.MaxPool2d | nn.AdaptiveAvgPool2d):
                layer.inplace = False
                setattr(parent, name, _OnParts(layer))
    for parameter in model.parameters():
        phases = torch.rand(parameter.shape) * 2 * torch.pi
        parameter.data = parameter.data * torch.exp(1j * phases)
    shape = (32, 3, 224, 224) if is_gpu else (2, 3, 96, 96)
    return _regression(model, torch.randn(shape, dtype=torch.complex64, device=place))


_MODELS: dict[str, Callable[[bool, Any], _Job]] = {
    "Llama": _llama,
    "Gemma 3": _gemma,
    "SD VAE": _vae,
    "SD VAE, channels-last": partial(_vae, layout=torch.channels_last),
    "ViT": _vit,
    "Mask R-CNN": _mask_rcnn,
    "FNO": _fno,
    "complex ResNet": _complex_resnet,
}
CASES = tuple(_MODELS)


class Suite:
    """Measures the models on one device, with torch's default settings."""

    def __init__(self, device: Device, place: Any, _: object) -> None:
        """`place` is the device as torch knows it."""
        if place is None:
            raise InputError(f"bench models runs torch, which has no tensors on {device}")
        self._place, self._is_gpu = place, device.profile.is_gpu

    def measure(self, case: str) -> list[Figure]:
        """The figures of one of `CASES`."""
        torch.manual_seed(0)
        job = _MODELS[case](self._is_gpu, self._place)
        original = job.model.to(self._place, job.dtype if self._is_gpu else None)
        # The copy shares the weights, so that neither model finds more of them in a cache.
        shared = {id(weight): weight for weight in original.parameters()}
        models = convert(copy.deepcopy(original, shared)), original
        steps = {"inference": partial(_infer, job), "training": partial(_train, job)}
        figures = []
        targets = job.targets if self._is_gpu else (_LEAST, _LEAST)
        for (name, step), target in zip(steps.items(), targets, strict=True):
            calls = [partial(step, model.train(name == "training")) for model in models]
            _check(case, calls[0](), calls[1](), self._is_gpu and job.dtype == torch.bfloat16)
            figures += [
                Figure(case, job.shape, *parts) for parts in self._compare(name, calls, target)
            ]
        return figures

    def _compare(self, name: str, calls: list[Any], target: float) -> Iterator[tuple[Any, ...]]:
        """The models take turns, and each goes first in every other round."""
        count = int(_SECONDS / sum(map(self._seconds, calls)))
        rounds = []
        for number in range(min(max(count, _LEAST_ROUNDS), _MOST_ROUNDS)):
            step = -1 if number % 2 else 1
            rounds.append(list(map(self._seconds, calls[::step]))[::step])
        yield f"{name}: ms", statistics.median(ours for ours, _ in rounds) * 1e3
        yield f"{name}: speed-up", statistics.median(b / a for a, b in rounds), target

    def _seconds(self, call: Callable[[], Any]) -> float:
        start = time.perf_counter()
        call()
        if self._is_gpu:
            getattr(torch, self._place.type).synchronize()
        return time.perf_counter() - start


def _infer(job: _Job, model: Any) -> Any:
    with torch.no_grad():
        return job.infer(model)


def _train(job: _Job, model: Any) -> Any:
    """A step of SGD whose rate is zero, so that both models keep meeting the same numbers.

    It gives the loss, and the size of the gradient.
    """
    torch.manual_seed(0)  # Mask R-CNN draws its boxes
    model.zero_grad()
    (loss := job.loss(model)).backward()
    gradients = [p.grad for p in model.parameters() if p.grad is not None]
    size = torch.nn.utils.get_total_norm(gradients)
    torch.optim.SGD(model.parameters(), 0).step()
    return torch.stack([loss.detach().float(), size.float()])


def _check(case: str, found: Any, wanted: Any, is_bfloat16: bool) -> None:
    error = float((found - wanted).norm() / wanted.norm())
    if not error < (_BFLOAT16_TOLERANCE if is_bfloat16 else _TOLERANCE):
        raise DeviceError(f"the converted {case} differs from the original by {error:.1e}")
