"""What `port` returns."""

from dataclasses import dataclass
from typing import Any

from tfckpt.support.results import ByName
from tfckpt_formats.core.boxes import Shape


@dataclass(frozen=True)
class PortedTensor:
    """One tensor of a ported model, and what it was made of.

    Attributes:
        name: Its name in the new model.
        dtype: The name of its dtype.
        shape: Its shape in the new model.
        sources: The keys that it is made of. Empty for a constant that the new model needs.
        changes: What was done to them, in order.

    Example:
        >>> tfckpt.port("sample_checkpoints/v1", "model.npz", to="torch")["hidden.weight"]
        PortedTensor(name='hidden.weight', dtype='float32', shape=(32, 16),
                     sources=('hidden/kernel',), changes=('transpose',))
    """

    name: str
    dtype: str
    shape: Shape
    sources: tuple[str, ...]
    changes: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class PortReport(ByName[PortedTensor]):
    """What a port wrote or, in a dry run, would write.

    `report[name]` gives the `PortedTensor` of a name in the new model; iterating gives those names.

    Attributes:
        source: The checkpoint that was read.
        path: The file or folder for the new model to load.
        files: The weights, and each file beside them.
        tensors: A row for each tensor of the new model.
        dropped: The reason for each key of the source that was left out.
        modules: The call that makes or loads each part of the new model.
        notes: What was assumed, and what to set or check in the new model.
        written: False in a dry run.

    Example:
        >>> report = tfckpt.port("sample_checkpoints/saved_model", "model.npz", to="torch")
        >>> report["hidden.weight"].shape, report.modules["hidden"]
        ((32, 16), 'nn.Linear(16, 32)')
        >>> report.notes
        ["'hidden': apply relu to the output."]
    """

    source: str
    path: str
    files: list[str]
    tensors: list[PortedTensor]
    dropped: dict[str, str]
    modules: dict[str, str]
    notes: list[str]
    written: bool

    _absent = "the ported model has no tensor {!r}."

    def _rows_by_name(self) -> dict[str, PortedTensor]:
        return {tensor.name: tensor for tensor in self.tensors}


class PortedWeights(dict[str, Any]):
    """What a port without a destination returns: each tensor of the new model, by name.

    For PyTorch the values are its tensors, ready for `load_state_dict`. Otherwise they are arrays.

    Attributes:
        report: The `PortReport`. Read its notes.

    Example:
        >>> template = {"fc.weight": np.zeros((3, 32)), "fc.bias": np.zeros(3)}
        >>> weights = tfckpt.port("sample_checkpoints/v2", None, like=template, include="output/*")
        >>> weights["fc.weight"].shape, weights.report["fc.weight"].sources
        ((3, 32), ('output/kernel',))
    """

    report: PortReport
