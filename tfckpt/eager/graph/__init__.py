"""Graphs, from files and from traces, and what runs them.

A graph becomes a plan in four steps: `flattening` takes the nodes that are needed and inlines
their calls, `ordering` sorts them, `simplifying` folds constants and drops dead branches, and
`steps` turns what is left into calls of the executor. `planning` drives these.
"""
