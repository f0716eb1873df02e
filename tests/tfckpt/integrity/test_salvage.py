"""What is salvaged is right, what is lost is said, and the source stays as it was."""

import json
import os
import shutil

import numpy as np
import pytest

import tfckpt
from support.checkpoints import VALUE, assert_same, case_of, files_in, flip, tf_load, tf_save
from support.damage import DATA, blocks_of, overwrite, save_many, weights
from support.platforms import needs_posix
from tfckpt_formats.core.slice_messages import slice_key_owner

GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


@pytest.fixture
def salvaged(tmp_path_factory):
    def run(path, **options):
        folder = os.path.dirname(path)
        before = files_in(folder)
        result = tfckpt.salvage(path, tmp_path_factory.mktemp("out") / "m", **options)
        assert files_in(folder) == before
        assert tfckpt.verify(result.path).ok
        return result, tfckpt.load(result.path)

    return run


def without(values, names):
    return {name: values[name] for name in values.keys() - set(names)}


def test_tensorflow_reads_the_survivors(tf, tmp_path, salvaged):
    prefix = tf_save(tf, tmp_path / "m", weights())
    flip(prefix + DATA, 1300)
    result, _ = salvaged(prefix)
    assert (result.lost, result.complete) == (["layer_01/w"], False)
    assert_same(tf_load(tf, result.path), without(weights(), result.lost))


def test_gaps_are_filled_only_with_sound_and_fitting_values(tmp_path, salvaged):
    old = weights(seed=1) | {"layer_02/w": np.zeros(7, "f4"), "removed": np.ones(1)}
    older, prefix = tfckpt.save(tmp_path / "m-1", old), tfckpt.save(tmp_path / "m-2", weights())
    for at in (0, 1200, 2400):
        flip(prefix + DATA, at)
    flip(older + DATA, 1200)
    result, values = salvaged(prefix, older=older)
    assert (result.filled, result.lost) == (["layer_00/w"], ["layer_01/w", "layer_02/w"])
    assert_same(values, without(weights(), result.lost) | {"layer_00/w": old["layer_00/w"]})


def test_one_bad_slice_of_a_partitioned_variable(tmp_path, salvaged):
    new, old = np.arange(40.0).reshape(8, 5), -np.ones((8, 5))
    prefix = tfckpt.save(tmp_path / "m", {"e": new, "z": [1]}, partitions={"e": 4})
    older = tfckpt.save(tmp_path / "old", {"e": old}, partitions={"e": (2, 1)})
    flip(prefix + DATA, 100)
    result, values = salvaged(prefix)
    assert (result.lost, result.parts, list(values)) == (["e"], {"e": ["[2:4, 0:5]"]}, ["z"])
    kept = {f"e[{n}:{n + 2}, 0:5]": new[n : n + 2] for n in (0, 4, 6)}
    assert_same(salvaged(prefix, keep_slices=True)[1], kept | {"z": [1]})
    new[2:4] = -1
    assert_same(salvaged(prefix, older=older)[1], {"e": new, "z": [1]})


@pytest.mark.parametrize("block", [0, 1, -1])
@pytest.mark.parametrize("footer", ["kept", "cut"])
@pytest.mark.parametrize("damage", [b"\xaa", b"\xff" * 3000])
def test_the_sound_blocks_of_an_index(tmp_path, salvaged, block, footer, damage):
    prefix, values = save_many(tmp_path / "m")
    handle, keys = blocks_of(prefix + ".index")[block]
    overwrite(prefix + ".index", handle.offset + 1, damage)
    if footer == "cut":
        os.truncate(prefix + ".index", os.path.getsize(prefix + ".index") - 60)
    result, found = salvaged(prefix)
    assert_same(found, without(values, map(bytes.decode, keys)))
    assert not result.complete


def test_an_older_save_names_what_a_lost_block_held(tmp_path, salvaged):
    prefix, values = save_many(tmp_path / "m")
    older, old = save_many(tmp_path / "old", seed=1)
    handle, keys = blocks_of(prefix + ".index")[1]
    flip(prefix + ".index", handle.offset + 50)
    result, found = salvaged(prefix, older=older)
    assert (result.filled, result.complete) == (list(map(bytes.decode, keys)), True)
    assert_same(found, values | {name: old[name] for name in result.filled})


def test_a_snappy_index_without_its_footer(corpus, tmp_path, salvaged):
    path, expected = case_of(corpus, "conformance/reencoded_snappy_index")
    shutil.copytree(os.path.dirname(path), tmp_path / "c", copy_function=shutil.copyfile)
    prefix = str(tmp_path / "c" / expected["checkpoint"])
    os.truncate(prefix + ".index", os.path.getsize(prefix + ".index") - 20)
    result, found = salvaged(prefix)
    assert result.complete
    assert_same(found, tfckpt.load(path))


@pytest.fixture
def v1_values():
    """The first tensor fills the first block, which also has the listing."""
    return {
        "a": np.ones(70_000, "f4"),
        "int": np.array([1, 2], "i2"),
        "matrix": np.arange(6.0).reshape(2, 3),
        "scalar": np.array(7, "i8"),
        "vector": np.array([b"x", b"yz"], object),
    }


@pytest.mark.parametrize(
    ("at", "damage", "lost"),
    [(9000, b"\1", ["a", "int"]), (4, b"\xff" * 400, ["int", "matrix"])],
    ids=["listing legible", "listing gone"],
)
def test_a_v1_file_whose_first_block_is_damaged(tmp_path, salvaged, v1_values, at, damage, lost):
    path = tfckpt.save(tmp_path / "m", v1_values, format="v1")
    overwrite(path, at, damage)
    result, found = salvaged(path)
    assert result.lost == lost
    assert_same(found, without(v1_values, ["a", *lost]))
    # An older save tells dtypes and shapes, so that the newer values are kept.
    old = {name: value + value for name, value in v1_values.items() if value.ndim}
    result, found = salvaged(path, older=old)
    assert result.filled == ["a"]
    assert_same(found, v1_values | {"a": old["a"]})


def test_a_truncated_v1_file(tf, tmp_path, salvaged):
    values = weights(size=40_000)
    path = tf_save(tf, tmp_path / "m", values, "v1")
    blocks = blocks_of(path)
    os.truncate(path, blocks[3][0].offset + 1000)
    result, found = salvaged(path)
    assert result.lost == [slice_key_owner(key) for _, keys in blocks[3:] for key in keys]
    assert_same(found, without(values, result.lost))


def test_a_missing_v1_shard_is_filled(tmp_path, salvaged):
    new, old = {"e": np.arange(300.0)}, {"e": -np.ones(300)}
    pattern = tfckpt.save(tmp_path / "m", new, format="v1", max_shard_size=800)
    os.remove(tmp_path / "m-00001-of-00003")
    new["e"][100:200] = -1
    assert_same(salvaged(pattern, older=old)[1], new)


def test_tensorflow_restores_the_objects_that_survive(tf, tmp_path, salvaged):
    saved = tf.train.Checkpoint(a=tf.Variable([1.0, 2.0]), b=tf.Variable([3.0]))
    prefix = saved.write(str(tmp_path / "m"))
    flip(prefix + DATA, 0)
    result, _ = salvaged(prefix)
    assert result.lost == ["a" + VALUE]
    restored = tf.train.Checkpoint(b=tf.Variable([0.0]))
    restored.read(result.path).assert_consumed()
    assert restored.b.numpy() == 3


def test_a_lost_object_graph_is_said(samples, tmp_path, salvaged):
    prefix = str(shutil.copytree(samples / "object", tmp_path / "c") / "ckpt-1")
    flip(prefix + DATA, -10)
    result, _ = salvaged(prefix)
    assert result.lost == [GRAPH]
    assert "object graph" in result.notes[0]
    assert salvaged(prefix, older=samples / "object")[0].filled == [GRAPH]


@pytest.mark.parametrize(
    "target", ["m", "m.index", pytest.param("link/m", marks=needs_posix("symbolic links")), "old"]
)
def test_no_source_is_replaced_even_by_force(tmp_path, target):
    prefix, older = (tfckpt.save(tmp_path / name, weights()) for name in ("m", "old"))
    if target.startswith("link"):
        (tmp_path / "link").symlink_to(tmp_path)
    with pytest.raises(tfckpt.InvalidArgumentError, match="only reads"):
        tfckpt.salvage(prefix, tmp_path / target, older=older, force=True)


def test_the_command(cli, tmp_path):
    prefix, older = (tfckpt.save(tmp_path / name, weights()) for name in ("m", "old"))
    flip(prefix + DATA, 0)
    result = cli("salvage", prefix, tmp_path / "a.npz")
    assert (result.exit_code, len(np.load(tmp_path / "a.npz")["layer_01/w"])) == (1, 300)
    assert "layer_00/w\tlost" in result.stdout
    assert cli("salvage", prefix, tmp_path / "a.npz").exit_code == 2
    result = cli("salvage", prefix, tmp_path / "b", "--from", older, "--json")
    assert (result.exit_code, json.loads(result.stdout)["filled"]) == (0, ["layer_00/w"])
    os.remove(prefix + DATA)
    assert "nothing can be salvaged" in cli("salvage", prefix, tmp_path / "c").stderr
    assert not list(tmp_path.glob("c.*"))


def test_a_result_of_only_older_values_says_so(tmp_path):
    older, newer = (tfckpt.save(tmp_path / name, {"w": np.arange(9.0)}) for name in "ab")
    flip(f"{newer}.data-00000-of-00001", 3)
    result = tfckpt.salvage(newer, tmp_path / "out/m", older=older)
    assert "all values are the older ones" in result.notes[0]
