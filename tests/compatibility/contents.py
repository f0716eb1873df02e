"""What `write_files.py` puts into the files, and so what the tests must find in them."""

import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import ml_dtypes
import numpy as np

KERNEL_KEY = "net/.ATTRIBUTES/VARIABLE_VALUE"


def _field(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


# A root whose child `net` is the variable `dense/kernel`, as a TrackableObjectGraph.
_ROOT = _field(1, b"\x08\x01" + _field(2, b"net"))
_VARIABLE = _field(
    2, _field(1, b"VARIABLE_VALUE") + _field(2, b"dense/kernel") + _field(3, KERNEL_KEY.encode())
)
OBJECT_GRAPH = _field(1, _ROOT) + _field(1, _VARIABLE)

KERNEL = np.arange(6, dtype=np.float32).reshape(2, 3) / 4
TENSORS = {
    "_CHECKPOINTABLE_OBJECT_GRAPH": np.array(OBJECT_GRAPH, object),
    KERNEL_KEY: KERNEL,
    "rows": np.arange(40, dtype=np.float32).reshape(10, 4),
    "columns": np.arange(12, dtype=np.int64).reshape(2, 6) - 5,
    "step": np.array(2**40, np.int64),
    "empty": np.zeros((0, 3), np.float16),
    "mask": np.array([True, False, True]),
    "complex": np.array([1 + 2j, np.nan], np.complex64),
    "quantized": np.array([-128, 7], np.int8),
    "bfloat16": np.array([1.5, -np.inf], ml_dtypes.bfloat16),
    "float8": np.array([0.5, -448], ml_dtypes.float8_e4m3fn),
    "int4": np.array([-8, 7], ml_dtypes.int4),
    "words": np.array([[b"", b"\xff\xfe"], ["é".encode(), b"a\0b"]], object),
    "word": np.array(b"alone", object),
    "w": np.array([1.0, -0.0]),
    "w/Adam": np.array([3.0, 4.0]),
    "w%2FAdam": np.array([5.0, 6.0]),
    "/a//../b\\c\0": np.array([7], np.uint8),
    "größe \udcff": np.array([8], np.uint16),
    "__metadata__": np.array([9], np.int16),
    "__tfckpt__": np.array([10], np.int32),
}
QUANTIZED = {"quantized": "qint8"}
PARTITIONS = {"rows": 3, "columns": (2, 1)}
SLICES = {
    "rows": [((0, 0), (4, 4)), ((4, 0), (3, 4)), ((7, 0), (3, 4))],
    "columns": [((0, 0), (2, 3)), ((0, 3), (2, 3))],
}
VARIANT = "variant"  # TensorFlow writes it, and only HDF5 holds it.


class Layout(NamedTuple):
    file: str
    source: str  # The folder of the V2 bundle that was converted.
    max_shard_size: int | None = None

    @property
    def path(self):
        return self.file + (".index.json" if self.max_shard_size else "")


# What each source leaves out, since its formats cannot hold it.
LEFT_OUT = {
    "for_hdf5": (),
    "for_npz": ("bfloat16", "float8", "int4"),
    "for_numbers": ("words", "word", "int4"),
}
LAYOUTS = {
    "hdf5": Layout("model.h5", "for_hdf5"),
    "npz": Layout("model.npz", "for_npz"),
    "safetensors": Layout("model.safetensors", "for_numbers"),
    "safetensors_sharded": Layout("sharded/model.safetensors", "for_numbers", 200),
    "torch": Layout("model.pt", "for_numbers"),
    "torch_sharded": Layout("sharded/model.pt", "for_numbers", 200),
}


def tensors_of(source):
    return {name: value for name, value in TENSORS.items() if name not in LEFT_OUT[source]}


# A pickled reader of a file without checksums notes when that was written. Git does not keep it.
MODIFIED = 1_700_000_000
PORT = "PORT_"  # Stands in a pickle for the five digits of the server's port.
HEADERS = {"X-Token": "dummy"}
_WEB = f"http://user:dummy@127.0.0.1:{PORT}"
# The path and the storage options of each pickled reader. All hold the tensor `rows`.
READERS = {
    **{name: (layout.path, None) for name, layout in LAYOUTS.items()},
    "v2": ("for_npz/model", None),
    "v1": ("v1/model", None),
    "zip": ("models.zip", None),
    "tar": ("tar://for_npz/model::models.tar.gz", None),
    "fsspec": ("memory://released/model.npz", None),
    "http": (f"{_WEB}/for_npz/model?sig=dummy", {"headers": HEADERS}),
    "http_zip": (f"zip://for_npz/model::{_WEB}/models.zip?sig=dummy", {"headers": HEADERS}),
}


class _Guarded(SimpleHTTPRequestHandler):
    """Answers only a reader that has kept its login, query and headers."""

    def send_head(self):
        sent = self.headers["X-Token"], self.path.partition("?")[2], "Authorization" in self.headers
        return super().send_head() if sent == ("dummy", "sig=dummy", True) else self.send_error(403)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(folder):
    """Put a folder behind the URLs of `READERS`, and give the five digits of its port."""
    import fsspec

    memory = fsspec.filesystem("memory")
    memory.pipe("/released/model.npz", (folder / "model.npz").read_bytes())
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Guarded, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"{server.server_port:05}"
        finally:
            server.shutdown()
            memory.rm("/released", recursive=True)
