"""The file of `check --report`: what a bug report needs. `docs/commands.md` has its format.

Its fields are:

- `format`, `version`: `"portable-kernels report"` and 2.
- `system`, `python`, `packages`, `sycl_runtime_mismatch`, `backend`: the software.
- `offered`, `skipped`, `missing_gpus`: the devices found, and those not found.
- `device`, `driver`, `opencl`, `extensions`, `profile`, `tuned`: the device that was checked.
- `arrays`: for each kind, why its checks did not start or end, or null.
- `results`: each check's `arrays`, `backend`, `error`, `tolerance`, `seconds`, `first_seconds`,
  `origin`, `config` and `fault`.
- `speed`: each operator's `seconds`, `torch_seconds` and `share_of_copy`, as `bench` measures them.
- `passed`, `verdict`, `running`, `error`: the outcome, the last line, the unfinished step, and the
  exception that ended the run.
"""

import os
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

from portable_kernels import __version__
from portable_kernels.cli import output
from portable_kernels.device import sycl_runtime
from portable_kernels.errors import InputError
from portable_kernels.files import replace_files

_FORMAT, _VERSION = "portable-kernels report", 2
_PACKAGES = (
    "numpy",
    "pyopencl",
    "intel-opencl-rt",
    "intel-sycl-rt",
    "dpctl",
    "dpnp",
    "torch",
    "cuda-bindings",
)


class ReportFile:
    """Written again at each step, so that even a frozen machine leaves the name of its check."""

    def __init__(self, path: Path) -> None:
        self._path = Path(os.path.realpath(path))
        if not path.parent.is_dir() or (path.exists() and not path.is_file()):
            raise InputError(f"--report {path} must name a file in a folder that exists")
        self.fields: dict[str, Any] = {
            "format": _FORMAT,
            "version": _VERSION,
            "system": platform.platform(),
            "python": platform.python_version(),
            "packages": {"portable-kernels": __version__, **_installed()},
            "sycl_runtime_mismatch": sycl_runtime.mismatch(),
            "passed": False,
        }

    def write(self, **fields: Any) -> None:
        """With these fields added or changed."""
        self.fields |= fields
        content = output.as_json(self.fields).encode() + b"\n"
        replace_files({self._path: lambda file: file.write(content)})


def _installed() -> dict[str, str]:
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in _PACKAGES}
    return {name: package.version for name, package in found.items() if package}
