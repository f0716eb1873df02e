"""Ops on images and sound: resizing, warping, colours, boxes and spectrograms.

Start at resizing.py. Its interpolation methods are in numerics/resampling.py.
"""
