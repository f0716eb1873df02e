"""Tensors, variables, and the one path by which every op runs.

Start at `execute` in dispatch.py. as_tensor.py makes tensors of its arguments, operation.py checks
them and calls the kernel, and placement.py chooses a device. context.py holds each thread's tapes,
tracer and device scope. limits.py and asset_files.py bound what a loaded model may use.
"""
