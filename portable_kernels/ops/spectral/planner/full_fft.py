"""The full FFT of a line: its length, its passes, and where its tile lies. See `full_fft.cl`."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from portable_kernels.ops.spectral.planner.config import MEASURED, Config
from portable_kernels.planning.arithmetic import ceil_div

# A program has the radices of one set. Each adds to the compiler's time, and some to the registers.
_SMOOTH_RADICES = (
    (16, 8, 4, 2),
    (16, 15, 12, 10, 9, 8, 6, 5, 4, 3, 2),
    (16, 14, 13, 11, 8, 7, 5, 4, 3, 2),
)
_BLUESTEIN_RADICES = (16, 12, 10, 8, 4, 2)
_BLUESTEIN_FACTORS = (1, 3, 5, 9, 15, 25)  # its length is one of these times a power of two
_SERIAL_RADIX = 15  # a butterfly of 16 would fill a CPU's 32 registers
_SERIAL_BLOCK = 2**15  # bytes, for a CPU's first-level cache


class FullFft(NamedTuple):
    """The transform of one line. The fields are those of the kernel's `Fft`."""

    length: int
    points: int
    bin_step: int
    outer: tuple[int, ...]
    inner: tuple[int, ...]
    """The radices of the passes over the whole line, and of those within a block."""
    together: int
    is_bluestein: bool
    radices: tuple[int, ...]
    """All that its program has."""

    def instructions(self, modes: int, config: Config) -> float:
        """About how many a line takes, in the units of `radix.instructions`."""
        cost: dict[str, float] = MEASURED["full_fft_instructions"][config.kernel]
        passes = len(self.inner) * cost["pass"] + len(self.outer) * cost["outer_pass"]
        per_point = passes * (2 if self.is_bluestein else 1) + cost["point"]
        return self.length * per_point + modes * cost["mode"]


def padded_size(count: int) -> int:
    """PADDED of `full_fft.cl`, with its gaps."""
    return count + count // 16 + count // 256


def capacity(config: Config, complex_bytes: int) -> int:
    """The longest block, in complex numbers or in packs of them."""
    if config.is_serial:
        return _SERIAL_BLOCK // (complex_bytes * config.vector)
    return config.local_memory // complex_bytes * 256 // padded_size(256)


@lru_cache(256)
def full_fft(length: int, modes: int, is_real: bool, complex_bytes: int, config: Config) -> FullFft:
    """The cheapest for a line that keeps so many modes."""
    points, is_odd = (ceil_div(length, 2), length % 2 == 1) if is_real else (length, False)
    longest = capacity(config, complex_bytes)
    most = _SERIAL_RADIX if config.is_serial else max(config.radix, 8)

    def option(size: int, known: Sequence[int], is_bluestein: bool) -> FullFft | None:
        radices = tuple(radix for radix in known if radix <= most)
        if (factors := _factors(size, radices)) is None:
            return None
        outer, inner = _split(factors, longest)
        block, blocks = math.prod(inner), math.prod(outer)
        together = block * max(n for n in range(1, longest // block + 1) if blocks % n == 0)
        step = 1 if is_bluestein else 1 + is_odd
        return FullFft(size, points, step, outer, inner, together, is_bluestein, radices)

    smooth = (option(length if is_odd else points, known, False) for known in _SMOOTH_RADICES)
    if (best := next(filter(None, smooth), None)) is None:
        least = points + (2 * modes - 1 if is_real else modes) - 1
        sizes = [odd << (ceil_div(least, odd) - 1).bit_length() for odd in _BLUESTEIN_FACTORS]
        options = filter(None, (option(size, _BLUESTEIN_RADICES, True) for size in sizes))
        best = min(options, key=lambda fft: fft.instructions(modes, config))
    return best


@lru_cache(4096)
def _factors(length: int, radices: tuple[int, ...]) -> tuple[int, ...] | None:
    """The fewest, and of those the most even. None if these radices cannot make the length."""
    if length == 1:
        return ()
    rests = (
        (radix, _factors(length // radix, radices)) for radix in radices if length % radix == 0
    )
    options = [(radix, *rest) for radix, rest in rests if rest is not None]
    return min(options, key=lambda factors: (len(factors), sum(factors)), default=None)


def _split(factors: Sequence[int], longest: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The outer passes take the largest radices, until a block fits.

    Within a block the powers of two come last, as their strides then have no bank conflicts.
    """
    outer, inner = [], sorted(factors)
    while math.prod(inner) > longest:
        outer.append(inner.pop())
    return tuple(outer), tuple(sorted(inner, key=lambda radix: radix & -radix))
