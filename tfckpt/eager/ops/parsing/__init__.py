"""Ops that parse tensors out of strings: tf.Example records, CSV and raw bytes.

Start at examples.py, which sequence_examples.py builds on. protobuf is imported inside the kernels,
so that looking for another op does not pay for it.
"""
