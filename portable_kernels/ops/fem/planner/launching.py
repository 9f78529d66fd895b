"""What the planners of the finite element operators share."""

from collections.abc import Mapping

from portable_kernels.device.profile import Profile
from portable_kernels.errors import InputError, UnsupportedError
from portable_kernels.planning.arithmetic import ceil_div, floor_power_of_two
from portable_kernels.planning.layout import Layout
from portable_kernels.planning.prelude import ArrayAccess, Move, Team
from portable_kernels.planning.space import Entries
from portable_kernels.planning.thresholds import Chooser, read_thresholds


def chooser(profile: Profile, fixed: Entries) -> Chooser:
    """With the numbers of thresholds.json, which were fitted to timings."""
    thresholds = read_thresholds(__package__, "thresholds.json")
    return Chooser(thresholds, {"vendor": profile.vendor}, fixed)


def check_precision(dtype: str, profile: Profile) -> None:
    """Raises `UnsupportedError` if the device cannot compute in the dtype."""
    if dtype == "float64" and not profile.fp64:
        raise UnsupportedError(
            f"the operator is float64, which {profile.name} lacks; make it with dtype='float32', "
            "or choose a device that has it, such as the CPU"
        )


def group_within(wanted: int, profile: Profile) -> int:
    """A work-group size that the device allows."""
    return min(wanted, floor_power_of_two(profile.max_group_size))


def team_of(size: int, profile: Profile) -> Team:
    """A work-group without reductions."""
    if not 1 <= size <= profile.max_group_size:
        raise InputError(f"group_size={size} must be from 1 to {profile.max_group_size}")
    return Team(size).with_most_registers(profile)


def scale_access(layouts: Mapping[str, Layout], dtype: str) -> ArrayAccess:
    """The loads of `scale`, which may have another dtype than the operator."""
    scale = layouts.get("scale")
    move: Move = "UNALIGNED" if scale and scale.strides[-1] == 1 else "STRIDED"
    return ArrayAccess("scale", scale.dtype if scale else dtype, move, move)


def groups_for(items: int, group_size: int) -> int:
    """Enough work-groups for so many work-items, and at least one."""
    return max(ceil_div(items, group_size), 1)
