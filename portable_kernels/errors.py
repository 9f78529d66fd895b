"""The exceptions that the library raises."""


class Error(Exception):
    """Base of every error raised by portable-kernels."""


class InputError(Error, ValueError):
    """An argument is wrong. The message names it, its value and what would work."""


class DeviceError(Error, RuntimeError):
    """A device or its driver cannot do what was asked."""


class UnsupportedError(InputError, DeviceError):
    """The device lacks what an argument needs, so either of the two may be changed."""


class ConvergenceError(Error):
    """An iterative solver stopped short of its tolerance."""
