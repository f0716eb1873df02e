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
    """One thing that is wrong with a checkpoint. `str(fault)` tells it in a line.

    Attributes:
        kind: A stable word for programs: "truncated", "zeros", "checksum", "other-step", "missing",
            "index" or another of those in docs/guides/diagnosing.md.
        file: The file that is at fault.
        cause: What happened to it, in words.
        tensors: The names of the tensors that it hits, as far as they are known.
        remedy: What to do about it.
        match: A neighbour that does fit: the right file, or the checkpoint that this file is from.

    Example:
        >>> import os
        >>> _ = tfckpt.save("model.ckpt", {"w": np.ones(100)})
        >>> os.truncate("model.ckpt.data-00000-of-00001", 500)
        >>> (fault,) = tfckpt.verify("model.ckpt").faults
        >>> fault.kind, fault.tensors
        ('truncated', ('w',))
    """

    kind: str
    file: str
    cause: str
    tensors: tuple[str, ...] = ()
    remedy: str = FETCH_AGAIN
    match: str | None = None

    def __str__(self) -> str:
        noun = "tensor" if len(self.tensors) == 1 else "tensors"
        hit = f"{noun} {some_of(self.tensors, 3)}: " if self.tensors else ""
        return f"{self.file}: {hit}{self.cause}. {self.remedy}."

    def __repr__(self) -> str:
        hit = f", tensors {some_of(self.tensors, 3)}" if self.tensors else ""
        return f"<Fault {self.kind!r} in {self.file!r}{hit}>"

    def error(self) -> CheckpointError:
        """Internal: the exception that reports this fault; `fault_of` gets the fault back."""
        return (MissingFileError if self.kind == "missing" else DataLossError)(self)


def fault_of(error: CheckpointError) -> Fault | None:
    return next((argument for argument in error.args if isinstance(argument, Fault)), None)
