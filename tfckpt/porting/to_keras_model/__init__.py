"""Porting a whole Keras model to a `.keras` file, which Keras 3 loads with no source code.

Start at `target.py`. `models.py` follows the old model's calls, `layers.py` and `ops.py` say what
takes the place of each, and `config.py` spells the new model as Keras 3 reads it.
"""
