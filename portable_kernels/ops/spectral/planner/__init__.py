"""The planner of the spectral convolution, forward and backward.

A call is a truncated FFT along each axis, a CGEMM at each kept mode, and a zero-padded inverse FFT
along each axis. The backward pass is the same from dy to dx, with the adjoint weight and with the
scaling at the other end. `lower.py` puts the launches in order.

Tiles follow from the config alone and never from the profile, so a config gives the same tiles on
any device. GPUs and CPUs share the FFT's source; see `pruned_fft.cl` and `full_fft.cl`.
"""

from portable_kernels.ops.spectral.planner import heuristic, lower
from portable_kernels.ops.spectral.planner.config import Config
from portable_kernels.ops.spectral.planner.problem import Problem
from portable_kernels.ops.spectral.planner.space import SPACE
from portable_kernels.planning.planner import Planner

PLANNER = Planner(
    Config, Problem, heuristic.default, heuristic.candidates, lower.lower, heuristic.explain, SPACE
)
