"""The ops of neural networks: activations, convolutions, pools, normalization and losses.

Start at activations.py. The algorithms behind convolutions and pools are in numerics/.
"""
