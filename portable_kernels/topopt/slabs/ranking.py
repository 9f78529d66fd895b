"""The largest values of a field that is split among ranks."""

import bisect

import numpy as np
from numpy.typing import NDArray

from portable_kernels.ranks import Ranks

_Values = NDArray[np.float32]
_INFINITY = int(np.float32(np.inf).view(np.int32))


class Ranking:
    """All ranks' values, of which none is negative, from the largest down."""

    def __init__(self, ranks: Ranks, values: _Values) -> None:
        self._ranks, self._bits = ranks, np.sort(values).view(np.int32)  # which rise with them
        self.size = int(ranks.sum(len(values)))

    def level(self, count: int) -> np.float32:
        """The last of the first `count`, of which there is at least one."""

        def is_too_high(bits: int) -> bool:
            own = len(self._bits) - self._bits.searchsorted(np.int32(bits))
            return bool(self._ranks.sum(own) < count)

        bits = bisect.bisect_left(range(1, _INFINITY + 1), True, key=is_too_high)
        return np.int32(bits).view(np.float32)


def largest(ranks: Ranks, values: _Values, count: int) -> NDArray[np.bool_]:
    """Marks so many of all ranks' values. Of equals, the first ones are taken."""
    if count <= 0:
        return np.zeros(len(values), bool)
    level = Ranking(ranks, values).level(count)
    chosen, ties = values > level, np.flatnonzero(values == level)
    wanted = (
        count - ranks.sum(np.count_nonzero(chosen)) - sum(ranks.gather(len(ties))[: ranks.rank])
    )
    chosen[ties[: max(wanted, 0)]] = True
    return chosen
