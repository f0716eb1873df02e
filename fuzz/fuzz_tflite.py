"""A TFLite FlatBuffer: its tables, buffers and quantization.

The sample is longer than an input may be, so an input is a list of changes to its bytes.
"""

from pathlib import Path

from scaffolding import scratch, use_converted

SAMPLE = (Path(__file__).resolve().parents[1] / "sample_checkpoints" / "model.tflite").read_bytes()


def seeds():
    yield b""
    yield bytes([8, 0, 1, 9, 0, 7])


def exercise(data):
    content = bytearray(SAMPLE)
    for high, low, value in zip(*[iter(data[:96])] * 3, strict=False):
        content[(high << 8 | low) % len(content)] = value
    scratch("model.tflite").write_bytes(content)
    use_converted(scratch("model.tflite"))
