"""Porting to a folder that transformers loads.

Start at `target.py`, which recognises the family. Each family has a file that applies its shipped
rules, checks every shape and makes the config; BERT and its kin share `encoders.py`. `tf_model.py`
is for transformers' own TensorFlow models, which need no rules.
"""
