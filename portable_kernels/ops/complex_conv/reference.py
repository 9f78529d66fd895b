"""The complex convolutions and their gradients in plain NumPy and complex128, a tap at a time."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Complexes = NDArray[np.complex128]


def _joined(array: Any) -> Complexes:
    if isinstance(array, tuple | list):
        return np.stack(array, axis=-1).astype(np.float64, order="C").view(np.complex128)[..., 0]
    return np.asarray(array, np.complex128)


def _formed(array: Complexes, like: Any) -> Any:
    return (array.real, array.imag) if isinstance(like, tuple | list) else array


class _Windows:
    """A padded image, `[batch, group, channel, *pixels]`, and what each tap sees of it.

    That is the input of a convolution, and the result of a transposed one.
    """

    def __init__(
        self, x: Complexes, weight: Complexes, stride: Any, padding: Any, dilation: Any, groups: int
    ) -> None:
        self._shape, self._taps, rank = x.shape, np.array(weight.shape[2:]), weight.ndim - 2
        self._stride = np.broadcast_to(stride, rank)
        self._dilation = np.broadcast_to(dilation, rank)
        extra = self._dilation * (self._taps - 1)
        if isinstance(padding, str):
            total = extra * (padding == "same")
        else:
            total = 2 * np.broadcast_to(padding, rank)
        self._batch = x.shape[: -rank - 1]
        grouped = x.reshape(math.prod(self._batch), groups, weight.shape[1], *x.shape[-rank:])
        self._padded = np.pad(grouped, [(0, 0)] * 3 + [(n // 2, n - n // 2) for n in total])
        spans = [slice(n // 2, n // 2 + m) for n, m in zip(total, x.shape[-rank:], strict=True)]
        self._image: Any = (..., *spans)
        self.size = (np.array(self._padded.shape[3:]) - extra - 1) // self._stride + 1
        """The windows along each axis."""
        self._weight = weight.reshape(groups, weight.shape[0] // groups, *weight.shape[1:])

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        for tap in np.ndindex(*self._taps):
            firsts = self._dilation * tap
            ends = firsts + self.size * self._stride
            yield (..., *tap), (..., *map(slice, firsts, ends, self._stride))

    def _flat(self, array: Complexes, channels: int) -> Complexes:
        return array.reshape(*self._padded.shape[:2], channels, math.prod(self.size))

    def gathered(self) -> Complexes:
        """The sum of each window, by the weight."""
        groups, outputs, inputs = self._weight.shape[:3]
        sums: Any = sum(self._weight[t] @ self._flat(self._padded[at], inputs) for t, at in self)
        return np.asarray(sums.reshape(*self._batch, groups * outputs, *self.size))

    def scattered(self, sums: Complexes) -> Complexes:
        """The transpose of `gathered`: an image to which each sum adds its window of weights."""
        image, flat = np.zeros_like(self._padded), self._flat(sums, self._weight.shape[1])
        for tap, seen in self:
            image[seen] += (self._weight[tap].swapaxes(1, 2) @ flat).reshape(image[seen].shape)
        return np.asarray(image[self._image].reshape(self._shape))

    def correlated(self, sums: Complexes) -> Complexes:
        """In the weight's shape, the products of the sums with what each tap sees."""
        groups, outputs, inputs = self._weight.shape[:3]
        found, flat = np.zeros_like(self._weight), self._flat(sums, outputs)
        for tap, seen in self:
            found[tap] = (flat @ self._flat(self._padded[seen], inputs).swapaxes(2, 3)).sum(axis=0)
        return found.reshape(groups * outputs, *found.shape[2:])


def _with_bias(y: Complexes, bias: Any, rank: int) -> Complexes:
    return y if bias is None else y + np.expand_dims(_joined(bias), tuple(range(1, rank + 1)))


def _gradients(input: Any, weight: Any, dx: Complexes, dw: Complexes, dy: Complexes) -> Any:
    """Those of the input, the weight and a complex bias. A pair has two."""
    gradients: list[Any] = []
    for gradient, like in ((dx, input), (dw, weight)):
        gradients += _formed(gradient, like) if isinstance(like, tuple | list) else [gradient]
    return (*gradients, np.moveaxis(dy, 1 - dw.ndim, 0).sum(axis=tuple(range(1, dy.ndim))))


def _plain(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    precision: str = "float32",
) -> Any:
    """The cross-correlation, which conjugates nothing. It is exact whatever `precision` allows."""
    w = _joined(weight)
    y = _Windows(_joined(input), w, stride, padding, dilation, groups).gathered()
    return _formed(_with_bias(y, bias, w.ndim - 2), input)


def _plain_backward(
    input: Any,
    dy: Any,
    weight: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    precision: str = "float32",
) -> Any:
    x, w, dy = _joined(input), _joined(weight), _joined(dy)
    windows = _Windows(x.conj(), w.conj(), stride, padding, dilation, groups)
    return _gradients(input, weight, windows.scattered(dy), windows.correlated(dy), dy)


def _transposed(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    *,
    precision: str = "float32",
) -> Any:
    """Each input adds its window of weights to the result."""
    x, w = _joined(input), _joined(weight)
    rank = w.ndim - 2
    size = np.array(x.shape[-rank:])
    full = (size - 1) * stride + (np.array(w.shape[2:]) - 1) * dilation + 1 + output_padding
    image = full - 2 * np.array(padding)
    y = np.zeros((*x.shape[: -rank - 1], w.shape[1] * groups, *image), np.complex128)
    windows = _Windows(y, w, stride, padding, dilation, groups)
    windows.size = size  # output_padding may leave room for more
    return _formed(_with_bias(windows.scattered(x), bias, rank), input)


def _transposed_backward(
    input: Any,
    dy: Any,
    weight: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    precision: str = "float32",
    output_padding: Any = 0,
) -> Any:
    x, w, dy = _joined(input), _joined(weight), _joined(dy)
    windows = _Windows(dy, w.conj(), stride, padding, dilation, groups)
    windows.size = np.array(x.shape[2 - w.ndim :])
    return _gradients(input, weight, windows.gathered(), windows.correlated(x.conj()), dy)


complex_conv1d = complex_conv2d = complex_conv3d = _plain
complex_conv1d_backward = complex_conv2d_backward = complex_conv3d_backward = _plain_backward
complex_conv_transpose1d = complex_conv_transpose2d = complex_conv_transpose3d = _transposed
complex_conv_transpose1d_backward = complex_conv_transpose2d_backward = _transposed_backward
complex_conv_transpose3d_backward = _transposed_backward
