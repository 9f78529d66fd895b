"""What the operators of one folder in `ops` have in common. Such a folder has:

- `api.py`: what the package exports. It brings lists, pairs and defaults into the operators' form.
- `op.py`: those operators, each with its backward pass. The norms have more in `fused.py`.
- `second_derivatives.py` or `gradients.py`: the gradients of the backward passes.
  `core/tensors/autograd.py` derives forward mode from them.
- `batching.py`: how a batch from `vmap` folds into one call, and where a DTensor may be split.
- `planner/`: the `config` class, the heuristic, and the lowering to launches.
- `reference.py`: plain NumPy in float64, which shares no code with the rest.
- `cases.toml`, `cases.py`: the calls that the commands and tests make, and the options of `plan`.
- `baselines.py`: other libraries' versions, for `bench`.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from portable_kernels.core.declaration import Call
from portable_kernels.core.operator import Operator
from portable_kernels.core.registry import operator


class Family:
    """A package with the modules `reference`, `cases` and `baselines`."""

    def __init__(self, package: str, **shared: Any) -> None:
        """`shared` are keywords of `extend.operator` for all its operators."""
        self._references = vars(import_module(f"{package}.reference"))
        self._cases = import_module(f"{package}.cases").CASES
        self._shared = {"baselines": f"{package}.baselines", **shared}

    def operator(self, **keywords: Any) -> Callable[[Callable[..., Call]], Operator]:
        """`extend.operator`, with the reference and the cases that have the function's name."""

        def register(function: Callable[..., Call]) -> Operator:
            name = function.__name__
            found = {"reference": self._references[name], "cases": self._cases.get(name, ())}
            return operator(**(self._shared | found | keywords))(function)

        return register
