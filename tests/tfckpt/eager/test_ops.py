"""Every registered op against TensorFlow's, driven by the tables in op_cases/."""

import functools
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from support.op_cases import CASES
from support.op_runtimes import (
    TOLERANCES,
    as_inputs,
    assert_same,
    is_inexact,
    leaves,
    map_inputs,
    op_def,
    run_ours,
    run_theirs,
    to_tf,
)
from support.op_table import Case, Program, Refusal, Scenario, floats
from support.tensorflow_gaps import REFUSED_DTYPES, WITHOUT_GRADIENT
from tfckpt import eager
from tfckpt.eager.errors import DTypeError
from tfckpt.eager.opdef import registry
from tfckpt.eager.opdef.attributes import REQUIRED
from tfckpt.eager.opdef.specs import are_compatible
from tfckpt_formats.errors import CheckpointError

COVERED = {op for case in CASES.values() if type(case) is not Refusal for op in case.ops}


def each(kind, wanted=lambda case: True):
    chosen = {name: case for name, case in CASES.items() if type(case) is kind and wanted(case)}
    return pytest.mark.parametrize("case", chosen.values(), ids=chosen)


def inputs_of(case):
    return as_inputs(case.op, case.inputs)


def varied(case):
    """The inputs that the op can be differentiated in, by their place among the leaves."""
    movable = map_inputs(lambda x, at: is_inexact(x) and at not in case.constant, inputs_of(case))
    return np.flatnonzero(leaves(movable)).tolist()


def is_differentiated(case):
    return case.gradient and bool(varied(case))


def has_peer_gradient(case):
    return is_differentiated(case) and case.peer_gradient


def has_differences(case):
    op = registry.find(case.op)
    ruled = op.composite or op.grad not in (None, registry.undefined_gradient)
    return ruled and case.numeric and is_differentiated(case)


def first_cases(wanted):
    return {c.op: c for c in reversed(CASES.values()) if type(c) is Case and wanted(c)}


FIRST_WITH_FLOATS = first_cases(lambda c: any(x.dtype == "float32" for x in leaves(inputs_of(c))))
FIRST_WITH_DIFFERENCES = first_cases(has_differences)


def with_leaves(inputs, replacements):
    """The inputs, with the leaves at some places replaced."""
    places = iter(range(len(leaves(inputs))))
    return map_inputs(lambda value, _: replacements.get(next(places), value), inputs)


def ours(case, inputs):
    return leaves(run_ours(case.op, *inputs, **case.attrs))[: case.outputs]


def theirs(tf, case, inputs):
    def call():
        if case.oracle:
            return case.oracle(tf, *map_inputs(lambda x, _: to_tf(tf, x), inputs), **case.attrs)
        return run_theirs(tf, case.op, *inputs, **case.attrs)

    return leaves(compiled(tf, case, call) if tf.executing_eagerly() else call())[: case.outputs]


def compiled(tf, case, function):
    return tf.function(function, jit_compile=True, autograph=False)() if case.xla else function()


def test_every_op_has_cases():
    # Other tests register ops of their own, so a fresh process is asked.
    code = "from tfckpt import eager; print(*eager.list_ops())"
    built_in = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "MatMul" in built_in
    assert sorted(set(built_in) - COVERED) == []


def test_every_gradient_rule_meets_differences():
    """Ops on resources and graphs cannot be called on arrays, and their programs stand in."""
    plain = {case.op for case in CASES.values() if type(case) is Case}
    ruled = {
        op for op in plain if registry.find(op).grad not in (None, registry.undefined_gradient)
    }
    assert sorted(ruled - set(FIRST_WITH_DIFFERENCES)) == []


def test_every_listed_gap_of_tensorflow_is_tried():
    assert sorted(set(REFUSED_DTYPES) - set(FIRST_WITH_FLOATS)) == []
    assert sorted(WITHOUT_GRADIENT - set(first_cases(has_peer_gradient))) == []


@pytest.mark.parametrize("op", sorted(filter(registry.lookup, COVERED)))
def test_signature(tf, op):
    """Graphs name inputs, outputs and attributes, and leave out attributes at their defaults."""
    found, expected = registry.find(op), op_def(op)
    assert [arg.name for arg in found.inputs] == [arg.name for arg in expected.input_arg]
    assert [arg.name for arg in found.outputs] == [arg.name for arg in expected.output_arg]
    attrs = {attr.name: attr for attr in expected.attr}
    assert set(found.attributes) <= set(attrs)
    inferred = {n for arg in found.inputs for n in (arg.type_attr, arg.count_attr, arg.list_attr)}
    for name, attribute in found.attributes.items():
        value = attrs[name].default_value
        kind = value.WhichOneof("value")
        if attribute.default is REQUIRED:
            assert not kind or name in inferred, name
        elif kind in ("i", "b", "f"):
            assert attribute.default == pytest.approx(getattr(value, kind)), name
        elif kind == "s":
            assert attribute.default in (value.s.decode(), value.s), name
        elif kind == "type":
            assert attribute.default == tf.as_dtype(value.type).name, name
        elif attrs[name].type == "list(int)" and kind:
            assert list(attribute.default) == list(value.list.i), name


@each(Case)
def test_values(tf, case):
    inputs = inputs_of(case)
    for array in leaves(inputs):
        array.flags.writeable = False
    assert_same(ours(case, inputs), theirs(tf, case, inputs), case.tolerance, values=case.values)


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
@each(Case, lambda case: FIRST_WITH_FLOATS.get(case.op) is case)
def test_other_precisions(tf, case):
    for dtype in map(np.dtype, ["float16", ml_dtypes.bfloat16, "float64"]):
        inputs = map_inputs(
            lambda x, _, dtype=dtype: x.astype(dtype) if x.dtype == "float32" else x,
            inputs_of(case),
        )
        if dtype.name in REFUSED_DTYPES.get(case.op, ()):
            with pytest.raises((tf.errors.OpError, ValueError)):
                theirs(tf, case, inputs)
            continue
        expected = theirs(tf, case, inputs)
        tolerance = max(case.tolerance or 0, TOLERANCES[dtype.name])
        for pair in zip(ours(case, inputs), expected, strict=True):
            exact = dtype == "float64" and pair[1].dtype != "float64"
            assert_same(*pair, case.tolerance if exact else tolerance, values=case.values)


@each(Refusal)
def test_refusals(tf, case):
    with pytest.raises((tf.errors.OpError, TypeError, ValueError)):
        theirs(tf, case, inputs_of(case))
    with pytest.raises(CheckpointError, match=case.op):
        ours(case, inputs_of(case))


def spec(array, shape, *, constant=False):
    return eager.TensorSpec(shape, array.dtype, array if constant else None)


def blurred(inputs):
    """The inputs as specs: exact, then with less and less known."""
    exact = map_inputs(lambda x, _: spec(x, x.shape, constant=True), inputs)
    yield exact
    for place, x in enumerate(leaves(inputs)):
        hidden = [(*x.shape[:axis], None, *x.shape[axis + 1 :]) for axis in range(x.ndim)]
        for shape in [x.shape, *hidden, None]:
            yield with_leaves(exact, {place: spec(x, shape)})
    for blur in (lambda x: x.shape, lambda x: [None] * x.ndim, lambda x: None):
        yield map_inputs(lambda x, _, blur=blur: spec(x, blur(x)), inputs)


@each(Case)
def test_shape_rule_is_never_wrong(case):
    shapes = [output.shape for output in ours(case, inputs_of(case))]
    for specs in blurred(inputs_of(case)):
        inferred = eager.infer_shapes(case.op, *specs, **case.attrs)[: case.outputs]
        assert len(inferred) == len(shapes)
        assert all(map(are_compatible, inferred, shapes)), (specs, inferred, shapes)


@each(Case, lambda case: not case.oracle)
def test_shape_rule_knows_what_tensorflow_does(tf, case):
    """Floats are fed, with a known or an unknown batch size, and the rest are constants."""
    for batch in (lambda shape: shape, lambda shape: shape and (None, *shape[1:])):
        specs = map_inputs(
            lambda x, _, batch=batch: (
                spec(x, batch(x.shape)) if is_inexact(x) else spec(x, x.shape, constant=True)
            ),
            inputs_of(case),
        )
        with tf.Graph().as_default():
            feed = tf.compat.v1.placeholder
            fed = map_inputs(
                lambda s, _, feed=feed: feed(s.dtype.name, s.shape) if s.value is None else s.value,
                specs,
            )
            try:
                expected = [output.shape for output in theirs(tf, case, fed)]
            except ValueError:
                if any(None in each.shape for each in leaves(specs)):
                    continue  # Some of TensorFlow's own rules trip over an unknown size.
                raise
        inferred = eager.infer_shapes(case.op, *specs, **case.attrs)
        for found, known in zip(inferred, expected, strict=False):
            assert tf.TensorShape(found).is_subtype_of(known), (specs, found, known)


def gradients(tape, convert, call, case):
    """The gradient of a weighted sum of the outputs, in each input that varies."""
    inputs = inputs_of(case)
    sources = {place: convert(leaves(inputs)[place]) for place in varied(case)}
    with tape:
        for source in sources.values():
            tape.watch(source)
        outputs = call(with_leaves(inputs, sources))[: case.differentiated]
    outputs = [output for output in outputs if is_inexact(output)]
    weights = [
        convert(floats(*y.shape, low=-1 - place).astype(y.dtype.as_numpy_dtype))
        for place, y in enumerate(outputs)
    ]
    sources = list(sources.values())
    return outputs and tape.gradient(outputs, sources, weights, unconnected_gradients="zero")


@each(Case, has_peer_gradient)
def test_gradient(tf, case):
    def differentiate():
        found = gradients(
            tf.GradientTape(), tf.constant, functools.partial(theirs, tf, plain), case
        )
        return list(map(tf.convert_to_tensor, found))

    plain = case.but(xla=False)
    if case.op in WITHOUT_GRADIENT:
        with pytest.raises(LookupError, match=f"gradient registry has no entry for: {case.op}"):
            compiled(tf, case, differentiate)
        return
    expected = compiled(tf, case, differentiate)
    found = gradients(eager.GradientTape(), eager.constant, functools.partial(ours, case), case)
    assert_same(list(map(np.asarray, found)), expected, case.tolerance)


@each(Case, lambda case: has_differences(case) and not registry.find(case.op).composite)
def test_gradient_with_unknown_sizes(case):
    """In a trace, a rule must ask the Shape op for what it cannot see."""
    places, inputs = varied(case), inputs_of(case)
    values = [leaves(inputs)[place] for place in places]

    def differentiate(*sources):
        with eager.GradientTape() as tape:
            tape.watch(sources)
            outputs = ours(case, with_leaves(inputs, dict(zip(places, sources, strict=True))))
        outputs = list(filter(is_inexact, outputs))
        found = tape.gradient(outputs, list(sources), outputs, unconnected_gradients="zero")
        return list(map(eager.ops.identity, found))

    traced = eager.function(
        differentiate, input_signature=[spec(x, [None] * x.ndim) for x in values]
    )
    assert_same(traced(*values), differentiate(*map(eager.constant, values)), case.tolerance)


@each(Case, has_differences)
def test_differences(case):
    """Both modes on every case, and second derivatives on each op's first."""
    wider = {"float32": "float64", "complex64": "complex128"}
    inputs = map_inputs(lambda x, _: x.astype(wider.get(x.dtype.name, x.dtype)), inputs_of(case))
    attrs = {name: wider.get(v, v) if isinstance(v, str) else v for name, v in case.attrs.items()}
    wide = case.but(attrs=attrs)
    try:
        doubled = all(y.dtype.name not in wider for y in ours(wide, inputs))
    except DTypeError:
        doubled = False
    if not doubled:
        wide, inputs = case, inputs_of(case)
    places = varied(case)
    eager.check_gradients(
        lambda *values: ours(wide, with_leaves(inputs, dict(zip(places, values, strict=True)))),
        [leaves(inputs)[place] for place in places],
        order=case.order if doubled and FIRST_WITH_DIFFERENCES[case.op] is case else 1,
    )


@each(Program)
def test_programs(tf, case):
    called = set()

    def run(op, /, *inputs, **attrs):
        called.add(op)
        return run_ours(op, *inputs, **attrs)

    assert_same(
        case.function(run), case.function(functools.partial(run_theirs, tf)), case.tolerance
    )
    assert called >= set(case.ops)


@each(Scenario)
def test_scenarios(tf, case):
    found, expected = case.function(tf)
    assert leaves(expected)
    assert_same(found, expected, case.tolerance)
