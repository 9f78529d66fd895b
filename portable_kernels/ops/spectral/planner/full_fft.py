"""The full FFT of a line: its length, its passes, and where its tile lies. See `full_fft.cl`."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from portable_kernels.ops.spectral.planner.config import MEASURED, Config
from portable_kernels.planning.arithmetic import ceil_div

_PRIME_RADICES = (13, 11, 7, 5, 3)
_BLUESTEIN_FACTORS = (1, 3, 5, 9, 15, 25, 45)  # one of these by a power of two is its length
_LARGEST_TILE = 2**26  # bytes in the workspace for one work-group
_SERIAL_BLOCK = 2**15  # bytes, for a CPU's first-level cache


class FullFft(NamedTuple):
    """The transform of one line. The fields are those of the kernel's `Fft`."""

    length: int
    points: int
    bin_step: int
    outer: tuple[int, ...]
    inner: tuple[int, ...]
    """The radices of the passes over the whole line, and of those within a block."""
    is_bluestein: bool
    radices: tuple[int, ...]
    """All that its program has. Each adds to the compiler's time."""

    def instructions(self, modes: int, config: Config) -> float:
        """About how many a line takes, in the units of `radix.instructions`."""
        cost: dict[str, float] = MEASURED["full_fft_instructions"][config.kernel]
        passes = len(self.inner) * cost["pass"] + len(self.outer) * cost["outer_pass"]
        per_point = passes * (2 if self.is_bluestein else 1) + cost["point"]
        return self.length * per_point + modes * cost["mode"]


def _radices(config: Config, largest_prime: int) -> tuple[int, ...]:
    """The powers of two from the largest down, and then primes."""
    twos = (16, 8, 4, 2) if config.radix >= 16 and not config.is_serial else (8, 4, 2)
    most = min(largest_prime, max(config.radix, 7))
    return (*twos, *(prime for prime in _PRIME_RADICES if prime <= most))


def padded_size(count: int) -> int:
    """PADDED of `full_fft.cl`."""
    return count + count // 16 + count // 256


def capacity(config: Config, complex_bytes: int) -> int:
    """The longest block, in complex numbers or in packs of them."""
    if config.is_serial:
        return _SERIAL_BLOCK // (complex_bytes * config.vector)
    return config.local_memory // complex_bytes * 256 // padded_size(256)


@lru_cache(256)
def full_fft(
    length: int, modes: int, is_real: bool, complex_bytes: int, config: Config
) -> FullFft | None:
    """The cheapest for a line that keeps so many modes. None if its tile would be too large."""
    points, is_odd = (ceil_div(length, 2), length % 2 == 1) if is_real else (length, False)
    own, longest = length if is_odd else points, capacity(config, complex_bytes)
    radices = _radices(config, 2 if own.bit_count() == 1 else _PRIME_RADICES[0])
    if _factors(own, radices) is not None:
        options = [
            FullFft(own, points, 1 + is_odd, *_passes(own, radices, longest), False, radices)
        ]
    else:
        least, radices = points + (2 * modes - 1 if is_real else modes) - 1, _radices(config, 5)
        sizes = [odd << (ceil_div(least, odd) - 1).bit_length() for odd in _BLUESTEIN_FACTORS]
        options = [
            FullFft(n, points, 1, *_passes(n, radices, longest), True, radices) for n in sizes
        ]
    best = min(options, key=lambda fft: fft.instructions(modes, config))
    return best if best.length * complex_bytes * config.vector <= _LARGEST_TILE else None


def _factors(length: int, radices: Sequence[int]) -> tuple[int, ...] | None:
    """The fewest, with the powers of two about equal. None if these radices cannot make it."""
    twos = (length & -length).bit_length() - 1
    count = ceil_div(twos, radices[0].bit_length() - 1)
    factors, rest = [2 ** ((twos + k) // count) for k in reversed(range(count))], length >> twos
    for radix in radices:
        while rest % radix == 0:
            factors.insert(0, radix)
            rest //= radix
    return tuple(factors) if rest == 1 else None


def _passes(
    length: int, radices: Sequence[int], longest: int
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The radices that split a line into the fewest blocks, and those of a block."""
    blocks = next(n for n in range(ceil_div(length, longest), length + 1) if length % n == 0)
    outer, inner = (_factors(part, radices) or () for part in (blocks, length // blocks))
    return outer, inner
