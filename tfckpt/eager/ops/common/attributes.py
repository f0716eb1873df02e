"""Attributes that several ops share, declared once."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any

Kernel = Callable[..., Any]


def configured(reader: Callable[..., Any]) -> Callable[[Kernel], Kernel]:
    """Give a kernel the attributes of `reader`, and what it makes of them as a first argument."""
    read = lru_cache(maxsize=512)(reader)

    def decorate(body: Kernel) -> Kernel:
        def kernel(*inputs: Any, **attrs: Any) -> Any:
            return body(read(**attrs), *inputs)

        vars(kernel)["__signature__"] = inspect.signature(reader)
        return kernel

    return decorate


def attribute_names(reader: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(name for name in reader.__annotations__ if name != "return")
