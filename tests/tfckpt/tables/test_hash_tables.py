"""Key-value tables go by key, as TensorFlow finds them after a restore."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tfckpt

KINDS = ["mutable", "mutable text", "dense", "dense text"]


class Tables:
    """Key n is n or its text. A row holds a value twice, and a missing one holds -1."""

    def __init__(self, tf, kind, folder):
        self.tf, self.kind, self.folder = tf, kind, folder

    def keys(self, numbers):
        return [f"k{n}" for n in numbers] if "text" in self.kind else list(map(int, numbers))

    def _tensor(self, numbers):
        return self.tf.constant(self.keys(numbers), "string" if "text" in self.kind else "int64")

    def _new(self):
        lookup, (empty, deleted) = self.tf.lookup.experimental, self._tensor([0, 999])
        if "dense" in self.kind:
            return lookup.DenseHashTable(empty.dtype, "float32", [-1.0] * 2, empty, deleted, 8)
        return lookup.MutableHashTable(empty.dtype, "float32", [-1.0] * 2)

    def save(self, name, values, removed=()):
        table = self._new()
        entries = dict.fromkeys(removed, 0) | values
        table.insert(self._tensor(entries), np.array([[v, v] for v in entries.values()], "f"))
        table.remove(self._tensor(removed))
        return self.tf.train.Checkpoint(t=table).write(str(self.folder / name))

    def restored(self, reader, numbers):
        table, path = self._new(), tfckpt.convert(reader, self.folder / "result", force=True).path
        self.tf.train.Checkpoint(t=table).read(path).assert_consumed()
        return int(table.size()), table.lookup(self._tensor(numbers)).numpy()[:, 1].tolist()


@pytest.fixture(params=KINDS)
def tables(tf, request, tmp_path):
    return Tables(tf, request.param, tmp_path)


def test_rows_by_key(tables):
    path = tables.save("a", {n: n / 2 for n in range(8, 200, 8)}, removed=[3, 4, 5])
    table = tfckpt.load_table(path, "t")
    assert (len(table), table.strategy) == (24, None)
    assert sorted(table) == sorted(tables.keys(range(8, 200, 8)))
    assert table[tables.keys([16, 192, 16])].tolist() == [[8, 8], [96, 96], [8, 8]]
    assert [key in table for key in tables.keys([8, 3, 0, 999])] == [True, False, False, False]
    with pytest.raises(tfckpt.MissingKeyError, match="has no key '?k?77"):
        table[tables.keys([8, 77])]


def test_diff_by_key(tables):
    values = {n: n for n in range(8, 100, 8)}
    first = tables.save("a", values)
    assert tfckpt.diff(first, tables.save("b", dict(reversed(values.items())), [1, 2])).same
    changed = tfckpt.diff(first, tables.save("c", values | {16: 0}))
    assert "t/.ATTRIBUTES/table-values" in changed and "t/.ATTRIBUTES/table-keys" not in changed
    longer = tfckpt.diff(first, tables.save("d", values | {1: 0}))
    assert "t/.ATTRIBUTES/table-values" not in longer and "t/.ATTRIBUTES/table-keys" in longer


def test_average_by_key(tables):
    first = tables.save("a", {n: n for n in range(1, 30)})
    second = tables.save("b", {40: 7, 9: 1, 1: 3}, removed=[2, 50])
    found = tables.restored(tfckpt.average([first, second]), [1, 2, 9, 29, 40, 50])
    assert found == (30, [2, 2, 5, 29, 7, -1])


def test_merge_by_key(tables):
    first = tables.save("a", {9: 9, 1: 1})
    second = tables.save("b", {n: n for n in range(8, 30)})
    assert tables.restored(tfckpt.merge([first, second]), [1, 9, 29]) == (23, [1, 9, 29])
    clashing = tables.save("c", {9: 0, 2: 2})
    with pytest.raises(tfckpt.InvalidArgumentError, match="different values for one key"):
        tfckpt.merge([first, clashing])
    for prefer, value in {"first": 9, "last": 0}.items():
        merged = tfckpt.merge([first, clashing], prefer=prefer)
        assert tables.restored(merged, [1, 2, 9]) == (3, [1, 2, value])


def test_one_deleted_bucket_is_told_by_its_place(tf, tmp_path):
    path = Tables(tf, "dense", tmp_path).save("a", {1: 1, 2: 2}, removed=[4])
    assert sorted(tfckpt.load_table(path, "t")) == [1, 2]


def test_the_graph_names_the_reserved_keys(tf, tmp_path):
    model = tf.Module()
    model.t = tf.lookup.experimental.DenseHashTable("int64", "float32", 0.0, 100, 12, 8)
    model.t.insert(tf.constant([-1, 4], "int64"), [1.0, 2.0])
    model.t.remove(tf.constant([4], "int64"))  # Bucket 4 is where the deleted key would go too.
    tf.saved_model.save(model, str(tmp_path))
    assert dict(tfckpt.load_table(tmp_path, "t").items()) == {-1: 1}


def test_keys_of_several_columns(tf, tmp_path):
    def new():
        return tf.lookup.experimental.DenseHashTable("int64", "float32", -1.0, [0, 0], [0, 1], 4)

    keys, paths = tf.constant([[n, -n] for n in range(1, 13)], "int64"), []
    for half in (slice(0, 2), slice(2, 12)):
        (table := new()).insert(keys[half], tf.range(12.0)[half])
        paths.append(tf.train.Checkpoint(t=table).write(str(tmp_path / str(half.start))))
    merged = tfckpt.save(tmp_path / "merged", tfckpt.merge(paths))
    tf.train.Checkpoint(t=(table := new())).read(merged)
    assert table.lookup(keys).numpy().tolist() == list(range(12))
    assert tfckpt.load_table(merged, "t")["3,-3"] == 2


def sharded(stem, keys, count):
    """As TensorFlow Recommenders Addons names its shards."""
    tensors = {}
    for n in range(count):
        own = np.array([key for key in keys if key % count == n], np.int64)
        tensors[f"{stem}_mht_{n + 1}of{count}-keys"] = own
        tensors[f"{stem}_mht_{n + 1}of{count}-values"] = np.stack([own, -own], 1).astype("f")
    return tensors


def test_the_shards_of_recommender_add_ons():
    two, three = (sharded("user/user", [7, 2**40, 4, 3], count) for count in (2, 3))
    assert tfckpt.load_table(two, "user")[[2**40, 3]].tolist() == [[2**40, -(2**40)], [3, -3]]
    assert tfckpt.diff(two, three).same
    merged = tfckpt.merge([two, sharded("user/user", [9, 4, 10], 2)])
    assert_array_equal(np.sort(merged["user/user_mht_2of2-keys"]), [3, 7, 9])
    with pytest.raises(tfckpt.InvalidArgumentError, match="different numbers of shards"):
        tfckpt.merge([two, sharded("user/user", [9], 3)])


@pytest.mark.parametrize(
    "slot", ["Adam/v", "Ftrl_1/linear", "user-shadow/m", "ids/ids/accumulator"]
)
@pytest.mark.parametrize("scope", ["user", "net/user"])
def test_an_optimizers_tables_are_its_state(scope, slot):
    def table(name):
        return sharded(f"{name}/{name.replace('/', '_')}", [1, 2], 2)

    weights = table(scope) | table(f"{scope}_linear") | table(f"{scope}/linear")
    everything = weights | table(f"{scope}/{slot}")
    assert sorted(tfckpt.strip_optimizer(everything)) == sorted(weights)
    assert len(tfckpt.load_table(everything, scope)) == 2


def test_a_hash_table_is_not_resized_or_read_as_one_tensor(tmp_path):
    path = tfckpt.save(tmp_path / "m", {"t-keys": np.arange(3), "t-values": np.eye(3)})
    with pytest.raises(tfckpt.InvalidArgumentError, match="half of a hash table"):
        tfckpt.resize(path, {"t-values": 5})
    with pytest.raises(KeyError, match="load_table"):
        tfckpt.load_variable(path, "t")
