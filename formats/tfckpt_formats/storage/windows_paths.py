"""The rules for paths that only Windows has: on their length, and on the names in them."""

import ntpath
import re

_EXTENDED, _DEVICE = "\\\\?\\", "\\\\.\\"
_DEVICE_NAME = re.compile(r"(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[1-9¹²³]) *(\..*)?", re.I)
_FORBIDDEN = re.compile(r'[<>:"|?*\x00-\x1f]')


def extended(path: str) -> str:
    r"""The same path in the form `\\?\C:\a`, in which it may be longer than 260 characters."""
    full = ntpath.abspath(path)  # Windows takes that form literally, so `..` is resolved first.
    if path.endswith(("/", "\\")):
        full = ntpath.join(full, "")
    if full.startswith((_EXTENDED, _DEVICE)):
        return full
    return _EXTENDED + (f"UNC{full[1:]}" if full.startswith("\\\\") else full)


def why_reserved(path: str) -> str | None:
    """Why Windows would refuse to make this path, or would make something else of it."""
    for name in re.split(r"[/\\]", ntpath.splitdrive(path)[1]):
        if forbidden := _FORBIDDEN.search(name):
            return f"Windows allows no {forbidden[0]!r} in a name"
        if _DEVICE_NAME.fullmatch(name):
            return f"Windows keeps the name {name!r} for a device"
        if name.endswith((".", " ")) and name not in (".", ".."):
            return f"Windows drops the {name[-1]!r} at the end of {name!r}"
    return None
