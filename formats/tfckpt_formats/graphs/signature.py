"""What a signature is: names for some of a graph's tensors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tfckpt_formats import dtypes
from tfckpt_formats.graphs.constants import Constant
from tfckpt_formats.graphs.structure import Ref, Shape


class Endpoint(NamedTuple):
    """An input or output of a signature."""

    tensor: Ref
    dtype: dtypes.DType
    shape: Shape


@dataclass(frozen=True)
class SignatureDef:
    """A sparse or ragged tensor `x` is listed by its parts: `x/indices`, or `x/0`."""

    inputs: Mapping[str, Endpoint]
    outputs: Mapping[str, Endpoint]
    defaults: Mapping[str, Constant] = field(default_factory=dict)
    effects: tuple[str, ...] = ()  # The nodes to run, if it has no outputs.
