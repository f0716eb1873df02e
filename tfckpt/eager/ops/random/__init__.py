"""Random ops, which draw the numbers that TensorFlow's do for the same seeds.

Start at randomness.py. The generator itself is numerics/philox.py.
"""
