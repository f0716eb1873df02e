"""Getting a file's bytes, or a folder's names, onto the disk itself."""

import errno
import os
import sys
import warnings
from pathlib import Path

# How FAT, network, cluster and FUSE file systems say that they lack a call. 524 is the kernel's
# own ENOTSUPP, which NFS and Cray's DVS let through.
UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY, 524}


def sync_file(descriptor: int, folder: Path) -> None:
    """`folder` is where the file lies, for the warning."""
    try:
        _sync(descriptor)
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise
        _warn(folder, "files")


def sync_folder(folder: Path) -> None:
    if sys.platform == "win32":  # It has no such call, and NTFS keeps renames in its journal.
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        _sync(descriptor)
    except OSError as error:
        if error.errno not in (*UNSUPPORTED, errno.EBADF):
            raise
        _warn(folder, "folders")
    finally:
        os.close(descriptor)


def _sync(descriptor: int) -> None:
    if sys.platform != "win32":
        import fcntl

        # On macOS, `fsync` leaves the bytes in the drive's cache.
        if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
            try:
                fcntl.fcntl(descriptor, full_sync)
                return
            except OSError as error:
                if error.errno not in UNSUPPORTED:
                    raise
    os.fsync(descriptor)


def _warn(folder: Path, what: str) -> None:
    warnings.warn(
        f"{folder}: this file system cannot sync {what}, so a power cut may lose this write.",
        stacklevel=1,  # Python then shows it once for a folder, and not for each step.
    )
