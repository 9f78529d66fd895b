"""Each rank's device."""

import platform
from typing import NamedTuple

from portable_kernels.device.discovery import Device, DeviceLike, select
from portable_kernels.errors import InputError
from portable_kernels.ranks import Ranks


class Seat(NamedTuple):
    """Where a rank works."""

    device: Device
    sharers: int
    """The ranks on that device, this one included."""


def seat_of(ranks: Ranks, device: DeviceLike) -> Seat:
    """The ranks of one machine take the best GPUs that `device` names in turn."""
    if ranks.size == 1:
        return Seat(select(device), 1)
    hosts = ranks.gather(host := platform.node())
    chosen = select(device, local_rank=hosts[: ranks.rank].count(host))
    kinds = ranks.gather((chosen.profile.is_gpu, chosen.profile.fp64, chosen.name))
    if unlike := [k for k, kind in enumerate(kinds) if kind[:2] != kinds[0][:2]]:
        raise InputError(
            f"rank 0 has {kinds[0][2]} and rank {unlike[0]} has {kinds[unlike[0]][2]}; all need "
            "GPUs or all CPUs, and all or none float64. Name the device"
        )
    place = host, chosen._bus_address, chosen._serial if chosen.profile.is_gpu else ""
    return Seat(chosen, ranks.gather(place).count(place))
