"""The constants of a frozen GraphDef, read as a checkpoint under the names of their nodes."""

from tfckpt_formats.core.boxes import Box
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.extras import NotKept
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.slices import DecodedSlice
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import DataLossError
from tfckpt_formats.faults import Fault
from tfckpt_formats.graphs.constants import Constant
from tfckpt_formats.graphs.graphdef import decode_graph
from tfckpt_formats.graphs.parsing import read_metagraphs
from tfckpt_formats.limits import most_expanded, require_within
from tfckpt_formats.storage import Location


class _ConstantSlice(DecodedSlice):
    __slots__ = ("_constant", "_most_bytes", "_path")

    def __init__(self, name: str, constant: Constant, path: str, most_bytes: int) -> None:
        super().__init__(name, constant.dtype, Box.whole(constant.shape))
        self._constant, self._path, self._most_bytes = constant, path, most_bytes

    def check(self) -> None:
        what = f"{self._path}: tensor {self.name!r}: its size in bytes"
        require_within(self._constant.nbytes, self._most_bytes, what)

    def decode(self) -> Array:
        try:
            return self._constant.read()
        except DataLossError as error:
            raise Fault("malformed", self._path, str(error), (self.name,)).error() from None


def read(location: Location, /, *, verify: bool) -> Checkpoint:
    """A GraphDef has no checksums to verify."""
    path = str(location)
    message = read_metagraphs(location)[0].graph_def
    file = location.open()
    file.close()
    try:
        nodes = [node for node in decode_graph(message).nodes.values() if node.op == "Const"]
        constants = {node.name: node.attrs.get("value") for node in nodes}
    except DataLossError as error:
        raise Fault("malformed", path, str(error)).error() from None

    # One stored element can stand for any number, so the constants share one allowance.
    room = most_expanded(file.size)
    tensors = {}
    for name, constant in constants.items():
        if not isinstance(constant, Constant):
            raise Fault("malformed", path, "the constant has no value", (name,)).error()
        part = _ConstantSlice(name, constant, path, room)
        room -= constant.nbytes if constant.nbytes <= room else 0
        tensors[name] = StoredTensor(name, constant.dtype, constant.shape, [part], path)
    return Checkpoint(
        tensors, path, "frozen", extras=(NotKept("the operations of the frozen graph"),)
    )
