"""`tfckpt.export`: a model as a file for another runtime.

Start at `export.py`. `cut.py` settles the inputs and outputs, `to_onnx.py` and `to_tensorflow.py`
write the files, and `check.py` runs those beside the executor, on the inputs of `trials.py`.
"""
