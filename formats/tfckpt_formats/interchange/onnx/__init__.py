"""The initializers of an ONNX model. Start at `read.py`."""
