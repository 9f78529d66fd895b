"""`bench calls`: what one eager call costs at the sizes of real models, where the host decides."""

import importlib
import importlib.util
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from portable_kernels import accuracy
from portable_kernels.core import registry
from portable_kernels.core.baselines import Figure
from portable_kernels.core.case import Shape
from portable_kernels.device.discovery import Device, select
from portable_kernels.errors import DeviceError, InputError
from portable_kernels.ops.fem import baselines as fem_baselines
from portable_kernels.ops.fem import op as fem
from portable_kernels.ops.fem.api import GridElasticity
from portable_kernels.ops.norm.api import layer_norm, rms_norm
from portable_kernels.ops.roi_align import op as roi
from portable_kernels.transfer import to_device, to_numpy

CASES = ("norms", "after products", "training", "boxes", "arrays", "elasticity", "new sizes")

_NORMS: dict[str, tuple[Any, int, float]] = {
    "rms_norm": (rms_norm, 1, 1e-6),
    "layer_norm": (layer_norm, 2, 1e-5),
}
"""Each with the number of its parameters, and its eps."""
_SHAPES = [(1, 4096), (8, 4096), (48, 3072), (394, 768), (512, 2048), (1536, 1280), (4096, 1024)]
_TINY, _GRID, _MAP, _BOXES = (1, 512), (50, 40, 20), (1, 256, 100, 152), (1, 3, 10)
_LARGE_ROWS = 2**17  # elements, from which layer_norm on a CPU should match torch's
_HOST_BOUND = 2**20  # elements, up to which a GPU waits for the host in a training step
_ROUNDS, _TURN, _MOST_CALLS, _PAUSE = 15, 0.01, 200, 0.02  # the turn and the pause in seconds

Call = Callable[[], Any]
Parts = tuple[Any, ...]
"""Those of a `Figure` that follow its case."""


def _nothing() -> None:
    pass


class Suite:
    """Measures the cases on one device, in float32."""

    def __init__(self, device: Device, place: Any, _: object) -> None:
        """`place` is the device as torch knows it."""
        if place is None:
            raise InputError(f"bench calls compares with torch, which has no tensors on {device}")
        self._device, self._place, self._is_gpu = device, place, device.profile.is_gpu
        self._wait: Call = getattr(torch, place.type).synchronize if self._is_gpu else _nothing
        # As in users' programs, a device is named only if the call would run elsewhere without.
        self._on: Any = {} if self._is_gpu or select(None) is device else {"device": device}

    def measure(self, case: str) -> list[Figure]:
        """The figures of one of `CASES`."""
        return [Figure(case, *parts) for parts in getattr(self, f"_{case.replace(' ', '_')}")()]

    def _compare(
        self,
        shape: Shape,
        name: str,
        calls: tuple[Call, Call],
        least: float | None,
        before: tuple[Call, Call] = (_nothing, _nothing),
    ) -> Iterator[Parts]:
        """Our call and theirs take turns, so that a slow spell of the machine hits both alike."""
        pairs = list(zip(calls, before, strict=True))
        seconds = [_host_seconds(first) + self._turn(call, first, 3) for call, first in pairs]
        counts = [min(int(_TURN / own) + 3, _MOST_CALLS) for own in seconds]
        turns = [partial(self._turn, *pair, n) for pair, n in zip(pairs, counts, strict=True)]
        rounds = [[turn() for turn in turns] for _ in range(_ROUNDS)]
        yield shape, f"{name}: µs", statistics.median(ours for ours, _ in rounds) * 1e6
        yield shape, f"{name}: baseline's µs", statistics.median(b for _, b in rounds) * 1e6
        yield shape, f"{name}: speed-up", statistics.median(b / a for a, b in rounds), least

    def _turn(self, call: Call, before: Call, count: int) -> float:
        """The median time of a call, or on a GPU the mean until the last result is ready."""
        time.sleep(0 if self._is_gpu else _PAUSE)  # in which other libraries' threads go to sleep
        times, start = [], time.perf_counter()
        for _ in range(count):
            before()
            times.append(_host_seconds(call))
        self._wait()
        return (time.perf_counter() - start) / count if self._is_gpu else statistics.median(times)

    def _norm(self, name: str, shape: Shape) -> tuple[list[Any], Call, Call]:
        """The tensors, our call, whose result has been checked, and torch's."""
        function, count, eps = _NORMS[name]
        arrays = accuracy.random_arguments([shape, *[shape[1:]] * count], "float32")
        x, *parameters = tensors = [torch.tensor(array, device=self._place) for array in arrays]
        ours = partial(function, *tensors, **self._on)
        _check(name, ours(), registry.find(name).reference(*arrays))
        theirs = getattr(torch.nn.functional, name)
        return tensors, ours, partial(theirs, x, shape[1:], *parameters, eps=eps)

    def _least(self, name: str, shape: Shape) -> float | None:
        """The speed-up that a forward pass should have."""
        if self._is_gpu:
            return 0.9
        is_large = name == "rms_norm" or shape[0] * shape[1] >= _LARGE_ROWS
        return 1 if is_large else 0.4 if shape[0] == 1 else None

    def _norms(self) -> Iterator[Parts]:
        parts: list[Parts] = []
        for name in _NORMS:
            for shape in _SHAPES:
                _, ours, theirs = self._norm(name, shape)
                parts += self._compare(shape, name, (ours, theirs), self._least(name, shape))
        yield from parts
        yield _mean(parts, 1 if self._is_gpu else None)
        for shape in () if self._is_gpu else _SHAPES:
            tensors, _, theirs = self._norm("rms_norm", shape)
            arrays = list(map(to_numpy, tensors))
            ours = partial(rms_norm, *arrays, **self._on)
            _check("rms_norm", ours(), registry.find("rms_norm").reference(*arrays))
            yield from self._compare(shape, "rms_norm, NumPy", (ours, theirs), 1)

    def _after_products(self) -> Iterator[Parts]:
        """Each call follows a matrix product, whose threads then spin for a while."""
        product = partial(torch.mm, torch.randn(64, 512), torch.randn(512, 512))
        for name in () if self._is_gpu else _NORMS:
            for shape in _SHAPES:
                _, ours, theirs = self._norm(name, shape)
                least = self._least(name, shape)
                yield from self._compare(shape, name, (ours, theirs), least, (product, product))

    def _training(self) -> Iterator[Parts]:
        """The forward and the backward pass."""
        parts: list[Parts] = []
        for name in _NORMS:
            for shape in _SHAPES:
                tensors, *forwards = self._norm(name, shape)
                dy = torch.randn(shape, device=self._place)
                leaves = [tensor.requires_grad_() for tensor in tensors]
                ours, theirs = (partial(_gradients, forward, leaves, dy) for forward in forwards)
                x, *parameters = map(to_numpy, tensors)
                backward = registry.backward_of(name)
                _check(name, ours(), backward.reference(x, to_numpy(dy), *parameters))
                is_held = self._is_gpu and shape[0] * shape[1] <= _HOST_BOUND
                parts += self._compare(shape, name, (ours, theirs), 0.75 if is_held else None)
        yield from parts
        yield _mean(parts, None if self._is_gpu else 0.75)

    def _boxes(self) -> Iterator[Parts]:
        """The shape counts the boxes, which are pooled as in Mask R-CNN's box head."""
        (array,) = accuracy.random_arguments([_MAP], "float32")
        x, random = torch.tensor(array, device=self._place), np.random.default_rng(0)
        for count in _BOXES if importlib.util.find_spec("torchvision") else ():
            corners = np.sort(random.random((count, 2, 2)), axis=1) * _MAP[:1:-1]
            rows = np.column_stack([np.zeros(count), corners.reshape(-1, 4)]).astype(np.float32)
            arguments = (torch.tensor(rows, device=self._place), 7, 1.0, 2)
            ours = partial(roi.roi_align.function, x, *arguments, **self._on)
            wanted = roi.roi_align.reference(array, rows, *arguments[1:])
            _check("roi_align", ours(), wanted)
            theirs = partial(importlib.import_module("torchvision.ops").roi_align, x, *arguments)
            yield from self._compare((count,), "roi_align", (ours, theirs), 1)

    def _arrays(self) -> Iterator[Parts]:
        """The host's time for a tiny norm, against that of the array library's own `a + b`."""
        arrays = accuracy.random_arguments([_TINY, _TINY[1:]], "float32")
        kinds: dict[str, Any] = {"pyopencl": partial(to_device, device=self._device)}
        if importlib.util.find_spec("dpnp") and self._device.profile.vendor == "intel":
            from portable_kernels.backends.sycl.target import queue_for

            dpnp = importlib.import_module("dpnp")
            kinds["dpnp"] = partial(dpnp.asarray, sycl_queue=queue_for(self._device))
        for name, move in kinds.items():
            x, weight = map(move, arrays)
            ours = partial(rms_norm, x, weight)
            _check("rms_norm", ours(), registry.find("rms_norm").reference(*arrays))
            yield from self._compare(_TINY, f"rms_norm, {name}", (ours, partial(x.__add__, x)), 1)
            to_numpy(ours())  # which waits for the queue

    def _elasticity(self) -> Iterator[Parts]:
        """Against SciPy's product with the assembled matrix, each call straight after the other."""
        if not self._is_gpu and importlib.util.find_spec("scipy"):
            nodal = (*(n + 1 for n in _GRID), 3)
            arrays = accuracy.random_arguments([nodal, _GRID], "float32")
            ours = partial(GridElasticity(_GRID), *arrays, **self._on)
            _check("GridElasticity", ours(), fem.grid_elasticity.reference(*arrays))
            theirs = partial(fem_baselines.assembled(arrays), *arrays)
            yield from self._compare(_GRID, "GridElasticity", (ours, theirs), 8, (theirs, ours))

    def _new_sizes(self) -> Iterator[Parts]:
        """The first call with each number of rows, against the third."""
        shape = (64, 576)
        for name, (function, *_) in _NORMS.items():
            (x, *parameters), *_ = self._norm(name, shape)
            parts = (x[:rows] for rows in range(2, len(x)))
            calls = [partial(function, part, *parameters, **self._on) for part in parts]
            times = [list(map(_host_seconds, [call] * 3)) for call in calls]
            new, _, repeated = map(statistics.median, zip(*times, strict=True))
            yield shape, f"{name}: µs", new * 1e6
            yield shape, f"{name}: over a repeated call", new / repeated, None, 2


def _host_seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _gradients(forward: Call, leaves: Sequence[Any], dy: Any) -> Any:
    return torch.autograd.grad(forward(), leaves, dy)


def _mean(parts: Iterable[Parts], least: float | None) -> Parts:
    speedups = [value for _, name, value, *_ in parts if name.endswith("speed-up")]
    return (), "geometric mean: speed-up", statistics.geometric_mean(speedups), least


def _check(name: str, result: Any, wanted: Any) -> None:
    found = tuple(map(to_numpy, result)) if isinstance(result, tuple) else to_numpy(result)
    error = accuracy.error(found, wanted, gradient=isinstance(result, tuple))
    if error > accuracy.TOLERANCE["float32"]:
        raise DeviceError(f"{name} gave a wrong result, with an error of {error:.1e}")
