import copy
import threading
import tracemalloc

import numpy as np
import pytest

import tfckpt
from tfckpt import eager

CHANGES = {
    "assign": (lambda v: v.assign([[5, 5], [6, 6]]), [[5, 5], [6, 6]]),
    "add": (lambda v: v.assign_add([[1, 1], [1, 1]]), [[2, 3], [4, 5]]),
    "sub": (lambda v: v.assign_sub(v), [[0, 0], [0, 0]]),
    "update": (lambda v: v.scatter_update([1], [[9, 9]]), [[1, 2], [9, 9]]),
    "repeats": (lambda v: v.scatter_add([0, 0], [[1, 1], [2, 2]]), [[4, 5], [3, 4]]),
    "scalar": (lambda v: v.scatter_sub([1], 1), [[1, 2], [2, 3]]),
}


@pytest.mark.parametrize(("change", "expected"), CHANGES.values(), ids=CHANGES)
def test_an_assignment_leaves_earlier_reads_alone(change, expected):
    start = eager.constant([[1.0, 2.0], [3.0, 4.0]])
    variable = eager.Variable(start).scatter_add([0], 0)  # It now owns an array of its own.
    row, whole, array = variable.sparse_read(1), variable.read_value(), variable.numpy()
    assert change(variable).numpy().tolist() == expected
    assert row.numpy().tolist() == [3, 4]
    assert whole.numpy().tolist() == array.tolist() == start.numpy().tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    "change",
    [
        lambda v: v.assign([1.0]),
        lambda v: v.assign(np.ones(2)),
        lambda v: v.assign_add(1.0),
        lambda v: v.scatter_update([0, 2], [1.0, 1.0]),
        lambda v: v.scatter_add([-1], [1.0]),
        lambda v: v.scatter_sub([0, 1], [1.0]),
    ],
)
def test_a_wrong_assignment_changes_nothing(change):
    variable = eager.Variable([3.0, 4.0])
    with pytest.raises(eager.OpError, match=r"Assign|Scatter"):
        change(variable)
    assert variable.numpy().tolist() == [3, 4]


def test_threads_lose_no_update():
    counter = eager.Variable(np.zeros(5000))

    def count():
        for _ in range(200):
            counter.assign_add(np.ones(5000))

    threads = [threading.Thread(target=count) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert set(counter.numpy()) == {800}


@pytest.mark.parametrize("mmap", [False, True])
def test_loaded_variables_give_tensorflows_logits(samples, mmap):
    weights, data = eager.load(samples / "v2", mmap=mmap), np.load(samples / "data.npz")
    text = eager.ops.reduce_mean(weights["embedding"][data["ids"]], axis=1)
    hidden = eager.ops.relu(text @ weights["hidden/kernel"] + weights["hidden/bias"])
    logits = hidden @ weights["output/kernel"] + weights["output/bias"]
    np.testing.assert_allclose(logits, data["logits"], atol=1e-5)
    with pytest.raises(KeyError, match="'hidden/bias'"):
        weights["hiden/bias"]


def test_assigning_to_a_mapped_variable_leaves_the_file_alone(tmp_path):
    path = tfckpt.save(tmp_path / "model", {"w": np.zeros((3, 2))})
    weights = eager.load(path, mmap=True)
    assert weights["w"].read_value().debug_info()["read_only_memory"]
    assert weights["w"].scatter_add([1], 1).numpy().sum() == 2
    assert not tfckpt.load(path)["w"].any()


def test_a_mapped_partitioned_variable_gives_rows_without_being_read_whole(tmp_path):
    table = np.arange(2_000_000.0).reshape(-1, 100)
    path = tfckpt.save(tmp_path / "model", {"w": table}, partitions={"w": 8})
    ids = np.array([[19_999, 3], [3, 2500]])
    tracemalloc.start()
    try:
        variable = eager.load(path, mmap=True)["w"]
        rows, peak = variable[ids], tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(rows, table[ids])
    assert peak < table.nbytes / 2
    with pytest.raises(eager.OpError, match="outside"):
        variable[[-1]]
    assert variable.scatter_update([3], 0)[[3, 4]].numpy()[:, 0].tolist() == [0, 400]


@pytest.mark.parametrize("collect", [lambda weights: weights, dict], ids=["mapping", "dict"])
def test_saving_keeps_partitions(tf, samples, tmp_path, collect):
    weights = eager.load(samples / "v2")
    weights["embedding"].scatter_update([24, 25], 7)
    path = tfckpt.save(tmp_path / "model", collect(weights))
    assert len(tfckpt.load_checkpoint(path)["embedding"].slices) == 4
    restored = tf.train.load_variable(path, "embedding")
    np.testing.assert_array_equal(restored, weights["embedding"])
    assert (restored[24:26] == 7).all()


@pytest.mark.parametrize("collect", [lambda weights: weights, dict], ids=["mapping", "dict"])
def test_saving_keeps_the_object_graph_even_over_the_source(tf, tmp_path, collect):
    root = tf.train.Checkpoint(layer=tf.train.Checkpoint(w=tf.Variable([1.0], name="w")))
    path = root.write(str(tmp_path / "ckpt"))
    weights = eager.load(path, names="variable", mmap=True)
    for expected in (2, 3):
        weights["w"].assign_add([1])
        root.read(tfckpt.save(path, collect(weights))).assert_consumed()
        assert root.layer.w.numpy() == [expected]


def test_tensorflows_spellings(tf):
    def run(runtime):
        variable = runtime.Variable(initial_value=lambda: np.ones((3, 2), np.float32))
        variable.scatter_add(runtime.IndexedSlices([[1.0, 2.0]] * 2, [2, 2]))
        variable.scatter_update(runtime.IndexedSlices(np.zeros((1, 2), np.float32), np.array([0])))
        return variable.value()

    np.testing.assert_array_equal(run(eager), run(tf))


@pytest.mark.parametrize("name", ["v2", "object"])
@pytest.mark.parametrize("components", [0, 2])
def test_a_deep_copy_is_separate_and_saves_as_the_original(samples, tmp_path, name, components):
    device = eager.ParallelDevice(["CPU:0"] * components) if components else None
    weights = eager.load(samples / name, device=device)
    tfckpt.save(tmp_path / "first" / "model", weights)
    best = copy.deepcopy(weights)
    for variable in weights.values():
        variable.assign(variable * 0)
    tfckpt.save(tmp_path / "second" / "model", best)
    for file in (tmp_path / "first").iterdir():
        assert file.read_bytes() == (tmp_path / "second" / file.name).read_bytes()
