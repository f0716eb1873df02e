"""Running an exported model on the runtime that it is for."""

from contextlib import contextmanager
from pathlib import Path

import tfckpt
from support.onnx_runs import run_session, session_of

TARGETS = {"onnx": "model.onnx", "frozen": "model.pb", "saved-model": "served"}


@contextmanager
def opened(tf, exported):
    """A function from feeds to outputs, both by name. State carries over from call to call."""
    runtime = {"onnx": _onnx, "frozen": _frozen, "saved-model": _saved_model}[exported.to]
    with runtime(tf, exported) as call:
        yield lambda feeds: dict(zip(exported.outputs, call(feeds), strict=True))


@contextmanager
def exported_to(tf, to, model, folder, **options):
    with opened(tf, tfckpt.export(model, Path(folder, TARGETS[to]), **options)) as call:
        yield call


@contextmanager
def _onnx(_, exported):
    session, state, count = session_of(exported.path), {}, len(exported.outputs)
    carried = [each.name.removeprefix("new_") for each in session.get_outputs()[count:]]

    def call(feeds):
        results = run_session(session, feeds | state)
        state.update(zip(carried, results[count:], strict=True))
        return results[:count]

    yield call


@contextmanager
def _frozen(tf, exported):
    v1, (inputs, outputs) = tf.compat.v1, exported.tensor_names.values()
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(v1.GraphDef.FromString(Path(exported.path).read_bytes()), name="")
    session = v1.Session(graph=graph)
    yield lambda feeds: session.run([*outputs.values()], {inputs[k]: x for k, x in feeds.items()})
    session.close()


@contextmanager
def _saved_model(tf, exported):
    loaded = tf.saved_model.load(exported.path)

    def call(feeds):
        serve = loaded.signatures["serving_default"]
        results = serve(**{name: tf.constant(value) for name, value in feeds.items()})
        return [results[name].numpy() for name in exported.outputs]

    yield call
