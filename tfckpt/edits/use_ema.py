"""Putting the moving averages of weights in the weights' place."""

from tfckpt.names.slots import moving_averages
from tfckpt.reading.keep_layout import in_layout_of
from tfckpt.reading.reader import CheckpointReader, reader_of
from tfckpt.reading.source import Source, checkpoint_of
from tfckpt_formats.errors import MissingTensorError
from tfckpt_formats.storage import StorageOptions


def use_ema(source: Source, *, storage_options: StorageOptions = None) -> CheckpointReader:
    """Give each weight that has a moving average that value.

    Name-based averages are then left out. Those of an optimizer object stay with its state.

    Args:
        source: A checkpoint's prefix, file, folder or URL; a reader; or arrays by name.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Returns:
        A reader of the result, for `save`, `load` or another edit.

    Raises:
        NotFoundError: The checkpoint holds no moving averages.

    Example:
        >>> smooth = tfckpt.use_ema("sample_checkpoints/v2")
        >>> "hidden/bias/ExponentialMovingAverage" in smooth
        False
    """
    checkpoint = checkpoint_of(source, storage_options=storage_options)
    averages = moving_averages(checkpoint, strict=True)
    if not averages:
        raise MissingTensorError(
            f"{checkpoint.path}: it holds no moving averages of its weights, "
            "such as NAME/ExponentialMovingAverage"
        )
    tensors = dict(checkpoint.tensors)
    for weight, average in averages.items():
        tensors[weight] = in_layout_of(checkpoint.tensors[weight], checkpoint.tensors[average])
    for average in averages.values() if checkpoint.object_graph is None else ():
        del tensors[average]
    return reader_of(checkpoint.holding(tensors.values()))
