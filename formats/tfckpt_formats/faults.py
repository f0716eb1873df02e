"""Damage as data: parsers report faults, a reader raises the first, and `verify` collects all."""

from dataclasses import dataclass

from tfckpt_formats.errors import (
    CheckpointError,
    DataLossError,
    MissingFileError,
    some_of,
)

FETCH_AGAIN = "Copy or download it again; `tfckpt salvage` keeps what is still sound"
COPY_TOO = "Copy or download it too; a checkpoint's files belong together"


class MalformedError(DataLossError):
    """Raised by parsers that know no file name. Their callers turn it into a `Fault`."""


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong with a checkpoint."""

    kind: str  # A stable word for programs, such as "truncated" or "checksum".
    file: str
    cause: str
    tensors: tuple[str, ...] = ()
    remedy: str = FETCH_AGAIN
    match: str | None = None  # A neighbour that does fit: the right file, or this file's index.

    def __str__(self) -> str:
        noun = "tensor" if len(self.tensors) == 1 else "tensors"
        hit = f"{noun} {some_of(self.tensors, 3)}: " if self.tensors else ""
        return f"{self.file}: {hit}{self.cause}. {self.remedy}."

    def error(self) -> CheckpointError:
        """The exception that reports this fault; `fault_of` gets the fault back."""
        return (MissingFileError if self.kind == "missing" else DataLossError)(self)


def fault_of(error: CheckpointError) -> Fault | None:
    return next((argument for argument in error.args if isinstance(argument, Fault)), None)
