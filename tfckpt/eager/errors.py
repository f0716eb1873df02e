"""The errors of the executor. All are `CheckpointError`s."""

from tfckpt_formats.errors import CheckpointError, InvalidArgumentError, UnsupportedError


class OpError(InvalidArgumentError):
    """An op was given a wrong shape, value or attribute."""


class DTypeError(OpError, TypeError):
    """A value has a dtype that is not accepted. Nothing is promoted silently."""


class UnknownOpError(OpError, UnsupportedError):
    """No op is registered under a name."""


class NumericsError(OpError, FloatingPointError):
    """An op made a NaN on a device that watches for one."""


class DeviceError(InvalidArgumentError):
    """No such device, or a tensor that cannot be placed as asked."""


class GradientError(CheckpointError, RuntimeError):
    """A gradient cannot be computed, or failed its numerical check."""


class CancelledError(CheckpointError):
    """The op that would have made a value was cancelled before it ran."""
