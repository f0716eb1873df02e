import runpy
import threading
from pathlib import Path

import numpy as np
import pytest

import tfckpt
from tfckpt import eager
from tfckpt.eager import execute, ops

A, B = np.array([1.0, 5.0]), np.array([3.0, 2.0])


@pytest.fixture
def parallel():
    return eager.ParallelDevice(["CPU:0", "CPU:1"])


def values(parallel, tensor):
    return [part.numpy().tolist() for part in parallel.unpack(tensor)]


def test_components_run_at_the_same_time(parallel, scratch_ops):
    barrier = threading.Barrier(2, timeout=30)
    eager.register_op("Meet(x: T) -> y: T", lambda x: (barrier.wait(), x)[1])
    assert values(parallel, execute("Meet", parallel.device_ids) + 10) == [10, 11]


def test_components_have_their_own_values_shapes_and_devices(parallel):
    x = parallel.pack([[[1.0]], [[2.0], [3.0]]])
    assert x.shape == (None, 1)
    assert values(parallel, ops.reduce_sum(x)) == [1, 5]
    assert [part.device for part in parallel.unpack(x)] == ["CPU:0", "CPU:1"]
    assert float(parallel.all_reduce(ops.reduce_sum(x))) == 6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.pack([1.0]), "2 components"),
        (lambda p: p.pack([1.0, 1]), "one dtype"),
        (lambda p: p.pack([1, 2]).numpy(), "unpack"),
        (lambda p: eager.Variable(0).assign(p.pack([1, 2])), "different values"),
        (lambda p: p.all_reduce(p.pack([[1], [1, 2]])), "one shape"),
        (lambda p: p.all_reduce(1, "median"), "median"),
        (lambda p: p.broadcast(1, 2), "no component 2"),
        (lambda p: execute("GatherV2", [1.0], p.device_ids, 0), "GatherV2"),
    ],
)
def test_misuse_is_refused(parallel, call, message):
    with pytest.raises(tfckpt.InvalidArgumentError, match=message):
        call(parallel)


COLLECTIVES = {
    "sum": (lambda p, x: p.all_reduce(x), [4, 7]),
    "mean": (lambda p, x: p.all_reduce(x, "mean"), [2, 3.5]),
    "prod": (lambda p, x: p.all_reduce(x, "prod"), [3, 10]),
    "min": (lambda p, x: p.all_reduce(x, "min"), [1, 2]),
    "max": (lambda p, x: p.all_reduce(x, "max"), [3, 5]),
    "broadcast": (lambda p, x: p.broadcast(x, 1), [3, 2]),
    "gather": (lambda p, x: p.all_gather(x), [1, 5, 3, 2]),
    "gather scalars": (lambda p, x: p.all_gather(x[0]), [1, 3]),
}


@pytest.mark.parametrize(("collective", "expected"), COLLECTIVES.values(), ids=COLLECTIVES)
def test_collectives_and_their_gradients(parallel, collective, expected):
    with parallel:
        assert values(parallel, collective(parallel, parallel.pack([A, B]))) == [expected] * 2

    def function(a, b):
        x = parallel.pack([a, b])
        return parallel.unpack(collective(parallel, x * x) * x[0] * a[1])

    eager.check_gradients(function, [A, B])


@pytest.mark.parametrize("scoped", [False, True])
def test_a_shared_variable_gets_the_sum_of_the_gradients(parallel, scoped):
    table = eager.Variable([[1.0], [2.0], [3.0]])
    with eager.device(parallel if scoped else None):
        with eager.GradientTape() as tape:
            y = table[parallel.pack([[0, 2], [2]])] ** 2
        gradient = tape.gradient(y, table)
        table.assign_sub(gradient)
    assert isinstance(gradient, eager.IndexedSlices)
    assert table.numpy().tolist() == [[-1], [2], [-9]]


def test_a_mirrored_variable_has_a_copy_and_a_gradient_per_component(parallel):
    with parallel:
        w = eager.Variable(1.0)
    with eager.GradientTape() as tape:
        y = w * parallel.pack([2.0, 3.0])
    assert values(parallel, w.assign_add(tape.gradient(y, w))) == [3, 4]


def test_a_packed_handle_assigns_to_its_variables(parallel):
    first, second = eager.Variable(1.0), eager.Variable(2.0)
    with eager.GradientTape() as tape:
        packed = parallel.pack([first, second])
        y = packed * packed
    assert list(map(float, tape.gradient(y, [first, second]))) == [2, 4]
    packed.assign_add(parallel.pack([10.0, 20.0]))
    assert (float(first), float(second)) == (11, 22)


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize(("count", "rows"), [(4, [25] * 4), (3, [25, 25, 50]), (5, [20] * 5)])
def test_a_partitioned_variable_is_spread_and_saved_whole(samples, tmp_path, mmap, count, rows):
    parallel = eager.ParallelDevice([f"CPU:{number}" for number in range(count)])
    weights = eager.load(samples / "v2", device=parallel, mmap=mmap)
    stored, table = tfckpt.load(samples / "v2"), weights["embedding"]
    parts = parallel.unpack(table)
    assert [(len(part), part.device) for part in parts] == [
        (n, f"CPU:{i}") for i, n in enumerate(rows)
    ]
    np.testing.assert_array_equal(np.concatenate(parts), stored["embedding"])

    table.scatter_update([0], 7)
    stored["embedding"][[box.start[0] for box in table.slices]] = 7
    saved = tfckpt.load_checkpoint(tfckpt.save(tmp_path / "model", weights))
    assert len(saved["embedding"].slices) == 4
    for name, array in stored.items():
        np.testing.assert_array_equal(saved[name], array)


def test_each_component_reads_only_its_own_slice(samples):
    class Reading(eager.LoggingDevice):
        def read(self, stored, box, reader):
            self.boxes = [*getattr(self, "boxes", []), box]
            return super().read(reader[stored.name], box, reader)

    devices = [Reading() for _ in range(4)]
    with eager.ParallelDevice(devices):
        eager.load(samples / "v2", include="embedding")
    assert [device.boxes for device in devices] == [[((25 * n, 0), (25, 16))] for n in range(4)]


def test_tensorflow_restores_the_examples_checkpoint_with_a_lower_loss(
    tf, samples, tmp_path, monkeypatch
):
    monkeypatch.chdir(samples.parent)
    example = runpy.run_path(str(Path("examples", "finetune_parallel.py")))
    example["main"](str(tmp_path / "tuned"))
    data, original = np.load(samples / "data.npz"), str(samples / "v2" / "model.ckpt-300")

    def restored_loss(prefix):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            tf.compat.v1.train.import_meta_graph(original + ".meta").restore(session, prefix)
            logits = session.run("logits:0", {"ids:0": data["ids"]})
        return tf.nn.sparse_softmax_cross_entropy_with_logits(data["labels"], logits).numpy().mean()

    assert restored_loss(str(tmp_path / "tuned")) < 0.8 * restored_loss(original)
