"""Running translations on onnxruntime."""

import numpy as np
import onnx
import onnxruntime

from support.graphs import control_flow, loaded
from support.op_runtimes import assert_same, leaves
from support.op_table import strings
from tfckpt import eager
from tfckpt.eager import TensorSpec
from tfckpt.eager.deploy.cut import cut_of
from tfckpt.eager.deploy.to_onnx import translation_of
from tfckpt.eager.export.onnx.translate import Translation


def session_of(model):
    """`model` is bytes or a path."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run_session(session, feeds):
    """Strings go in and come out as bytes, as the executor has them."""

    def decoded(value):
        value = np.asarray(value)
        if value.dtype.kind not in "OS":
            return value
        return np.array([text.decode() for text in value.flat], object).reshape(value.shape)

    results = session.run(None, {name: decoded(value) for name, value in feeds.items()})
    return [strings(each) if each.dtype == object else each for each in results]


def caller(translation):
    """A function from feeds to outputs. Each call starts from the state that the last one left."""
    model = translation.serialized()
    graph = onnx.load_from_string(model).graph
    if all(end.type.tensor_type.HasField("shape") for end in (*graph.input, *graph.output)):
        onnx.checker.check_model(model, full_check=True)  # It insists on ranks.
    session, state = session_of(model), {}

    def call(feeds):
        results = run_session(session, feeds | state)
        count = len(results) - len(translation.state)
        state.update(zip((each.input for each in translation.state), results[count:], strict=True))
        return results[:count]

    return call


def run_translation(translation, feeds):
    return caller(translation)(feeds)


def translated(model, fetches, feeds, signature=None):
    """As an export translates it, with the feeds for examples."""
    with model._working():
        return translation_of(cut_of(model, signature, feeds, list(fetches), {}))


def ops_in(translation):
    """The ONNX ops of the main graph and of those inside it."""

    def ops(graph):
        for node in graph.node:
            yield node.op_type
            for attribute in node.attribute:
                yield from ops(attribute.g)

    return list(ops(onnx.load_from_string(translation.serialized()).graph))


def in_parts(values):
    """Complex values as their real and imaginary parts, since onnxruntime has none."""
    parts = []
    for value in map(eager.constant, values):
        real = {"complex64": "float32", "complex128": "float64"}.get(value.dtype.name)
        parts += (
            [eager.execute(op, value, Tout=real) for op in ("Real", "Imag")] if real else [value]
        )
    return parts


def through_onnx(function, arrays, blur=tuple):
    """`function(*tensors)` in onnxruntime, with what `blur` leaves of the shapes known."""
    feeds = {f"x{at}": np.asarray(part) for at, part in enumerate(in_parts(arrays))}
    specs = {name: TensorSpec(blur(x.shape), x.dtype) for name, x in feeds.items()}
    count = len(in_parts(leaves(function(*arrays))))

    def program(symbols):
        rest = iter(symbols)
        inputs = [
            eager.execute("Complex", next(rest), next(rest), Tout=x.dtype)
            if x.dtype.kind == "c"
            else next(rest)
            for x in arrays
        ]
        return in_parts(leaves(function(*inputs))), {}

    return run_translation(Translation(program, specs, [f"y{at}" for at in range(count)]), feeds)


def translated_graph(tf, build, *batches, tf1=False):
    """Translate the graph of `build(*placeholders)`, and hold it to TensorFlow on each batch.

    Sizes in which the batches differ are unknown. One session runs them all, so state carries over.
    """
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph, v1.Session() as session:
        inputs = []
        for examples in zip(*batches, strict=True):
            shape = [
                a[0] if len(set(a)) == 1 else None
                for a in zip(*map(np.shape, examples), strict=True)
            ]
            inputs.append(v1.placeholder(np.asarray(examples[0]).dtype, shape))
        with control_flow(v1, tf1):
            fetches = [each.name for each in tf.nest.flatten(build(*inputs))]
        session.run(v1.global_variables_initializer())
        values = {each.op.name: session.run(each) for each in v1.global_variables()}
        feeds = [dict(zip((x.name for x in inputs), batch, strict=True)) for batch in batches]
        model = loaded(graph.as_graph_def(), checkpoint=values or None)
        translation = translated(model, fetches, feeds[0])
        call = caller(translation)
        for batch in feeds:
            assert_same(call(batch), session.run(fetches, batch), 1e-4)
    return translation
