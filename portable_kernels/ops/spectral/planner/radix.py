"""The FFT that a work-item runs in its registers: its length, its passes and its twiddles."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from portable_kernels.planning.program import Constants, Part

_PASSES = ("first_pass", "second_pass", "third_pass")
_LARGEST_PRIME = 19  # beyond it, the butterfly's code and registers outgrow what it saves
_COMPLEX_FMA = 6  # instructions for a complex multiply-add with its loads


@cache
def factors_of(radix: int) -> tuple[int, ...]:
    """Fours, a two and odd primes. Up to 32 there are at most three."""
    factors, rest = [], radix
    for factor in (4, 2, *range(3, radix + 1, 2)):
        while rest % factor == 0:
            factors.append(factor)
            rest //= factor
    return tuple(factors)


def instructions(radix: int, length: int, modes: int, is_real: bool) -> float:
    """About how many the pruned FFT of a line takes."""
    factors, points = factors_of(radix), 2 if is_real else 1  # in a column's complex number
    butterflies = sum(f if f % 2 == 0 else f + 2 for f in factors) + 3 * len(factors[1:])
    columns = math.ceil(length // radix / points)
    return columns * (
        radix * (butterflies + 4) + modes * _COMPLEX_FMA * (points if radix > 1 else 1)
    )


def best_radix(
    length: int, modes: int, is_real: bool, longest: int, even: bool, among: Iterable[int] = ()
) -> int:
    """The divisor of `length`, up to `longest`, that takes the fewest instructions for a line.

    With `even`, the other factor is even. It is 1, or one `among` any that are given.
    """
    rest, allowed = 2 if even else 1, among or range(2, longest + 1)
    divisors = [radix for radix in allowed if radix <= longest and length % (radix * rest) == 0]
    usable = [radix for radix in divisors if max(factors_of(radix)) <= _LARGEST_PRIME]
    return min([1, *usable], key=lambda radix: instructions(radix, length, modes, is_real))


def roots_text(sizes: Iterable[int], real: str) -> str:
    """The constant ROOTS, for FFTs of these sizes."""
    angles = [-2 * math.pi * t / size for size in sizes for t in range(size)]
    parts = [part for angle in angles for part in (math.cos(angle), math.sin(angle))]
    suffix = "f" if real == "float32" else ""
    return ", ".join(f"{part if abs(part) > 1e-9 else 0:.17e}{suffix}" for part in parts)


def fft_files(radix: int) -> list[str | Part]:
    """The files that every kernel with a pruned FFT starts with."""
    return ["twiddles", *_passes(radix, _PASSES, 0), "pruned_fft"]


def butterfly_files(radices: Sequence[int], real: str) -> tuple[list[str | Part], Constants]:
    """The same for the full FFT, with its constants ROOTS and EACH_RADIX."""
    files: list[str | Part] = ["twiddles"]
    cases = []
    for number, radix in enumerate(radices):
        names = [f"{name}_of_{radix}" for name in _PASSES[:2]]
        files += _passes(radix, names, sum(radices[:number]))
        cases.append(f"each({radix}, {', '.join(names)})")
    return files, {"ROOTS": roots_text(radices, real), "EACH_RADIX(each)": " ".join(cases)}


def _passes(size: int, names: Sequence[str], first_root: int) -> Iterator[Part]:
    """Each has its own `fft_pass.cl`."""
    factors = (*factors_of(size), 1, 1, 1)
    for k, name in enumerate(names):
        own: dict[str, int | str] = {
            "PASS": name,
            "SIZE": size,
            "FACTOR": factors[k],
            "DONE": math.prod(factors[:k]),
        }
        yield Part("spectral/fft_pass.cl", (*own.items(), ("FIRST_ROOT", first_root)))
