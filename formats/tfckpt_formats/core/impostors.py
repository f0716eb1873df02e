"""Things that turn up in a checkpoint file's place after a bad clone or download."""

from tfckpt_formats.faults import FETCH_AGAIN, Fault
from tfckpt_formats.storage import File

_ARCHIVES = {
    b"PK\x03\x04": "zip",
    b"\x1f\x8b\x08": "gzip",
    b"BZh91AY": "bzip2",
    b"\xfd7zXZ\0": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"7z\xbc\xaf\x27\x1c": "7z",
    b"Rar!\x1a\x07": "rar",
}
_BLANK_BYTES = 128
_PAGES = (b"<!doctype html", b"<html", b"<head", b"<?xml")


def is_blank(file: File, end: int) -> bool:
    """Whether zeros lead up to a place, as where an interrupted download stopped short of it."""
    return end >= _BLANK_BYTES and not any(file.read(end - _BLANK_BYTES, _BLANK_BYTES))


def impostor(file: File, tensors: tuple[str, ...] = ()) -> Fault | None:
    """What a file that did not check out really is, if its first bytes tell."""
    head = bytes(file.read(0, min(file.size, 512)))
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    archive = next((kind for magic, kind in _ARCHIVES.items() if head.startswith(magic)), None)
    archive = "tar" if head[257:262] == b"ustar" else archive
    if not head:
        kind, cause, remedy = "truncated", "the file is empty", FETCH_AGAIN
    elif text.startswith(b"version https://git-lfs"):
        kind, cause = "lfs-pointer", "it is a Git LFS pointer, not the real file"
        remedy = "Run `git lfs pull` in its repository"
    elif text.startswith(_PAGES):
        kind, cause = "html-page", "it is an HTML or XML page, not the real file"
        remedy = "The download saved an error or login page; fetch the raw file again"
    elif archive:
        kind, cause = "archive", f"it is a {archive} archive, not the real file"
        remedy = "Unpack it first"
    else:
        return None
    return Fault(kind, file.path, cause, tensors, remedy)
