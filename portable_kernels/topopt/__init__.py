"""Three-dimensional topology optimisation on a grid of cubes, on any OpenCL device."""

from portable_kernels.topopt.analysis import Solution, solve
from portable_kernels.topopt.job import Job
from portable_kernels.topopt.optimizer import Result, optimize
from portable_kernels.topopt.part import analyse
from portable_kernels.topopt.problem import Problem
from portable_kernels.topopt.problem_file import load
from portable_kernels.topopt.results import export
from portable_kernels.topopt.stages import Stage, Step

__all__ = [
    "Job",
    "Problem",
    "Result",
    "Solution",
    "Stage",
    "Step",
    "analyse",
    "export",
    "load",
    "optimize",
    "solve",
]
