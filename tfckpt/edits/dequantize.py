"""Turning quantized tensors into the values that they stand for."""

from tfckpt.reading.reader import CheckpointReader, reader_of
from tfckpt.reading.source import Source, checkpoint_of
from tfckpt_formats.core.quantized import dequantized
from tfckpt_formats.storage import StorageOptions


def dequantize(source: Source, *, storage_options: StorageOptions = None) -> CheckpointReader:
    """Apply the scales and zero points of a TFLite, TF.js or ONNX model.

    Tensors that have no `quantization` stay as they are.

    Args:
        source: A checkpoint's prefix, file, folder or URL; a reader; or arrays by name.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Returns:
        A reader of the result, for `save`, `load` or another edit.

    Raises:
        InvalidArgumentError: An earlier edit has changed the stored numbers.

    Example:
        >>> floats = tfckpt.dequantize("sample_checkpoints/model.tflite")
        >>> floats["tfl.pseudo_qconst3"].dtype.name
        'float32'
    """
    return reader_of(dequantized(checkpoint_of(source, storage_options=storage_options)))
