"""Finds out where the installed neuraloperator places frequencies, by running a tiny layer.

Its version number does not tell: the main branch has mended the shift of release 2.0.0.
"""

from typing import Any

import numpy as np
import torch

from portable_kernels.ops.spectral.problem import Convention

_GRID, _MODES = (5, 6), (4, 4)
_SHIFTS: dict[Convention, int] = {"neuralop": 0, "neuralop shifted": -1}


def convention_of(original: Any, replacement: Any) -> Convention | None:
    """That of this class, or None if it is unknown or its `forward` cannot serve `replacement`."""
    try:
        # The model's random numbers must stay as they would have been.
        with torch.random.fork_rng(devices=[]), torch.device("cpu"), torch.no_grad():
            torch.default_generator.manual_seed(0)
            layer = original(1, 1, _MODES, bias=False)
            layer.__class__ = replacement
            x = torch.randn(1, 1, *_GRID, dtype=torch.float32)
            tensors = (x, layer.weight.to_tensor(), original.forward(layer, x))
            signal, weight, found = (tensor.numpy(force=True)[0, 0] for tensor in tensors)
    except (AttributeError, TypeError, RuntimeError):
        return None
    rows, columns = np.arange(_MODES[0]) - _MODES[0] // 2, weight.shape[1]
    mixed = np.fft.rfft2(signal)[rows, :columns] * weight
    for convention, shift in _SHIFTS.items():
        spectrum = np.zeros((_GRID[0], columns), complex)
        spectrum[rows + shift] = mixed
        if np.allclose(found, np.fft.irfft2(spectrum, _GRID), atol=1e-4):
            return convention
    return None
