"""Running one op on tfckpt or on TensorFlow, and comparing what comes back."""

import inspect

import numpy as np

from support.op_table import strings
from tfckpt import eager
from tfckpt.eager.opdef import registry

TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float64": 1e-7, "complex128": 1e-7}
SINGLE_TOLERANCE = 2e-5
_RENAMED = {("Squeeze", "squeeze_dims"): "axis"}


def leaves(value):
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves(item)]
    return [] if value is None else [value]


def as_array(value):
    """One input as an array. Tensors from an earlier op pass through."""
    if hasattr(value, "dtype") and not isinstance(value, np.generic):
        return value
    array = np.asarray(value)
    if array.dtype.kind in "SUO":
        return strings(value)
    if isinstance(value, np.generic):
        return array
    return array.astype({"i": "int32", "f": "float32"}.get(array.dtype.kind, array.dtype))


def as_inputs(op, inputs):
    """Arrays, in a list for each list input."""
    args = registry.find(op).inputs
    return [
        list(map(as_array, value)) if arg.is_list else as_array(value)
        for arg, value in zip(args, inputs, strict=True)
    ]


def map_inputs(function, inputs):
    """Apply `function(value, place)`, where the items of a list input share its place."""
    return [
        [function(item, place) for item in value]
        if isinstance(value, list)
        else function(value, place)
        for place, value in enumerate(inputs)
    ]


def run_ours(op, /, *inputs, **attrs):
    return eager.execute(op, *as_inputs(op, inputs), **attrs)


def op_def(op):
    from tensorflow.python.framework import op_def_registry

    return op_def_registry.get(op)


def run_theirs(tf, op, /, *inputs, **attrs):
    tensors = map_inputs(lambda value, _: to_tf(tf, value), as_inputs(op, inputs))
    function = getattr(tf.raw_ops, op)
    # The Python functions rename a few arguments, but keep the inputs first and in order.
    names = list(inspect.signature(function).parameters)
    named = dict(zip(names, tensors, strict=False))
    named |= {_RENAMED.get((op, name), name): value for name, value in attrs.items()}
    assert set(named) <= set(names)
    result = function(**named)
    return None if isinstance(result, tf.Operation) else result


def to_tf(tf, value):
    if not isinstance(value, np.ndarray):
        return value
    return tf.constant(value, tf.string if value.dtype == object else None)


def to_numpy(value):
    value = value.numpy() if hasattr(value, "numpy") else value
    return np.array(value, object) if isinstance(value, bytes) else np.asarray(value)


def is_inexact(value):
    return value.dtype.name.startswith(("float", "bfloat", "complex"))


def assert_same(ours, theirs, tolerance=None, *, values=True):
    ours, theirs = leaves(ours), leaves(theirs)
    assert len(ours) == len(theirs)
    for place, (found, expected) in enumerate(zip(ours, theirs, strict=True)):
        found, expected = to_numpy(found), to_numpy(expected)
        if expected.dtype.names:  # TensorFlow wraps quantized integers in a record.
            expected = expected.view(expected.dtype[0])
        where = f"output {place}"
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), where
        if values and is_inexact(expected):
            usual = TOLERANCES.get(expected.dtype.name, SINGLE_TOLERANCE)
            allowed = usual if tolerance is None else tolerance
            wide = complex if expected.dtype.kind == "c" else float
            found, expected = found.astype(wide), expected.astype(wide)
            np.testing.assert_allclose(found, expected, allowed, allowed, err_msg=where)
        elif values:
            np.testing.assert_array_equal(found, expected, err_msg=where)
