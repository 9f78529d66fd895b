"""A spectral layer with a weight for each corner of the spectrum, as papers write it."""

import itertools

from torch_harness import torch


class Corners(torch.nn.Module):
    """With `as_pairs`, each weight is real, with a last axis of two."""

    def __init__(self, inputs, outputs, modes, as_pairs=False):
        super().__init__()
        self.modes, self.outputs, self.gain = modes, outputs, 1
        for number in range(2 ** (len(modes) - 1)):
            weight = torch.randn(inputs, outputs, *modes, dtype=torch.complex64) / inputs
            weight = torch.view_as_real(weight).clone() if as_pairs else weight
            setattr(self, f"weights{number + 1}", torch.nn.Parameter(weight))

    def forward(self, x):
        axes = list(range(2, x.ndim))
        spectrum = torch.fft.rfftn(x, dim=axes)
        mixed = spectrum.new_zeros(x.shape[0], self.outputs, *spectrum.shape[2:])
        ends = [(slice(m), slice(-m, None)) for m in self.modes[:-1]]
        for number, corner in enumerate(itertools.product(*ends, [slice(self.modes[-1])])):
            weight = getattr(self, f"weights{number + 1}")
            weight = weight if weight.is_complex() else torch.view_as_complex(weight)
            mixed[..., *corner] = torch.einsum("bi...,io...->bo...", spectrum[..., *corner], weight)
        return self.gain * torch.fft.irfftn(mixed, x.shape[2:], axes)
