"""The configuration of a spectral convolution."""

from dataclasses import dataclass
from typing import Annotated

from portable_kernels.device.profile import Profile
from portable_kernels.errors import InputError, check_among
from portable_kernels.planning.prelude import has_tensor_cores
from portable_kernels.planning.thresholds import read_json

MEASURED = read_json(__package__, "measured.json")
"""Of an H100. Other GPUs' radix and accumulators are what their compilers keep in registers."""
FUSIONS = ("none", "input", "output", "full")
WARP = 32
SMALL_GROUP = 128  # the work-group of most launches: two of them hide each other's barriers
_AMPLE_SUMS = 128  # bytes


@dataclass(frozen=True)
class Config:
    """The keys of `config=`. Most are limits, within which each launch picks its tile."""

    kernel: Annotated[str, ("tiled", "serial")]
    """"tiled" shares local memory in a work-group. "serial" uses SIMD vectors, and needs a CPU."""
    fusion: Annotated[str, FUSIONS]
    """Which FFTs of the last axis run in the CGEMM's launch: "none", "input", "output" or "full".

    d axes take 2d + 1 launches, less one for each fused FFT. Fusing needs "tiled", a work-item for
    each mode of the last axis, and a weight that is not separable. It pays for a small weight,
    since a fused work-group reads all of it for a few items of the batch.
    """
    specialised: bool
    """False takes direct DFTs whose programs serve every shape, so that small calls compile few."""
    any_length: bool
    """An axis whose length may vary takes one of a few programs that serve all lengths.

    That is the only axis of a grid, or one of over 512 points, unless its length is a power of two
    or three times one.
    """
    fft: Annotated[str, ("auto", "pruned", "full")]
    """The "pruned" FFT costs more with each kept mode, and the "full" one does not.

    "auto" picks the cheaper for each pass. A fused FFT is always pruned.
    """
    radix: Annotated[int, range(1, 33)]
    """The longest FFT in registers. A pass takes a factor of its length; 1 is the direct DFT."""
    columns: Annotated[int, range(4, 65)]
    """The most such FFTs of one line in a tile. A longer line goes in chunks."""
    staged: Annotated[str, ("always", "never", "if narrow")]
    """Whether points go through local memory to coalesce: "always", "never" or "if narrow"."""
    group_size: int
    """The largest work-group: a power of two from 32 to 512, and 1 for "serial"."""
    vector: int
    """The SIMD width of "serial", with a line in each lane: 4, 8 or 16, and 1 for "tiled"."""
    tile_rows: Annotated[int, range(2, 129)]
    """The largest M of a CGEMM's tile. In the forward pass M is the batch."""
    tile_columns: Annotated[int, range(1, 129)]
    """The largest N of a CGEMM's tile. In the forward pass N is the output channels."""
    sum_bytes: Annotated[int, range(32, 513)]
    """The bytes of registers for a work-item's accumulators."""
    matrix_units: bool
    """Large float32 CGEMMs use NVIDIA's tensor cores, in 3xTF32, which keeps float32's accuracy."""
    items: Annotated[int, range(1, 17)]
    """The most items of the batch in a fused work-group. They share each load of the weight."""
    slices: Annotated[int, range(1, 17)]
    """The parts of the batch that run one after the other, to shrink the temporary spectra.

    Only a forward pass of several axes is sliced, and only if it saves nothing for a gradient.
    """
    groups: Annotated[int, range(1, 2**20 + 1)]
    """The work-groups that fill the device. Tiles shrink until there are as many."""
    local_memory: int
    """The bytes that a work-group's tiles may take. "serial" has them in private memory."""

    @property
    def fuses_fft(self) -> bool:
        """Whether the last axis's truncated FFT runs in the CGEMM's main loop."""
        return self.fusion in ("input", "full")

    @property
    def fuses_ifft(self) -> bool:
        """Whether the last axis's inverse FFT runs in the CGEMM's epilogue."""
        return self.fusion in ("output", "full")

    @property
    def is_serial(self) -> bool:
        """Whether a work-group is a single work-item with wide vectors."""
        return self.kernel == "serial"

    @property
    def has_few_registers(self) -> bool:
        """Whether loops should stay rolled, to save registers."""
        return self.sum_bytes < _AMPLE_SUMS

    def check(self, profile: Profile) -> None:
        """Raises `InputError` unless the entries suit each other and the device."""
        check_among("local_memory", self.local_memory, range(2**14, 2**18 + 1))  # the default too
        if self.matrix_units and not has_tensor_cores(profile):
            raise InputError(
                f"matrix_units=True needs NVIDIA's compute capability 8.0, not {profile.name}"
            )
        if self.is_serial:
            check_among("vector", self.vector, (4, 8, 16))
            if profile.is_gpu:
                raise InputError(f"kernel='serial' is for CPUs; use 'tiled' on {profile.name}")
            if (self.group_size, self.fusion) != (1, "none"):
                raise InputError("kernel='serial' needs group_size=1 and fusion='none'")
            return
        if profile.confuses_work_items:
            raise InputError(
                "PoCL miscompiles kernel='tiled', which every fusion needs; use kernel='serial', "
                "or Intel's runtime for the CPU"
            )
        if self.vector != 1:
            raise InputError(f"kernel='tiled' needs vector=1, not {self.vector}")
        sizes = [size for size in (32, 64, 128, 256, 512) if size <= profile.max_group_size]
        check_among("group_size", self.group_size, tuple(sizes))
