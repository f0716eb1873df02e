"""The errors of tfckpt. Each is also the built-in exception that a caller would expect."""

import importlib
from collections.abc import Iterable
from contextvars import ContextVar
from types import ModuleType

on_command_line = ContextVar("on_command_line", default=False)


class CheckpointError(Exception):
    """Base of every error that tfckpt raises for its input.

    The message names the file, the tensor, the cause and the way out.

    Example:
        >>> try:
        ...     tfckpt.load("nowhere/model.ckpt")
        ... except tfckpt.CheckpointError as error:
        ...     print(type(error).__name__)
        MissingFileError
    """

    # KeyError would print the message in quotes.
    __str__ = Exception.__str__


class NotFoundError(CheckpointError):
    """Something is not there: the base of the errors for a missing file, tensor or key."""


class MissingFileError(NotFoundError, FileNotFoundError):
    """No such checkpoint or file."""


class MissingTensorError(NotFoundError, KeyError):
    """No such name in a checkpoint or model."""


class MissingKeyError(NotFoundError, KeyError, IndexError):
    """No such id, key or word in a table."""


class DataLossError(CheckpointError):
    """A file is damaged, or contradicts itself. See `verify` and `salvage`."""


class UnsupportedError(CheckpointError):
    """Sound input that tfckpt, or the format to be written, cannot handle."""


class LimitError(UnsupportedError):
    """Input past one of the limits in docs/reference/limits.md."""


class InvalidArgumentError(CheckpointError, ValueError):
    """A request that makes no sense for this input."""


class BadIndexError(InvalidArgumentError, IndexError):
    """An index that does not fit the tensor."""


class WrongKindError(InvalidArgumentError, TypeError):
    """An argument of the wrong kind. The message shows the right form."""


class MismatchError(CheckpointError):
    """An export does not compute what its model does. The message names the first such tensor."""


class AlreadyExistsError(CheckpointError, FileExistsError):
    """The output exists, and replacing it was not asked for."""


class StorageError(CheckpointError, OSError):
    """The disk or the store refused: no permission, no space, no connection."""


class CheckpointWarning(UserWarning):
    """A function with no result to hold its notes, such as `save`, has something to say.

    It names what the new file does not keep, such as metadata, and comes before anything is
    written. So `warnings.simplefilter("error", tfckpt.CheckpointWarning)` refuses any such loss.
    It also says when a folder's state file led to an older step than the folder's last.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     _ = tfckpt.save("weights.npz", "sample_checkpoints/saved_model")
        >>> caught[0].category.__name__
        'CheckpointWarning'
    """

    __module__ = "tfckpt"


def _name_as_exported(error: type[CheckpointError]) -> None:
    """Tracebacks and pickles then say `tfckpt.DataLossError`, as users write it."""
    error.__module__ = "tfckpt"
    for subclass in error.__subclasses__():
        _name_as_exported(subclass)


_name_as_exported(CheckpointError)


def option(flag: str, keyword: str) -> str:
    """An option as its user would type it, for a message: `option("--force", "force=True")`."""
    return flag if on_command_line.get() else keyword


def some_of(names: Iterable[str], most: int = 8) -> str:
    """Quote names for a message: `'a', 'b' and 3 more`."""
    names = list(names)
    shown = ", ".join(map(repr, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names nearest to a mistyped one, or nothing."""
    import difflib
    import heapq

    def trigrams(text: str) -> set[str]:
        return {text[i : i + 3] for i in range(len(text) - 2)}

    wanted = name.lower()[:200]
    parts = trigrams(wanted)
    # difflib is too slow for 100,000 names, so shared trigrams pick its candidates.
    likely = heapq.nlargest(200, known, key=lambda k: sum(map(k.lower().__contains__, parts)))
    near = sorted((k for k in likely if wanted and wanted in k.lower()), key=len)[:3]
    near = near or difflib.get_close_matches(name[:200], likely)
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UnsupportedError(
            f"{purpose} needs {module}, which is not installed. "
            f"Install the extra: pip install 'tfckpt[{extra}]'"
        ) from error
