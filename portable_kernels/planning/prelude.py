"""Picks the prelude headers for a device, and puts a program together from them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from portable_kernels.device.profile import Profile
from portable_kernels.errors import InputError
from portable_kernels.planning.arithmetic import clamp, floor_power_of_two, round_up
from portable_kernels.planning.layout import ALL_DTYPES, QUANTISED
from portable_kernels.planning.program import Constants, Part, Program

REDUCTIONS = ("serial", "subgroup", "subgroup+local", "local")
Move = Literal["ALIGNED", "UNALIGNED", "STRIDED", "SHIFTED", "BROADCAST"]
SHIFTED_PIECE = 4
"""The halves in each aligned piece of a SHIFTED read."""

_PAIRED_CONVERSIONS = 80  # the compute capability that converts two halves in one instruction
_TF32_MMA = 80  # and the one whose tensor cores take TF32
_FLOAT8_CONVERSIONS = 89
_HOPPER = 90
UNIT_REGISTERS = 2**16  # in a compute unit of NVIDIA's
_LEAST_REGISTERS = 24
_UNIT_ITEMS = 128  # a warp on each of a compute unit's four register files


class Team(NamedTuple):
    """The work-items that reduce together, and how many such teams share a work-group."""

    lanes: int
    per_group: int = 1
    reduction: str = "serial"
    subgroup: int = 0
    interleaved: bool = False
    """Neighbouring work-items belong to neighbouring teams."""

    @property
    def group_size(self) -> int:
        """Work-items in a work-group."""
        return self.lanes * self.per_group

    @property
    def uses_subgroups(self) -> bool:
        """Whether the reduction needs sub-group operations."""
        return self.reduction.startswith("subgroup")

    def with_most_registers(self, profile: Profile) -> "Team":
        """On Intel's GPUs the narrowest sub-group leaves each work-item the most registers."""
        if profile.has_intel_threads:
            return self._replace(subgroup=min(profile.subgroup_sizes))
        return self

    def local_values(self, most: int, total: int) -> int:
        """The length of the array that TEAM_SCRATCH declares with these arguments."""
        if self.reduction == "subgroup+local":
            return self.lanes // self.subgroup * total
        return self.group_size * most if self.reduction == "local" else 0

    def check(self, profile: Profile) -> None:
        """Raises `InputError` unless the device can run such teams."""
        lanes, size = self.lanes, self.subgroup
        if self.group_size > profile.max_group_size:
            raise InputError(
                f"lanes={lanes} with rows_per_group={self.per_group} makes a work-group of "
                f"{self.group_size}, and {profile.name} allows {profile.max_group_size}"
            )
        if self.reduction == "serial" and lanes != 1:
            raise InputError(f"reduction='serial' needs lanes=1, not {lanes}")
        if not self.uses_subgroups:
            return
        if not profile.subgroup_sizes:
            raise InputError(
                f"reduction={self.reduction!r} needs sub-groups, which {profile.name} lacks; "
                "use 'local' or 'serial'"
            )
        if size not in profile.subgroup_sizes:
            raise InputError(
                f"subgroup={size} is not among the sizes of {profile.name}: "
                f"{', '.join(map(str, profile.subgroup_sizes))}"
            )
        if self.reduction == "subgroup" and (size % lanes or self.group_size % size):
            raise InputError(
                f"reduction='subgroup' needs lanes to divide the sub-group of {size} and "
                f"rows_per_group to fill it, not lanes={lanes} and rows_per_group={self.per_group}"
            )
        if self.reduction == "subgroup+local" and (lanes % size or self.per_group != 1):
            raise InputError(
                f"reduction='subgroup+local' needs lanes to be a multiple of {size} and "
                f"rows_per_group=1, not lanes={lanes} and rows_per_group={self.per_group}"
            )


class ArrayAccess(NamedTuple):
    """An array that gets loads and stores of its own from `array.cl`."""

    name: str
    dtype: str
    reads: Move
    writes: Move
    shared: bool = False
    pairs: bool = False
    """It also gets those of `array_pairs.cl`. For a complex array, `dtype` is that of its parts."""


def has_tensor_cores(profile: Profile) -> bool:
    """Whether the prelude can use the device's tensor cores."""
    return profile.subgroups == "ptx" and profile.compute_capability >= _TF32_MMA


def has_wgmma(profile: Profile) -> bool:
    """Whether the device has the MMA of a warp group, which only Hopper offers."""
    return profile.subgroups == "ptx" and profile.compute_capability == _HOPPER


def cgemm_tile(rows: int, columns: int, products: int | str = "ALL_PRODUCTS") -> Part:
    """`cgemm_step` for a work-item with so many accumulators."""
    constants = (("CGEMM_ITEM_M", rows), ("CGEMM_ITEM_N", columns), ("CGEMM_PRODUCTS", products))
    return Part("prelude/cgemm_tile.cl", constants)


def assemble(
    profile: Profile,
    files: Sequence[str | Part],
    constants: Constants,
    *,
    team: Team,
    arrays: Sequence[ArrayAccess] = (),
    real: str = "float",
    index: str = "int",
    vector: int = 1,
    block_io: bool = False,
    streaming: bool = False,
    registers: int = 0,
    atomics: bool = False,
    complexes: bool = False,
    sigmoid: bool = False,
    mma_tiles: tuple[int, int] | None = None,
    mma_fragments: Literal["mma_sync", "wgmma"] | None = None,
) -> Program:
    """The kernel `files` behind the prelude that suits the device.

    `mma_tiles` asks for tensor cores on two tiles in local memory, with so many rows and columns
    of accumulators in a work-item. `mma_fragments` asks for them with A in registers.
    """
    ptx = profile.subgroups == "ptx"
    headers = ["base"]
    if ptx:
        headers.append("indices_ptx")
    else:
        headers.append("indices_subgroup" if team.uses_subgroups else "indices")
    if team.uses_subgroups:
        headers.append(f"subgroup_{profile.subgroups}")
    headers += ["team", f"team_{team.reduction.replace('+', '_')}", "move_ptx" if ptx else "move"]
    paired = ptx and vector > 1 and profile.compute_capability >= _PAIRED_CONVERSIONS
    headers += ["half_ptx" if paired else "half", "storage"]
    if any(array.dtype in QUANTISED for array in arrays):
        has_words = paired and vector >= 4 and profile.compute_capability >= _FLOAT8_CONVERSIONS
        headers.append("bytes_ptx" if has_words else "bytes")
    if sigmoid:
        own = "_ptx" if ptx else "" if profile.is_gpu else "_cpu"
        headers.append(f"sigmoid{own}" if real == "float" else "sigmoid")
    if block_io:
        headers.append("block_intel")
    standard = profile.subgroup_standard if team.uses_subgroups else "CL1.2"
    if atomics:
        headers.append("atomic_ptx" if ptx else "atomic")
        constants = {**constants, "REAL_BYTES": 8 if real == "double" else 4}
        # Not 3.0, for which Intel's compiler fails in its own header on pvc.
        standard = "CL2.0" if profile.float_atomics else standard

    if complexes or any(array.pairs for array in arrays):
        headers += ["loops", "complex"]
    if mma_fragments:
        headers += ["tf32_ptx", "mma_fragments_ptx", f"{mma_fragments}_ptx"]
    if mma_tiles:
        headers += ["tf32_ptx", "mma_tiles_ptx"]
        constants = {**constants, "MMA_ITEM_M": mma_tiles[0], "MMA_ITEM_N": mma_tiles[1]}

    parts = [Part(f"prelude/{header}.cl") for header in headers]
    parts += [Part("prelude/array.cl", _array_constants(array)) for array in arrays]
    parts += [Part("prelude/array_pairs.cl", _array_constants(a)) for a in arrays if a.pairs]
    parts += [Part(file) if isinstance(file, str) else file for file in files]
    common: Constants = {
        "REAL": real,
        "INDEX": index,
        "VECTOR": vector,
        "HAS_FP64": profile.fp64,
        "LANES": team.lanes,
        "TEAMS": team.per_group,
        "INTERLEAVED": team.interleaved,
        "SUBGROUP": team.subgroup,
        "REQUIRE_SUBGROUP": profile.subgroups == "intel"
        and team.subgroup in profile.subgroup_sizes,
        "TREE_TOP": floor_power_of_two(team.lanes - 1) if team.lanes > 1 else 0,
        "BLOCK_IO": block_io,
        "BLOCK_SIZES": sum({ALL_DTYPES[array.dtype].itemsize for array in arrays}),
        "IS_CPU": not profile.is_gpu,
        "IS_INTEL_GPU": profile.has_intel_threads,
        "STREAMING": streaming,
    }
    khronos = team.uses_subgroups and profile.subgroups == "khronos"
    return Program(
        (*common.items(), *constants.items()),
        tuple(parts),
        team.group_size,
        standard=standard,
        assumed_subgroup=team.subgroup if khronos else 0,
        registers=_register_limit(registers, team) if ptx and registers else 0,
        for_hopper=mma_fragments == "wgmma",
    )


def _register_limit(wanted: int, team: Team) -> int:
    """Within what the assembler takes, and what lets one work-group fit a compute unit."""
    fitting = UNIT_REGISTERS // round_up(team.group_size, _UNIT_ITEMS) // 8 * 8
    return clamp(wanted, _LEAST_REGISTERS, fitting)


def _array_constants(array: ArrayAccess) -> tuple[tuple[str, int | str], ...]:
    return (
        ("ARRAY", array.name),
        ("DTYPE", array.dtype),
        ("BYTES", ALL_DTYPES[array.dtype].itemsize),
        ("READS", array.reads),
        ("WRITES", array.writes),
        ("SHARED", array.shared),
    )
