"""From a plan of the executor to an ONNX model. Start at `translate.py`.

`walk` runs a plan's tasks on `symbols`, under a tracer. The tracer, in `builder`, works out what
is constant and gives every other op to its converter, in `converters/`. A converter is written in
other ops and in ONNX `nodes`. `assemble` then keeps the nodes that the outputs need, so a
converter is free to make some that may go unused.
"""
