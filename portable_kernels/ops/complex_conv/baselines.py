"""The complex convolution as users of torch have it, in single layers and in whole networks."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from portable_kernels.accuracy import TOLERANCE
from portable_kernels.core.baselines import (
    Arrays,
    Baseline,
    Baselines,
    Function,
    Sample,
    batch_ends,
)
from portable_kernels.core.case import NETWORKS, Case
from portable_kernels.device.profile import Profile
from portable_kernels.ops.complex_conv.api import complex_conv2d
from portable_kernels.ops.complex_conv.cases import ConvCase
from portable_kernels.ops.complex_conv.geometry import PRECISIONS
from portable_kernels.ops.complex_conv.planner.config import DESIGNS
from portable_kernels.planning.layout import Spec
from portable_kernels.planning.prelude import has_tensor_cores
from portable_kernels.transfer import to_numpy

Pair = tuple[Any, Any]

_FOUR_REAL = "four real convolutions"
_TF32_TOLERANCE = 1e-3  # each factor is rounded to 11 bits
_NETWORK_GROWTH = 8  # of the errors, over up to 53 layers


def _settings(case: Case) -> dict[str, Any]:
    return {key: value for key, value in case.keywords.items() if key != "precision"}


def _torch_function(case: Case) -> Function:
    import torch

    return partial(getattr(torch, case.forward_op.removeprefix("complex_")), **_settings(case))


def _in_torch(case: Case, arrays: Arrays, place: Any) -> Function:
    """Torch splits its arguments, and makes three real convolutions."""
    return _torch_function(case)


def _four_real(
    x: Pair, weight: Pair, bias: Pair = (None, None), function: Any = None, **settings: Any
) -> Pair:
    """On parts that are apart already, and stay so. By default the function is `conv2d`."""
    import torch

    convolve = partial(function or torch.conv2d, **settings)
    real = convolve(x[0], weight[0], bias[0]).sub_(convolve(x[1], weight[1]))
    imag = convolve(x[0], weight[1], bias[1]).add_(convolve(x[1], weight[0]))
    return real, imag


def _layer_of_four_real(case: Case, arrays: Arrays, place: Any) -> Function | None:
    return None if case.is_backward else partial(_four_real, function=_torch_function(case))


def _tolerance(case: Case, dtype: str, profile: Profile) -> float:
    asks_tf32 = case.keywords.get("precision") == "tf32" and dtype == "float32"
    return _TF32_TOLERANCE if asks_tf32 and has_tensor_cores(profile) else TOLERANCE[dtype]


def _designs(case: Case) -> dict[str, dict[str, str]]:
    return {f"design {name}": {"design": name} for name in DESIGNS}


@dataclass(frozen=True)
class NetworkCase(ConvCase):
    """A whole network, on the real and imaginary parts of its images."""

    network: str = ""
    series: str = NETWORKS
    small_image: int = 32  # which a network's five halvings leave a pixel of
    dtypes: tuple[str, ...] = ("float32", "float64")
    in_norm: bool = True

    def specs(self, dtype: str, size: int) -> list[Spec]:
        part = Spec(self.shape(dtype, size), dtype)
        return [part, part]


class _Network:
    """Inference of torchvision's model on `(real, imag)` pairs, with random complex weights.

    A bias stands for each batch norm. Activations and pools take each part by itself.
    """

    def __init__(self, name: str, dtype: str, place: Any) -> None:
        import torch
        import torchvision

        with torch.device("meta"):
            model = torchvision.models.get_model(name).eval()
        self._nodes = list(torch.fx.symbolic_trace(model).graph.nodes)
        self._modules = dict(model.named_modules())
        random = torch.Generator(place).manual_seed(0)
        normal = partial(torch.randn, generator=random, device=place, dtype=getattr(torch, dtype))

        def pair(shape: Any, terms: int) -> Pair:
            return normal(shape) / math.sqrt(terms), normal(shape) / math.sqrt(terms)

        self._parameters = {
            module: (pair(shape, math.prod(shape[1:])), pair(shape[:1], 100))
            for module in model.modules()
            if isinstance(module, torch.nn.Conv2d | torch.nn.Linear)
            for shape in [module.weight.shape]
        }

    def run(self, convolve: Callable[..., Pair], real: Any, imag: Any, **keywords: Any) -> Pair:
        """The images' scores. All but `convolve`, which gets the keywords, is torch's."""
        import torch

        images, *steps, output = self._nodes
        values = {images: (real, imag)}
        for node in steps:
            step, x = self._modules.get(node.target, node.target), values[node.args[0]]
            if isinstance(step, torch.nn.Conv2d):
                settings = {"stride": step.stride, "padding": step.padding}
                x = convolve(x, *self._parameters[step], **settings, **keywords)
            elif isinstance(step, torch.nn.Linear):
                weight, both = self._parameters[step][0], torch.cat(x)
                by_real, by_imag = ((both @ part.T).chunk(2) for part in weight)
                x = (by_real[0] - by_imag[1], by_real[1] + by_imag[0])
            elif not isinstance(step, torch.nn.BatchNorm2d):
                pairs = [values.get(argument, (argument, argument)) for argument in node.args]
                x = (step(*(pair[0] for pair in pairs)), step(*(pair[1] for pair in pairs)))
            values[node] = x
        return values[output.args[0]]


_network = lru_cache(1)(_Network)


def _network_of(convolve: Function, case: NetworkCase, arrays: Arrays, place: Any) -> Function:
    return partial(_network(case.network, arrays[0].dtype.name, place).run, convolve)


def _our_network(case: NetworkCase, arrays: Arrays, place: Any) -> Function:
    return _network_of(partial(complex_conv2d, **case.keywords), case, arrays, place)


def _exact_network(case: NetworkCase, arrays: Arrays, place: Any) -> Function:
    """Each convolution is in float64 on the host, and is rounded once."""
    import torch

    def convolve(*pairs: Pair, **settings: Any) -> Any:
        wide = [(real.cpu().double(), imag.cpu().double()) for real, imag in pairs]
        return tuple(part.to(pairs[0][0]) for part in _four_real(*wide, **settings))

    network = _network_of(convolve, case, arrays, place)

    def scores(*parts: Any) -> Any:
        return tuple(map(to_numpy, network(*(torch.from_numpy(p).to(place) for p in parts))))

    return scores


def _last_image(case: Case, arrays: Arrays) -> Sample:
    last = slice(len(arrays[0]) - 1, None)
    return Sample([part[last] for part in arrays], (last,))


_NETWORK_CASES = [
    NetworkCase("complex_conv2d", f"{name}, batch {batch}", (batch, 3, 224, 224), network=name)
    for batch in (1, 32)
    for name in ("ResNet18", "ResNet50", "VGG16", "VGG19")
]
_NETWORK_BASELINES = Baselines(
    [Baseline(_FOUR_REAL, partial(_network_of, _four_real), peer="torch")],
    variants=_designs,
    ours=_our_network,
    sample=_last_image,
    reference=_exact_network,
    tolerance=lambda *about: _NETWORK_GROWTH * _tolerance(*about),
)
BASELINES = Baselines(
    [
        Baseline("torch", _in_torch),
        Baseline(
            _FOUR_REAL,
            _layer_of_four_real,
            peer="torch",
            prepare=lambda tensors: [(t.real.clone(), t.imag.clone()) for t in tensors],
            restore=lambda pair: pair[0] + 1j * pair[1],
        ),
    ],
    variants=_designs,
    sample=batch_ends,
    exact=_in_torch,
    tolerance=_tolerance,
    times_both_passes=True,
    precisions=PRECISIONS,
    networks=(_NETWORK_CASES, _NETWORK_BASELINES),
)
