"""Porting: new names and layouts that fit another framework's model.

A `Plan` starts with the weights of a source. Rules and targets take them from it one by one, as
lazy tensors, and nothing is written unless every one has been taken or dropped with a reason.
"""
