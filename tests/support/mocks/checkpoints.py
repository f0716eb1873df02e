"""Small checkpoints to and from a mock."""

import numpy as np

import tfckpt


def weights(first, size=40_000):
    return {name: np.arange(size, dtype=np.float32) + first for name in "abc"}


def is_same(found, expected):
    return found.keys() == expected.keys() and all(
        np.array_equal(found[name], value) for name, value in expected.items()
    )


def load(store, url, **options):
    return tfckpt.load(url, storage_options=store.options, **options)


def save(store, name, tensors, **options):
    return tfckpt.save(f"{store.url}/{name}", tensors, storage_options=store.options, **options)
