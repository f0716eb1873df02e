"""The public API. `__init__.py` imports each of these names on first use."""

from tfckpt import distributed as distributed, eager as eager
from tfckpt.eager.deploy.export import ExportedModel as ExportedModel, export as export
from tfckpt.eager.models.open import load_model as load_model
from tfckpt.edits.assign import assign as assign
from tfckpt.edits.average import average as average
from tfckpt.edits.cast import cast as cast
from tfckpt.edits.dequantize import dequantize as dequantize
from tfckpt.edits.merge import merge as merge
from tfckpt.edits.partition import partition as partition
from tfckpt.edits.plan import Change as Change
from tfckpt.edits.rename import rename as rename
from tfckpt.edits.resize import resize as resize
from tfckpt.edits.select import select as select, strip_optimizer as strip_optimizer
from tfckpt.edits.use_ema import use_ema as use_ema
from tfckpt.edits.vocabulary import vocabulary as vocabulary
from tfckpt.inspection.architecture import (
    Architecture as Architecture,
    LayerDescription as LayerDescription,
    architecture as architecture,
)
from tfckpt.inspection.diff.compare import diff as diff
from tfckpt.inspection.diff.comparison import (
    Comparison as Comparison,
    Derived as Derived,
    DTypeChange as DTypeChange,
    Rename as Rename,
    ShapeChange as ShapeChange,
    TensorDifference as TensorDifference,
    ValueChange as ValueChange,
)
from tfckpt.inspection.report.page import Report as Report, report as report
from tfckpt.inspection.stats.history import (
    BlowUp as BlowUp,
    History as History,
    Onset as Onset,
    Series as Series,
    Step as Step,
)
from tfckpt.inspection.stats.saves import list_checkpoints as list_checkpoints
from tfckpt.inspection.stats.summary import (
    Statistics as Statistics,
    TensorStatistics as TensorStatistics,
    stats as stats,
)
from tfckpt.integrity.salvage import Salvage as Salvage, salvage as salvage
from tfckpt.integrity.verify import Verification as Verification, verify as verify
from tfckpt.porting.port import port as port
from tfckpt.porting.port_report import (
    PortedTensor as PortedTensor,
    PortedWeights as PortedWeights,
    PortReport as PortReport,
)
from tfckpt.reading.listing import Listing as Listing, Scope as Scope
from tfckpt.reading.load import load as load
from tfckpt.reading.reader import (
    CheckpointReader as CheckpointReader,
    TensorSliceReader as TensorSliceReader,
    latest_checkpoint as latest_checkpoint,
    list_variables as list_variables,
    load_checkpoint as load_checkpoint,
    load_variable as load_variable,
)
from tfckpt.tables.export import Export as Export
from tfckpt.tables.table import Table as Table, load_table as load_table
from tfckpt.writing.convert import Conversion as Conversion, convert as convert
from tfckpt.writing.save import save as save
from tfckpt.writing.writer import CheckpointWriter as CheckpointWriter
from tfckpt_formats.core.boxes import Box as Box
from tfckpt_formats.core.quantization import Quantization as Quantization
from tfckpt_formats.core.slices import StoredSlice as StoredSlice
from tfckpt_formats.core.stored_tensor import StoredTensor as StoredTensor
from tfckpt_formats.dtypes import DType as DType
from tfckpt_formats.errors import (
    AlreadyExistsError as AlreadyExistsError,
    BadIndexError as BadIndexError,
    CheckpointError as CheckpointError,
    CheckpointWarning as CheckpointWarning,
    DataLossError as DataLossError,
    InvalidArgumentError as InvalidArgumentError,
    LimitError as LimitError,
    MismatchError as MismatchError,
    MissingFileError as MissingFileError,
    MissingKeyError as MissingKeyError,
    MissingTensorError as MissingTensorError,
    NotFoundError as NotFoundError,
    StorageError as StorageError,
    UnsupportedError as UnsupportedError,
    WrongKindError as WrongKindError,
)
from tfckpt_formats.faults import Fault as Fault

__version__: str
