"""Where the OpenCL drivers' shared libraries are. Nothing here imports pyopencl."""

import ctypes
import os
from importlib import metadata
from pathlib import Path

_EMBEDDED_NAMES = ("libintelocl.so", "intelocl64.dll")


def embedded_library() -> str | None:
    """Intel's CPU runtime from the `intel-opencl-rt` wheel, which no loader finds by itself."""
    try:
        files = metadata.files("intel-opencl-rt") or []
    except metadata.PackageNotFoundError:
        return None
    paths = (os.path.abspath(file.locate()) for file in files if file.name in _EMBEDDED_NAMES)
    return next(paths, None)


def registered_libraries() -> list[str]:
    """The libraries that the loader is told of, by its variables and its `.icd` files."""
    libraries = os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep)
    vendors = Path(
        os.environ.get("OCL_ICD_VENDORS")
        or os.environ.get("OPENCL_VENDOR_PATH")
        or "/etc/OpenCL/vendors"
    )
    for file in [vendors] if vendors.suffix == ".icd" else sorted(vendors.glob("*.icd")):
        try:
            libraries.append(file.read_text(errors="replace").strip())
        except OSError:
            continue
    return [library for library in dict.fromkeys(libraries) if library]


def load_failure(library: str) -> str | None:
    """Why a driver's library is of no use, which the loader keeps to itself; None if it loads."""
    try:
        loaded = ctypes.CDLL(library)
    except (OSError, ValueError) as error:
        return str(error)
    if not hasattr(loaded, "clGetExtensionFunctionAddress"):
        return "the library is not an OpenCL driver"
    return None


def any_driver_loaded() -> bool:
    """Whether anything in this process has loaded a driver. Asking loads none."""
    for library in registered_libraries():
        try:
            ctypes.CDLL(library, mode=os.RTLD_NOLOAD)
        except (OSError, ValueError):
            continue
        return True
    return False
