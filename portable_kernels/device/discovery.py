"""Finds the devices of this machine and picks the one that a caller names."""

import itertools
import json
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

from portable_kernels.device import level_zero, sycl_probe
from portable_kernels.device import missing_gpus as missing
from portable_kernels.device.forks import claim_driver
from portable_kernels.device.profile import Profile, stored_profiles
from portable_kernels.errors import DeviceError, InputError, UnsupportedError

if TYPE_CHECKING:
    import pyopencl as cl

_VARIABLE = "PORTABLE_KERNELS_DEVICE"
_KINDS = ("discrete", "integrated", "cpu")  # best first
_NICKNAMES = {"Portable Computing Language": "PoCL"}


def variable_reader(name: str) -> Callable[[], object]:
    """Gives a value that changes with a variable. `os.environ.get` takes ten times as long."""
    environ: Any = os.environ
    return partial(environ._data.get, environ.encodekey(name))


read_variable = variable_reader(_VARIABLE)


@dataclass(frozen=True, eq=False)
class Device:
    """A device that can run the operators. Get one from `devices()`."""

    name: str
    platform: str
    driver: str
    """The driver's version."""
    profile: Profile = field(repr=False)
    """The limits and quirks that planners see."""
    _opencl: "cl.Device | None" = field(repr=False)
    """None for a GPU that only Level Zero offers."""
    _bus_address: tuple[int, ...] = field(default=(), repr=False)
    """The PCI domain, bus and so on, if the driver tells them."""
    _serial: str = field(default_factory=map(str, itertools.count()).__next__, repr=False)

    @property
    def kind(self) -> str:
        """`"discrete"` or `"integrated"` for a GPU, or `"cpu"`."""
        return self.profile.kind

    @property
    def _handle(self) -> "cl.Device":
        """For work that only OpenCL can do."""
        self._check_opencl()
        return cast("cl.Device", self._opencl)

    def _check_opencl(self) -> None:
        if self._opencl is None:
            raise UnsupportedError(
                f"this needs OpenCL, and {self.name} has only Level Zero; {missing.intel_advice()}"
            )

    def _is_at(self, domain: int, bus: int) -> bool:
        """Whether the card is at this place on the PCI bus."""
        return self._bus_address[:2] == (domain, bus)

    def __reduce__(self) -> tuple[object, tuple[int]]:
        """Pickles as its index, so that it can be sent to a spawned process."""
        return select, (devices().index(self),)

    def __str__(self) -> str:
        return f"{self.name} ({_NICKNAMES.get(self.platform, self.platform)})"


DeviceLike: TypeAlias = Device | int | str | None


class Discovery(NamedTuple):
    """The usable devices, best first, and the reason for each driver or device left out."""

    devices: list[Device]
    skipped: dict[str, str]


_lock = threading.Lock()
_found: Discovery | None = None


def devices() -> list[Device]:
    """The usable devices: discrete GPUs first, then integrated ones, then CPUs.

    A GPU that lacks its OpenCL driver, and has only Level Zero, comes last.
    """
    return list(discover().devices)


def discover() -> Discovery:
    """What all drivers offer, Level Zero too."""
    found = _on_opencl()
    with _lock:
        return Discovery([*found.devices, *_level_zero_gpus()], found.skipped)


def opencl_devices() -> list[Device]:
    """Unlike `devices`, this never starts SYCL."""
    return list(_on_opencl().devices)


def _on_opencl() -> Discovery:
    """Starts the drivers on the first call, and remembers what they offer."""
    global _found
    claim_driver()
    with _lock:
        if _found is None:
            from portable_kernels.device.drivers import start_drivers

            _found = _survey(*start_drivers())
        return _found


def rank_of(device: Device) -> int:
    """The lower, the better its kind."""
    return _KINDS.index(device.kind)


def _survey(platforms: "Iterable[cl.Platform]", failures: dict[str, str]) -> Discovery:
    skipped = dict(failures)
    listed: dict[object, Device] = {}
    for platform in platforms:
        twins: Counter[str] = Counter()  # two cards of one model are not duplicates
        for device in _platform_devices(platform, skipped):
            twins[device.name] += 1
            listed.setdefault((device.platform, device.name, twins[device.name]), device)
    # Among equals, a driver with sub-groups is the vendor's own and the faster one.
    ranked = sorted(listed.values(), key=lambda d: (rank_of(d), d.profile.subgroups == "none"))
    owners: dict[object, Device] = {}
    for device in ranked:
        address = device._bus_address
        if address and owners.setdefault(address, device).platform != device.platform:
            skipped[str(device)] = f"it is the same card as {owners[address]}"
    return Discovery([device for device in ranked if str(device) not in skipped], skipped)


def _platform_devices(platform: "cl.Platform", skipped: dict[str, str]) -> Iterator[Device]:
    import pyopencl as cl

    from portable_kernels.device.probe import bus_address, probe

    name = "a platform without a name"
    try:
        name = platform.name.strip()
        handles = platform.get_devices()
    except cl.Error as error:
        skipped[name] = f"listing its devices failed: {error}"
        return
    if not handles:
        skipped[name] = "the driver found no device"
    for number, handle in enumerate(handles):
        try:
            profile, driver = probe(handle), handle.driver_version.strip()
            yield Device(profile.name, name, driver, profile, handle, bus_address(handle))
        except (cl.Error, DeviceError) as error:
            skipped[f"device {number} of {name}"] = str(error)


@cache
def _level_zero_gpus() -> list[Device]:
    """Those that OpenCL lacks. Looking takes time, so it is done only if one may be missing."""
    found = cast(Discovery, _found)
    known = [d.profile for d in found.devices if d.profile.is_gpu and d.profile.vendor == "intel"]
    if known and not missing.find(_offered(found.devices)):
        return []
    try:
        gpus = [(sycl_probe.probe(gpu), gpu.driver_version.strip()) for gpu in level_zero.gpus()]
    except (ImportError, OSError) as error:
        found.skipped[level_zero.PLATFORM] = f"dpctl does not load: {error}"
        return []
    return [
        Device(profile.name, level_zero.PLATFORM, driver, profile, None)
        for profile, driver in gpus
        if not any(map(profile.is_same_model, known))
    ]


def _offered(listed: Iterable[Device]) -> missing.Offered:
    return [(d.profile.vendor, d._bus_address[:2]) for d in listed if d.profile.is_gpu]


def missing_gpus() -> list[missing.MissingGpu]:
    """The GPUs that are present and that no OpenCL driver offers, each with the reason."""
    cause = "only Level Zero offers it, so it is not the default, and runs only backend='sycl'"
    sycl_only = [
        missing.MissingGpu(d.name, cause, missing.intel_advice())
        for d in devices()
        if not d._opencl
    ]
    return [*sycl_only, *missing.find(_offered(devices()))]


def opencl_twin(profile: Profile) -> Device | None:
    """An OpenCL device of the model that a SYCL device's profile describes."""
    return next((d for d in opencl_devices() if d.profile.is_same_model(profile)), None)


def skip_device(device: Device, reason: str) -> None:
    """Takes a device that turned out to be broken off the list."""
    found = _on_opencl()
    with _lock:
        if device in found.devices:
            found.devices.remove(device)
            found.skipped[str(device)] = reason


def locator_of(handle: "cl.Device") -> str:
    """Text by which another process finds an OpenCL device, even if it lists other ones."""
    name = handle.name.strip(), handle.platform.name.strip()
    alike = [d._handle for d in opencl_devices() if (d.name, d.platform) == name]
    return json.dumps([*name, alike.index(handle) if handle in alike else 0])


def located(locator: str) -> Device:
    """The device that `locator_of` gave this for."""
    name, platform, place = json.loads(locator)
    alike = [d for d in opencl_devices() if (d.name, d.platform) == (name, platform)]
    if place >= len(alike):
        raise DeviceError(f"a new process does not find {name} of {platform}")
    found: Device = alike[place]
    return found


def is_unspecified(device: DeviceLike) -> bool:
    """Whether the choice of device is left to the library."""
    return device is None and not os.environ.get(_VARIABLE, "").strip()


def select(
    device: DeviceLike,
    is_able: Callable[[Device], bool] | None = None,
    user: str = "",
    *,
    with_level_zero: bool = False,
    local_rank: int | None = None,
) -> Device:
    """The device that `device=` or PORTABLE_KERNELS_DEVICE names, or else the best one.

    `is_able` limits the choice to the devices that `user`, a backend, can run on.
    """
    matches = named(device, with_level_zero=with_level_zero)
    able = sorted(filter(is_able, matches), key=rank_of) if is_able else matches
    if not able:
        others = ", ".join(map(str, filter(is_able, devices())))
        advice = f"choose one of {others}" if others else "it finds no device on this machine"
        raise UnsupportedError(f"{user} cannot run on {matches[0]}; {advice}, or leave backend out")
    # A launcher such as torchrun numbers the processes of a machine, and each should have a GPU.
    rank = os.environ.get("LOCAL_RANK", "").strip() if local_rank is None else str(local_rank)
    if not able[0].profile.is_gpu or not rank.isdecimal():
        return able[0]
    equals = [d for d in able if (d.kind, not d._opencl) == (able[0].kind, not able[0]._opencl)]
    return equals[int(rank) % len(equals)]


def named(device: DeviceLike, *, with_level_zero: bool = False) -> list[Device]:
    """Every device that `device=` or PORTABLE_KERNELS_DEVICE fits, best first; at least one.

    By default, a GPU that has only Level Zero is looked for only if no other device fits.
    """
    found = _on_opencl()
    if isinstance(device, Device):
        return [device]
    argument, wanted = (
        ("device", device) if device is not None else (_VARIABLE, os.environ.get(_VARIABLE))
    )
    for listing in (devices,) if with_level_zero else (opencl_devices, devices):
        if matches := listing() if is_unspecified(device) else _match(argument, wanted, listing()):
            return matches
    if not devices():
        reasons = "".join(f"\n  {name}: {why}" for name, why in found.skipped.items())
        reasons += "".join(f"\n  {gpu}" for gpu in missing_gpus())
        raise DeviceError(f"no OpenCL device was found; {missing.driver_advice()}{reasons}")
    choices = ", ".join(f"{number}: {device}" for number, device in enumerate(devices()))
    is_profile = str(wanted).strip().casefold() in stored_profiles() or _names_file(wanted)
    hint = " (a stored profile serves only for planning)" if is_profile else ""
    choices += "".join(f"\n  {gpu}" for gpu in missing_gpus())
    raise InputError(f"{argument}={wanted!r} matches no device{hint}; the devices are {choices}")


def _match(argument: str, wanted: object, listed: list[Device]) -> list[Device]:
    if isinstance(wanted, bool) or not isinstance(wanted, Integral | str):
        raise InputError(f"{argument}={wanted!r} must be a pk.Device, an index or part of a name")
    text = str(wanted).strip().casefold()
    if text in map(str, range(len(listed))):
        return [listed[int(text)]]
    if text in ("gpu", "cpu"):
        return [d for d in listed if d.profile.is_gpu == (text == "gpu")]
    # "4090" is part of a name, but "2" is an index even when there is no such device.
    is_name = isinstance(wanted, str) and text and not (text.isdecimal() and len(text) <= 2)
    return [d for d in listed if is_name and text in f"{d}\n{d.platform}".casefold()]


def _names_file(device: object) -> bool:
    """Whether this is a path, and not a part of a device's name."""
    if not isinstance(device, str):
        return isinstance(device, os.PathLike)
    has_marks = "." in device or os.sep in device
    return device.lower().endswith(".json") or (has_marks and os.path.isfile(device))


def stored_profile(device: DeviceLike) -> Profile | None:
    """The stored or saved profile that `device` names, if it does. This touches no driver."""
    if _names_file(device):
        from portable_kernels.device import profile_file  # which imports msgspec

        return profile_file.load(cast(str, device))
    return stored_profiles().get(device.strip().casefold()) if isinstance(device, str) else None
