"""Porting BERT and GPT-2 to a folder that transformers loads.

Start at `target.py`, which recognises the model. `bert.py` and `gpt2.py` apply the shipped rules
and make the config and the tokenizer's files; `folder.py` is what they share.
"""
