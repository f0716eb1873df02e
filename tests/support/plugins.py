"""File systems as a user might plug them in, over a dict, and able to fail at any change."""

import io

import fsspec
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem


class BareFileSystem(AbstractFileSystem):
    """It lists, reads, writes and removes. It can neither copy nor rename."""

    protocol = "bare"
    cachable = False
    objects: dict  # Set by `plug_in`, on a class of its own.
    changes_left = -1

    def change(self):
        type(self).changes_left -= 1
        if self.changes_left == -1:
            raise OSError("the store is down")

    def ls(self, path, detail=True, **options):
        path = self._strip_protocol(path)
        found = {}
        for name, content in list(self.objects.items()):
            if f"{name}/".startswith(f"{path}/".lstrip("/")):
                child = "/".join(name.split("/")[: len(path.split("/")) + bool(path)])
                kind = "file" if child == name else "directory"
                found[child] = {"name": child, "type": kind, "size": len(content)}
        if not found:
            raise FileNotFoundError(path)
        return list(found.values()) if detail else list(found)

    def _open(self, path, mode="rb", **options):
        if mode == "wb":
            return _Upload(self, path, mode)
        if path not in self.objects:
            raise FileNotFoundError(path)
        return io.BytesIO(self.objects[path])

    def rm_file(self, path):
        self.change()
        self.objects.pop(path, None)


class _Upload(AbstractBufferedFile):
    def _upload_chunk(self, final=False):
        if final:
            self.fs.change()
            self.fs.objects[self.path] = self.buffer.getvalue()
        return False


class CopyingFileSystem(BareFileSystem):
    protocol = "copying"

    def cp_file(self, source, target, **options):
        self.change()
        self.objects[target] = self.objects[source]


def plug_in(kind):
    """Register an empty store of this kind under its protocol."""
    fresh = type(kind.__name__, (kind,), {"objects": {}})
    fsspec.register_implementation(kind.protocol, fresh, clobber=True)
    return fresh
