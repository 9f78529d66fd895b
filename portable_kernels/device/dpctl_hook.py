"""Shows the embedded CPU runtime to dpctl, and so to dpnp, if and when that is imported.

dpctl has an OpenCL loader of its own, which reads OCL_ICD_FILENAMES once, at its first query. That
query is the caller's, and comes before any call of this library.
"""

import os
import sys

from portable_kernels.device.libraries import embedded_library


class _Watcher:
    """An import finder that finds nothing."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "dpctl":
            _name_embedded_runtime()


def install() -> None:
    """Acts now if dpctl has been imported, and otherwise when it is."""
    if "dpctl" in sys.modules:
        _name_embedded_runtime()
    else:
        sys.meta_path.insert(0, _Watcher())


def _name_embedded_runtime() -> None:
    listed = [name for name in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if name]
    embedded = embedded_library()
    if embedded and embedded not in listed:
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join([*listed, embedded])
