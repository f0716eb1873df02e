"""The object graph, and everything that walks it."""

from functools import cache
from pathlib import Path

import numpy as np

import tfckpt
from tfckpt_formats.core.checkpoint import OBJECT_GRAPH_KEY

SAMPLE = Path(__file__).resolve().parents[1] / "sample_checkpoints" / "object"


@cache
def tensors() -> dict[str, np.ndarray]:
    return {name: np.zeros(1) for name, _ in tfckpt.list_variables(SAMPLE)}


def seeds():
    yield tfckpt.load_variable(SAMPLE, OBJECT_GRAPH_KEY)


def exercise(data):
    source = tensors() | {OBJECT_GRAPH_KEY: data}
    tfckpt.select(source).listing()
    stripped = tfckpt.strip_optimizer(source)
    assert tfckpt.verify(stripped).ok or not tfckpt.verify(source).ok
