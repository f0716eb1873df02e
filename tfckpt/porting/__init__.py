"""Porting: new names and layouts that fit another framework's model. Start at `port.py`.

A `Plan` (`ledger.py`) starts with the weights of a source. `rules/` and the targets (`to_torch/`,
`to_keras/`, `to_transformers/`) take them from it one by one, as lazy tensors (`layouts.py`).
`write.py` writes nothing unless every one has been taken, or dropped with a reason.
"""
