"""The worker: a process that checks plans and times them in pairs, so one may crash or hang."""

import gc
import importlib
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from portable_kernels.accuracy import TOLERANCE, random_arguments
from portable_kernels.backends.target import LARGE_BUFFER, UnlaunchableError
from portable_kernels.backends.timer import Timer
from portable_kernels.planning.arithmetic import round_up
from portable_kernels.planning.layout import ALL_DTYPES, COMPONENTS, Layout
from portable_kernels.planning.plan import Launch, Schedule
from portable_kernels.worker_process import answer_requests

_GUARD = 256  # bytes on each side of an array
_NAN_BYTE = 0xFF  # in every float type
_BOTH_ERRORS = 4  # two results each err by the tolerance, and some in norm, not in each element
_SAMPLE_SECONDS, _MOST_LAUNCHES = 2e-3, 50
_HOPELESS = 1.5
_CHUNK = 2**18  # elements that are compared at a time

Times = Sequence[tuple[float, float]]


class Arrays(NamedTuple):
    """What the worker has to know of a workload."""

    layouts: Mapping[str, Layout]
    outputs: tuple[str, ...]
    index_data: Mapping[str, NDArray[Any]]
    rounding: float


class Candidate(NamedTuple):
    """What the worker has to know of a plan. Unlike a `Schedule`, it can be hashed."""

    launches: tuple[Launch, ...]
    scratch: tuple[tuple[str, int], ...]


class WrongResultError(Exception):
    """A plan's result is not the first plan's, or it wrote outside an output."""


class Runner:
    """A workload's arrays on a device. The first plan's results are what all others must give."""

    def __init__(self, timer: Timer, arrays: Arrays, first: Candidate) -> None:
        self._timer, self._arrays = timer, arrays
        self._places: dict[str, tuple[Any, int]] = {}
        self._sizes: dict[str, int] = {}
        for number, (name, layout) in enumerate(arrays.layouts.items()):
            low, high = layout.span()
            offset = round_up(_GUARD - low, _GUARD) + layout.misalignment
            self._sizes[name] = size = round_up(offset + high, _GUARD) + _GUARD
            self._places[name] = (timer.allocate(size), offset)
            if name not in arrays.outputs:
                timer.write(self._places[name][0], self._input(name, number))
        self._wanted: dict[str, tuple[NDArray[Any], float]] = {}
        self._checked_clock = lru_cache(3)(self._check_and_clock)  # each holds its temporary memory
        self._checked_clock(first)

    def compare(self, best: Candidate, candidate: Candidate, rounds: int) -> Times:
        """Their seconds in each round. They take turns, so that a slow spell hits both alike."""
        clocks = self._checked_clock(best), self._checked_clock(candidate)
        times = []
        for number in range(rounds):
            found = {side: next(clocks[side]) for side in ((0, 1), (1, 0))[number % 2]}
            times.append((found[0], found[1]))
            if all(second > _HOPELESS * first for first, second in times):
                break
        return times

    def confirm(self, best: Candidate, candidate: Candidate, rounds: int) -> Times:
        """The same, with both results checked afresh."""
        self._checked_clock.cache_clear()
        return self.compare(best, candidate, rounds)

    def _input(self, name: str, number: int) -> NDArray[np.uint8]:
        layout, size = self._arrays.layouts[name], self._sizes[name]
        if name in self._arrays.index_data:
            data, strides = np.zeros(size, np.uint8), [n * layout.itemsize for n in layout.strides]
            view = np.ndarray(
                layout.shape, ALL_DTYPES[layout.dtype], data, self._places[name][1], strides
            )
            view[...] = self._arrays.index_data[name]
            return data
        dtype = _part_dtype(layout)
        shapes = [(0,)] * number + [(size // dtype.itemsize,)]  # so that no two inputs are alike
        return random_arguments(shapes, dtype.name, gradient=True)[-1].view(np.uint8)

    def _check_and_clock(self, candidate: Candidate) -> Iterator[float]:
        timer, scratch = self._timer, {name: max(size, 1) for name, size in candidate.scratch}
        large = max((self._sizes | scratch).values()) >= LARGE_BUFFER
        bound = timer.compiler.bind(Schedule(candidate.launches, scratch), large)
        places = self._places | {name: (timer.allocate(size), 0) for name, size in scratch.items()}
        for name, size in (scratch | {o: self._sizes[o] for o in self._arrays.outputs}).items():
            timer.write(places[name][0], np.full(size, _NAN_BYTE, np.uint8))
        once = timer.times(bound, places, 1)
        seconds = next(once)
        for name in self._arrays.outputs:
            self._check(name)
        if seconds < _SAMPLE_SECONDS * _MOST_LAUNCHES:  # a first run can be slow
            seconds = next(once)
        most = _MOST_LAUNCHES // len(candidate.launches)
        repeats = min(math.ceil(_SAMPLE_SECONDS / seconds), most)
        return timer.times(bound, places, repeats) if repeats > 1 else once

    def _check(self, name: str) -> None:
        dtype, data = _part_dtype(self._arrays.layouts[name]), np.empty(self._sizes[name], np.uint8)
        self._timer.read(self._places[name][0], data)
        found = data.view(dtype)
        if name not in self._wanted:
            self._wanted[name] = found, _usual_size(found)
            return
        wanted, usual = self._wanted[name]
        limit = _BOTH_ERRORS * max(TOLERANCE.get(dtype.name, 0), self._arrays.rounding)
        for start in range(0, len(found), _CHUNK):
            if not _agree(found[start:][:_CHUNK], wanted[start:][:_CHUNK], usual, limit):
                raise WrongResultError(f"its {name} differs from the heuristic's")


def serve(backend: str, locator: str) -> None:
    """Answers each request with an outcome and a value."""
    timer = runner = None

    def answer(method: str, *arguments: Any) -> tuple[str, Any]:
        nonlocal timer, runner
        try:
            if method != "load":
                return "done", getattr(runner, method)(*arguments)
            runner = None
            gc.collect()  # a runner refers to itself, and holds much memory
            timers = importlib.import_module(f"portable_kernels.backends.{backend}.timer")
            timer = timer or timers.DeviceTimer(locator)
            runner = Runner(timer, *arguments)
            return "done", None
        except WrongResultError as error:
            return "wrong", str(error)
        except UnlaunchableError as error:
            return "unlaunchable", str(error)
        except Exception as error:  # each driver has errors of its own
            return "failed", str(error) or type(error).__name__

    answer_requests(answer)


def _part_dtype(layout: Layout) -> np.dtype[Any]:
    return ALL_DTYPES[COMPONENTS.get(layout.dtype, layout.dtype)]


def _usual_size(values: NDArray[Any]) -> float:
    """The root mean square of the finite ones. A sum that cancels errs by a share of that."""
    total = count = 0.0
    for start in range(0, len(values), _CHUNK):
        part = values[start:][:_CHUNK].astype(np.float64)
        part = part[np.isfinite(part)]
        total, count = total + float(np.square(part).sum()), count + len(part)
    return math.sqrt(total / max(count, 1))


def _agree(found: NDArray[Any], wanted: NDArray[Any], usual: float, limit: float) -> bool:
    """Where nothing was to be written, or no number, the very bits must be the same."""
    bits = f"u{found.itemsize}"
    differs = found.view(bits) != wanted.view(bits)
    if found.itemsize == 1:  # a quantised value near a tie may go to the neighbouring code
        return bool(
            np.all(np.isin(found.view(bits)[differs] - wanted.view(bits)[differs], (1, 255)))
        )
    with np.errstate(invalid="ignore"):
        found, wanted = (values[differs].astype(np.float64) for values in (found, wanted))
        is_close = np.abs(found - wanted) <= limit * np.maximum(np.abs(wanted), usual)
    return bool(np.all(is_close & np.isfinite(wanted)))
