"""One small layer of each kind that `convert` knows."""

import copy

import harness
import pytest
from corner_harness import Corners
from neuralop_harness import Stock
from torch_harness import torch

from portable_kernels.torch import convert

nn, vision = torch.nn, harness.need("torchvision")
transformers = harness.need("transformers")
assert_close = torch.testing.assert_close


def of_transformers(family, name):
    return getattr(harness.need(f"transformers.models.{family}.modeling_{family}"), name)(8)


def complexes(*shape):
    return torch.randn(shape, dtype=torch.cfloat)


BOXES = torch.tensor([[0, 1.0, 1, 6, 7], [0, 0, 2, 30, 31]])
LAYERS = {
    "LayerNorm": lambda: (nn.LayerNorm(8), torch.randn(3, 8)),
    "RMSNorm": lambda: (nn.RMSNorm(8), torch.randn(3, 8)),
    "Llama": lambda: (of_transformers("llama", "LlamaRMSNorm"), torch.randn(3, 8)),
    "T5": lambda: (of_transformers("t5", "T5LayerNorm"), torch.randn(3, 8)),
    "RoIAlign": lambda: (vision.ops.RoIAlign(2, 0.25, 2), torch.randn(1, 2, 8, 8), BOXES),
    "MultiScaleRoIAlign": lambda: (
        vision.ops.MultiScaleRoIAlign(["a", "b"], 2, 2, canonical_scale=8, canonical_level=2),
        {"a": torch.randn(1, 2, 8, 8), "b": torch.randn(1, 2, 4, 4)},
        [BOXES[:, 1:]],
        [(32, 32)],
    ),
    "SpectralConv": lambda: (Stock(2, 3, (4, 4)), torch.randn(2, 2, 7, 8)),
    "corners": lambda: (Corners(2, 3, (2, 2)), torch.randn(2, 2, 7, 8)),
    "Conv2d": lambda: (nn.Conv2d(2, 3, 2, dtype=torch.cfloat), complexes(1, 2, 4, 4)),
    "ConvTranspose1d": lambda: (
        nn.ConvTranspose1d(2, 3, 2, 2, dtype=torch.cfloat),
        complexes(1, 2, 4),
    ),
    "torchcvnn": lambda: (
        harness.need("torchcvnn.nn").ConvTranspose2d(2, 3, 2),
        complexes(1, 2, 4, 4),
    ),
    "complexPyTorch": lambda: (
        harness.need("complexPyTorch.complexLayers").ComplexConv2d(2, 3, 2),
        complexes(1, 2, 4, 4),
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
