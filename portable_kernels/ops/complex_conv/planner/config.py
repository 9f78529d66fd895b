"""The configuration of a complex convolution."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any, TypeAlias

from portable_kernels.device.profile import Profile
from portable_kernels.errors import InputError, check_among
from portable_kernels.ops.complex_conv.planner.gemm import MOST_SPLITS
from portable_kernels.planning.prelude import has_tensor_cores, has_wgmma
from portable_kernels.planning.thresholds import read_json

MEASURED = read_json(__package__, "measured.json")
"""Of an H100. Other GPUs' accumulators are what their compilers keep in registers."""
KERNELS = ("matrix", "tiled", "direct", "serial", "winograd")
DESIGNS = ("epilogue", "reordered", "unified")
OPEN = "auto"
SERIAL_MOST_N = {"serial": 256, "winograd": 132}
"""The sums of such a tile and the packed x fit a CPU's L2 cache, and a thread's stack of 1 MiB."""
_Size: TypeAlias = Annotated[int, range(2**14 + 1)]


@dataclass(frozen=True)
class Config:
    """The keys of `config=`. "auto" and 0 leave a key to the planner.

    A backward pass has several GEMMs. Each picks its own tile, so its plan shows these keys open.
    M, N and K below are the forward pass's: pixels, a group's output channels, and the input
    channels by the filter's taps.
    """

    kernel: Annotated[str, (*KERNELS, OPEN)] = OPEN
    """"matrix" uses NVIDIA's tensor cores, in 3xTF32 unless the precision is "tf32".

    "tiled" has FMAs on tiles in local memory, for other GPUs and complex128. "direct" reads through
    the caches, for a small N as in depthwise layers. "serial" uses a CPU's SIMD vectors.
    "winograd" does too, with fewer products along axes of three taps and a stride of 1. Its M
    counts pairs or squares of pixels. A GEMM that has no such axis takes "serial" in its place.
    "matrix" needs compute capability 8.0. In 3xTF32 it is the default only on 8.0, 9.0 and 10.x.
    """
    design: Annotated[str, DESIGNS] = "unified"
    """"unified" adds the four real products of a complex one in registers, in one launch.

    Hwang et al.'s two earlier steps launch the kernel for each: "epilogue" finishes the real part
    and then the imaginary one, and in "reordered" each launch shares an operand with the last.
    """
    tile_places: _Size = 0
    """M of a work-group's tile."""
    tile_filters: _Size = 0
    """N of a work-group's tile."""
    tile_groups: _Size = 0
    """The convolution's groups in a work-group's tile. Only "direct" takes more than one."""
    item_places: _Size = 0
    """M of a work-item's accumulators."""
    item_filters: _Size = 0
    """N of a work-item's accumulators."""
    depth: _Size = 0
    """K of a tile: how far one iteration of the main loop goes."""
    lanes: _Size = 0
    """The work-items of "direct" that divide K among them. PoCL is refused more than one."""
    vector: _Size = 0
    """The SIMD width of "serial", along M."""
    splits: Annotated[int, range(MOST_SPLITS + 1)] = 0
    """The split-K factor. A second launch reduces the splits in a fixed order.

    The planner splits where tiles are too few to fill the device, or K is above 16,384. The factor
    is lowered until the workspace is no larger than the weight and the result together.
    """
    specialised: bool = True
    """False takes programs that serve every layout and padding, so that small calls compile few."""
    warp_groups: bool = False
    """Whether "matrix" uses Hopper's wgmma. Otherwise it uses mma.sync."""

    @property
    def fixed(self) -> dict[str, Any]:
        """The entries that are not left open."""
        entries = asdict(self).items()
        return {key: v for key, v in entries if isinstance(v, bool) or v not in (0, OPEN)}

    @property
    def is_serial(self) -> bool:
        """Whether a work-group is a single work-item with wide vectors."""
        return self.kernel in ("serial", "winograd")

    @property
    def group_size(self) -> int:
        """Work-items in a work-group."""
        items = self.tile_places // self.item_places * self.tile_groups * self.lanes
        return 1 if self.is_serial else items * (self.tile_filters // self.item_filters)

    def check(self, profile: Profile, is_double: bool, is_3xtf32: bool) -> None:
        """Raises `InputError` unless the entries suit each other and the device."""
        if self.warp_groups and not has_wgmma(profile):
            raise InputError(f"warp_groups=True needs NVIDIA's Hopper, not {profile.name}")
        if self.kernel == "matrix":
            self._check_matrix(profile, is_double, is_3xtf32)
        elif self.kernel == "tiled":
            self._check_tiled()
        elif self.kernel == "direct":
            self._check_direct()
        else:
            self._check_serial(profile)
        if self.group_size > profile.max_group_size:
            raise InputError(
                f"these tiles make a work-group of {self.group_size}, and {profile.name} allows "
                f"{profile.max_group_size}; lower tile_places"
            )
        if profile.confuses_work_items and (self.kernel == "tiled" or self.lanes > 1):
            raise InputError(
                "PoCL miscompiles kernel='tiled' and lanes above 1; use kernel='serial', or "
                "Intel's runtime for the CPU"
            )

    def _check_matrix(self, profile: Profile, is_double: bool, is_3xtf32: bool) -> None:
        if not has_tensor_cores(profile):
            raise InputError(
                f"kernel='matrix' needs NVIDIA's compute capability 8.0, not {profile.name}"
            )
        if is_double:
            raise InputError("kernel='matrix' is for complex64; use 'tiled' for complex128")
        self._among(
            tile_places=(64, 128, 256),
            tile_filters=(32, 64) if is_3xtf32 else (32, 64, 128),
            depth=(16, 32),
            item_places=(2,),
            item_filters=(self.tile_filters // 4,),
        )

    def _check_tiled(self) -> None:
        self._among(
            tile_places=(32, 64, 128, 256),
            tile_filters=(8, 16, 32, 64, 128),
            depth=(8, 16),
            item_places=(1, 2, 4, 8),
            item_filters=(2, 4, 8),
        )
        if not self.depth <= self.group_size <= self.depth * self.tile_places:
            raise InputError(
                f"these tiles make a work-group of {self.group_size}; with depth={self.depth} it "
                f"must be from {self.depth} to {self.depth * self.tile_places}"
            )

    def _check_direct(self) -> None:
        self._among(
            item_places=range(1, 10),
            tile_filters=range(1, 9),
            item_filters=(self.tile_filters,),
            tile_groups=range(1, 1025),
            lanes=range(1, 1025),
            depth=(1,),
        )
        self._check_multiple("item_places", 1024)

    def _check_serial(self, profile: Profile) -> None:
        if profile.is_gpu:
            raise InputError(f"kernel={self.kernel!r} is for CPUs; use 'tiled' on {profile.name}")
        self._among(
            vector=(4, 8, 16),
            item_places=(self.tile_places,),
            item_filters=range(1, 13),
            tile_filters=range(1, 513),
            depth=range(1, 513),
        )
        self._check_multiple("vector", 6)
        if self.kernel == "winograd":
            self._among(
                vector=(self.vector,),
                design=("unified",),
                splits=(1,),
                depth=range(1, 65),
                tile_filters=range(1, SERIAL_MOST_N["winograd"] + 1),
            )

    def _check_multiple(self, key: str, most: int) -> None:
        unit = getattr(self, key)
        if self.tile_places % unit or not 0 < self.tile_places <= most * unit:
            raise InputError(
                f"tile_places={self.tile_places} must be from 1 to {most} times {key}={unit}"
            )

    def _among(self, **known: range | tuple[object, ...]) -> None:
        """The keys that only one kernel uses must be 1 for the others."""
        for key, values in ({"tile_groups": (1,), "lanes": (1,), "vector": (1,)} | known).items():
            check_among(key, getattr(self, key), values, f" with kernel={self.kernel!r}")
