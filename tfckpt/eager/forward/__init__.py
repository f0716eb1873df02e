"""The model inside a training graph: its likely outputs, its forward pass, and how to run it.

Start at outputs.py, which ranks the likely predictions by what flow.py, losses.py and names.py
tell. dropout.py, batch_statistics.py and switches.py recognize what only training needs,
inference.py takes that out, and notes.py tells when a call goes through it. listing.py and
shapes.py describe a plan step by step. All look at a graph through links.py.
"""
