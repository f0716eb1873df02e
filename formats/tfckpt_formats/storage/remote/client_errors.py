"""What the errors of client libraries mean. Few of them raise the fitting built-in one."""

from collections.abc import Iterator
from contextlib import contextmanager

from tfckpt_formats.errors import CheckpointError


def statuses_of(error: BaseException) -> list[object]:
    """The HTTP statuses behind an error. Each library keeps them somewhere else."""
    response = getattr(error, "response", None)
    found = [
        getattr(response, "status_code", None),  # Azure, huggingface_hub
        vars(error).get("status"),  # aiohttp
        vars(error).get("code"),  # gcsfs
    ]
    if isinstance(response, dict):  # botocore
        found.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    return found + (statuses_of(error.__cause__) if error.__cause__ else [])


def is_denial(error: BaseException) -> bool:
    return (
        isinstance(error, PermissionError)
        or any(status in (401, 403, 407) for status in statuses_of(error))
        or str(error).startswith("Forbidden")  # All that gcsfs keeps of a 403.
    )


def is_absence(error: BaseException) -> bool:
    return isinstance(error, FileNotFoundError | NotADirectoryError) or 404 in statuses_of(error)


@contextmanager
def absence_suppressed() -> Iterator[None]:
    """A client's word that a path is not there. Our own errors pass."""
    try:
        yield
    except Exception as error:
        if isinstance(error, CheckpointError) or not is_absence(error):
            raise
