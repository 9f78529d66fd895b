"""Turns a trial into calls to time: ours, our other configs, and the baselines."""

import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from portable_kernels.accuracy import random_arguments
from portable_kernels.bench.selection import Trial, baselines_of
from portable_kernels.bench.timers import Sets, Timed, Timer, as_tuple, in_turn
from portable_kernels.core import registry
from portable_kernels.core.baselines import Arrays, Baseline, Function
from portable_kernels.errors import InputError
from portable_kernels.transfer import to_numpy

OURS = "ours"


@dataclass
class Candidate:
    """A call that has been checked, and timed if the device has a clock of its own."""

    name: str
    finished: Timed
    error: float
    result_bytes: int
    device_seconds: float | None
    peak_memory: int | None
    wall_seconds: float = 0.0

    @property
    def seconds(self) -> float:
        """By the device's clock, if it has one."""
        return self.device_seconds or self.wall_seconds


class Candidates:
    """A trial's arguments and reference, from which its candidates are made."""

    def __init__(self, trial: Trial, tensors: Any, has_fp64: bool) -> None:
        """`tensors` is the timer for torch's tensors on the device, or None if there are none."""
        self._case, self._baselines = case, baselines = trial.case, baselines_of(trial.case)
        self._tensors, self._place = tensors, tensors and tensors.place
        self._sets: dict[Timer, Sets] = {}
        random = partial(random_arguments, gradient=case.is_backward)
        self.arrays = case.arguments(trial.dtype, trial.size, random)

        # The float64 reference of a whole large case would take too long.
        sample = baselines.sample(case, self.arrays)
        reference = self._made(baselines.reference, registry.find(case.op).reference)
        self._wanted = as_tuple(reference(*sample.arguments))
        self._parts = [(y, sample.part) for y in self._wanted if y is not None]
        sampled = self._parts[0][0].shape
        if case.is_backward and sample.part and any(y.shape != sampled for y, _ in self._parts):
            gradients = self._exact_gradients(self._place if has_fp64 else "cpu")
            sums = iter([y for y in gradients if y.shape != gradients[0].shape])
            # Those with the shape of x stay samples. The reference may have more than the case.
            parts = [
                own if own[0].shape == sampled else (next(sums, None), ()) for own in self._parts
            ]
            self._parts = [(to_numpy(y), index) for y, index in parts if y is not None]

    def ours(self, timer: Timer, keywords: dict[str, Any], variants: bool) -> Iterator[Candidate]:
        """The public call, and then those `variants` that are possible for a forward case."""
        function = self._made(self._baselines.ours, registry.find(self._case.forward_op).function)
        yield self._candidate(OURS, partial(function, **keywords), timer)
        if variants and not self._case.is_backward:
            for name, config in self._baselines.variants(self._case).items():
                with suppress(InputError):
                    yield self._candidate(name, partial(function, **keywords, config=config), timer)

    def baseline(self, baseline: Baseline) -> Candidate | None:
        """None if the baseline does not have this case."""
        function = baseline.make(self._case, self.arrays, self._place)
        if function is None:
            return None
        if baseline.compiled:
            function = self._tensors.compiled(function)
        timer = Timer() if baseline.on_numpy else self._tensors
        return self._candidate(baseline.name, function, timer, baseline)

    def _made(self, maker: Callable[..., Any] | None, default: Function) -> Function:
        case = self._case
        return maker(case, self.arrays, self._place) if maker else partial(default, **case.keywords)

    def _candidate(
        self, name: str, function: Function, timer: Timer, baseline: Baseline | None = None
    ) -> Candidate:
        if timer not in self._sets:
            self._sets[timer] = timer.sets(self.arrays[: self._baselines.passed])
        sets = list(map(baseline.prepare, self._sets[timer])) if baseline else self._sets[timer]
        if self._case.is_backward:
            sets = [[self._backward(function, tensors)] for tensors in sets]
            function = operator.call
        call = in_turn(function, sets)
        result = call()
        if baseline and baseline.restore:
            result = baseline.restore(result)
        return Candidate(
            name,
            timer.finished(call),
            self._error(result),
            sum(y.nbytes for y in as_tuple(result)),
            timer.device_seconds(function, sets, baseline is not None and baseline.synchronizes),
            timer.peak_memory(call),
        )

    def _backward(self, function: Function, tensors: Arrays) -> Timed:
        passes = self._baselines.passes(self._case, [tensor.detach() for tensor in tensors])
        both = self._baselines.times_both_passes
        call: Timed = self._tensors.backward(function, passes, self._wanted, both)
        return call

    def _exact_gradients(self, place: Any) -> Any:
        """By torch in float64. A sample tells nothing of the parameters' gradients."""
        if self._baselines.exact is None:
            raise InputError(f"{self._case.op} checks a sample, so it needs Baselines.exact")
        function: Any = self._baselines.exact(self._case, self.arrays, place)
        with self._tensors.settings(tuned=False):
            return self._backward(function, self._tensors.widened(self.arrays, place))()

    def _error(self, result: Any) -> float:
        wanted, indices = zip(*self._parts, strict=True)
        pairs = zip(as_tuple(result), indices, strict=True)
        found = tuple(to_numpy(y[index] if index else y) for y, index in pairs)
        return self._case.error(found, wanted)
