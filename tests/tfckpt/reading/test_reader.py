import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfckpt
from support.checkpoints import VALUE, assert_same, case_of, content, tf_load, tf_save
from tfckpt_formats.storage import local


@pytest.mark.parametrize("name", ["v2", "object", "saved_model/variables/variables"])
def test_code_for_tensorflows_reader_runs_unchanged(tf, samples, name):
    path = str(samples / name)
    ours, theirs = tfckpt.load_checkpoint(path), tf.train.load_checkpoint(path)
    assert tfckpt.list_variables(path) == tf.train.list_variables(path)
    assert ours.get_variable_to_shape_map() == theirs.get_variable_to_shape_map()
    for key, dtype in theirs.get_variable_to_dtype_map().items():
        mine = ours.get_variable_to_dtype_map()[key]
        assert (mine.name, mine.as_numpy_dtype) == (dtype.name, dtype.as_numpy_dtype)
        assert ours.has_tensor(key.encode())
        value = tfckpt.load_variable(path, key + ":0")
        assert type(value) is type(theirs.get_tensor(key))
        assert content(value) == content(theirs.get_tensor(key))


@pytest.mark.parametrize("name", ["v1/model.ckpt", "object"])
def test_debug_string_is_tensorflows(tf, samples, name):
    theirs = tf.train.load_checkpoint(str(samples / name)).debug_string()
    assert sorted(tfckpt.load_checkpoint(samples / name).debug_string().splitlines()) == sorted(
        theirs.splitlines()
    )


def test_the_samples_give_tensorflows_logits(samples):
    data = np.load(samples / "data.npz")
    for reader in (
        tfckpt.TensorSliceReader(samples / "v1/model.ckpt"),
        tfckpt.CheckpointReader(samples / "v2"),
    ):
        weights = tfckpt.load(reader)
        hidden = (
            weights["embedding"][data["ids"]].mean(1) @ weights["hidden/kernel"]
            + weights["hidden/bias"]
        )
        logits = hidden.clip(0) @ weights["output/kernel"] + weights["output/bias"]
        np.testing.assert_allclose(logits, data["logits"], atol=1e-5)


def test_a_reader_is_a_mapping_of_lazy_tensors(samples):
    with tfckpt.load_checkpoint(samples / "v2") as reader:
        stored = reader["embedding"]
        assert (len(reader), "nope" in reader, reader.get("nope")) == (22, False, None)
        assert (stored.shape, stored.dtype, stored.nbytes) == ((100, 16), np.float32, 6400)
        assert [part.start for part in stored.slices] == [(0, 0), (25, 0), (50, 0), (75, 0)]
        assert np.asarray(stored).shape == (100, 16)
        with pytest.raises(KeyError, match="Did you mean 'hidden/kernel'"):
            reader["hidden/kernle"]
    assert repr(stored) == "<StoredTensor 'embedding': float32 [100, 16] in 4 slices>"


def test_load_selects_and_names(samples):
    assert "_CHECKPOINTABLE_OBJECT_GRAPH" not in tfckpt.load(samples / "object")
    assert len(tfckpt.load(samples / "object", include="_CHECKPOINTABLE_OBJECT_GRAPH")) == 1
    named = tfckpt.load(
        samples / "object", include="*/kernel", exclude=["logits/*", "no*"], names="variable"
    )
    key = f"model/layer_with_weights-1/kernel{VALUE}"
    assert_same(named, {"hidden/kernel": tfckpt.load_variable(samples / "object", key)})
    with pytest.raises(tfckpt.NotFoundError, match="'nothing/\\*' matches no tensor"):
        tfckpt.load(samples / "object", include="nothing/*")


def test_colliding_variable_names_are_refused(corpus):
    with pytest.raises(tfckpt.InvalidArgumentError, match="collide.*'same_name'"):
        tfckpt.load(corpus / "conformance/tf2_object_graph", names="variable")


def test_mapped_arrays_are_read_only_views_that_outlive_a_save(tmp_path):
    path = tfckpt.save(
        tmp_path / "m", {"w": np.arange(9.0), "p": np.arange(4)}, partitions={"p": 2}
    )
    mapped = tfckpt.load(path, mmap=True)
    assert not (
        mapped["w"].flags.owndata or mapped["w"].flags.writeable or mapped["p"].flags.writeable
    )
    tfckpt.save(path, {"w": np.zeros(9)})
    assert_same(mapped, {"w": np.arange(9.0), "p": np.arange(4)})


@pytest.mark.parametrize("can_hold", [True, False])
def test_threads_share_a_reader(samples, monkeypatch, can_hold):
    monkeypatch.setattr(local, "_CAN_HOLD", can_hold and local._CAN_HOLD)
    for name in ("v1", "v2"):
        reader, expected = tfckpt.load_checkpoint(samples / name), tfckpt.load(samples / name)
        with ThreadPoolExecutor(8) as pool:
            values = list(pool.map(reader.get_tensor, list(reader) * 20))
        assert [content(v) for v in values] == [content(expected[key]) for key in list(reader) * 20]


def test_without_held_files_a_replacement_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "_CAN_HOLD", False)
    reader = tfckpt.load_checkpoint(tfckpt.save(tmp_path / "m", {"w": [1]}), verify=False)
    tfckpt.save(tmp_path / "m", {"w": [2]})
    with pytest.raises(tfckpt.DataLossError, match="replaced"):
        reader.get_tensor("w")


@pytest.mark.parametrize("format", ["v1", "v2"])
def test_a_pickled_reader_keeps_to_its_step(tmp_path, monkeypatch, format):
    monkeypatch.chdir(tmp_path)
    tfckpt.save("run/m-1", {"w": 1}, format=format)
    pickled = pickle.dumps(tfckpt.load_checkpoint("run"))
    tfckpt.save("run/m-2", {"w": 2}, format=format, update_state=True)
    monkeypatch.chdir("run")
    assert pickle.loads(pickled).get_tensor("w") == 1
    tfckpt.save("m-1", {"w": 3}, format=format)
    with pytest.raises(tfckpt.DataLossError, match="replaced"):
        pickle.loads(pickled)


def test_many_strings_of_every_length(tf, tmp_path):
    rng = np.random.default_rng(0)
    words = np.array(
        [rng.bytes(n) + b"\0" * (n % 2) for n in rng.geometric(0.2, 9000) - 1] + [b"x" * 300],
        object,
    )
    path = tf_save(tf, tmp_path / "m", {"words": words})
    assert_same(tfckpt.load(path), tf_load(tf, path))


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("tf2_keras2_adam", 14),
        ("tf2_keras2_adam_slots", 17),
        ("tf2_keras3_adam", 14),
        ("v2_saver_with_meta", 4),
    ],
)
def test_optimizer_state_is_told_from_weights(corpus, name, count):
    assert (
        len(tfckpt.load_checkpoint(case_of(corpus, f"conformance/{name}")[0]).listing().optimizer)
        == count
    )


def test_a_slot_needs_its_variable():
    names = [
        "w",
        "w/Adam",
        "Adamant/kernel",
        "x/Adam",
        "w/ExponentialMovingAverage",
        "train/w/RMSProp_1",
        "w_slot_v",
        "train/beta1_power",
    ]
    found = tfckpt.select(dict.fromkeys(names, np.zeros(2))).listing().optimizer
    assert found == {"w/Adam", "train/w/RMSProp_1", "w_slot_v", "train/beta1_power"}


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("tfckpt.list_variables(path)", "numpy google.protobuf"),
        ("tfckpt.convert(path, out)", "ml_dtypes h5py fsspec rich tfckpt.eager tensorflow"),
    ],
)
def test_only_what_is_needed_is_imported(samples, tmp_path, code, unwanted):
    program = f"import sys, tfckpt; path, out = sys.argv[1:]; {code}; print(*sys.modules)"
    command = [
        sys.executable,
        "-c",
        program,
        samples / "v2/model.ckpt-300",
        tmp_path / "m.safetensors",
    ]
    imported = subprocess.check_output(command, text=True).split()
    assert "tfckpt.reading.reader" in imported
    assert set(imported).isdisjoint(unwanted.split())


def test_a_state_file_that_is_behind_is_warned_of(tmp_path):
    for step in (1, 2):
        tfckpt.save(tmp_path / f"model-{step}", {"step": step})
    with pytest.warns(tfckpt.CheckpointWarning, match="though model-2 is there too"):
        assert tfckpt.load(tmp_path)["step"] == 1


def test_keras_metrics_keep_their_keys_where_names_collide(tf, tmp_path):
    weight = tf.Variable([1.0], name="kernel")
    counts = [tf.train.Checkpoint(count=tf.Variable(n, name="count")) for n in (3.0, 4.0)]
    root = tf.train.Checkpoint(w=weight, keras_api=tf.train.Checkpoint(metrics=counts))
    loaded = tfckpt.load(root.write(str(tmp_path / "m")), names="variable")
    keys = [f"keras_api/metrics/{n}/count/.ATTRIBUTES/VARIABLE_VALUE" for n in (0, 1)]
    assert {name: value.sum() for name, value in loaded.items()} == {
        "kernel": 1,
        keys[0]: 3,
        keys[1]: 4,
    }


def test_load_strips_the_optimizer(samples):
    names = tfckpt.load(samples / "v2", include="embedding*", strip_optimizer=True)
    assert list(names) == ["embedding"]
