"""Random chains of edits, from every format to every other.

The values are NumPy's. Whatever else the source held is in the result, as the format's own library
sees it, or else is named in a note.
"""

import io
import json
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import tfckpt
from support.checkpoints import tf_load, tf_save

SHAPES = {"enc/w": (6, 4), "enc/b": (4,), "head/w": (4, 2), "enc/w/Adam": (6, 4), "step": ()}
TARGETS = {
    "v2": "",
    "v1": "",
    "hdf5": ".h5",
    "npz": ".npz",
    "safetensors": ".safetensors",
    "torch": ".pt",
}
CHAINS = 4  # For each pair of formats.


class Sources:
    """Each method has a format's own library write the values, and something besides.

    It returns the path, and the words by which a note would name those things.
    """

    def __init__(self, tf, torch, samples):
        self.tf, self.torch, self.samples = tf, torch, samples

    def v2(self, folder, values, version="v2"):
        shutil.copy(self.samples / "v2/model.ckpt-300.meta", folder / "source.meta")
        return tf_save(self.tf, folder / "source", values, version), ["source.meta"]

    def v1(self, folder, values):
        return self.v2(folder, values, "v1")

    def saved_model(self, folder, values):
        (folder / "variables").mkdir()
        shutil.copy(self.samples / "saved_model/saved_model.pb", folder)
        tf_save(self.tf, folder / "variables/variables", values)
        return folder, ["graph of the SavedModel"]

    def frozen(self, folder, values):
        with self.tf.Graph().as_default() as graph:
            constants = [self.tf.constant(value, name=name) for name, value in values.items()]
            self.tf.identity(constants[0])
        (folder / "frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
        return folder / "frozen.pb", ["frozen graph"]

    def hdf5(self, folder, values):
        (folder / "source.h5").write_bytes(hdf5_bytes(values))
        return folder / "source.h5", ["licence", "units"]

    def keras(self, folder, values):
        with zipfile.ZipFile(folder / "source.keras", "w") as archive:
            archive.writestr("metadata.json", "{}")
            archive.writestr("config.json", "{}")
            archive.writestr("model.weights.h5", hdf5_bytes(values))
        return folder / "source.keras", ["licence", "units", "config.json"]

    def npz(self, folder, values):
        np.savez(folder / "source.npz", **values)
        with zipfile.ZipFile(folder / "source.npz", "a") as archive:
            archive.writestr("README", "kept")
        return folder / "source.npz", ["README"]

    def safetensors(self, folder, values, name="source.safetensors"):
        from safetensors.numpy import save_file

        save_file(values, folder / name, {"adapter": "kept"})
        return folder / name, ["adapter"]

    def shards(self, folder, values):
        files = {key: f"part{number % 2}.safetensors" for number, key in enumerate(values)}
        for name in set(files.values()):
            self.safetensors(folder, {k: v for k, v in values.items() if files[k] == name}, name)
        index = folder / "source.safetensors.index.json"
        index.write_text(json.dumps({"metadata": {"revision": "kept"}, "weight_map": files}))
        return index, ["adapter", "revision"]

    def pytorch(self, folder, values):
        state = {key: self.torch.from_numpy(value) for key, value in values.items()}
        self.torch.save(state | {"epoch": "kept"}, folder / "source.pt")
        return folder / "source.pt", ["epoch"]


SOURCES = [name for name in vars(Sources) if not name.startswith("_")]


def hdf5_bytes(values):
    with h5py.File(content := io.BytesIO(), "w") as file:
        file.update(values)
        file.attrs["licence"] = file["step"].attrs["units"] = "kept"
    return content.getvalue()


def opened(tf, torch, path, format):
    """The arrays of a result, and the names of what else it has kept, without tfckpt."""
    if format in ("v1", "v2"):
        stem = path.partition("-?????")[0]
        return tf_load(tf, path), {"source.meta"} if Path(f"{stem}.meta").exists() else set()
    if path.endswith(".json"):
        index = json.loads(Path(path).read_text())
        files = {str(Path(path).with_name(name)) for name in index["weight_map"].values()}
        shards = [opened(tf, torch, file, format) for file in files]
        arrays = {key: value for found, _ in shards for key, value in found.items()}
        return arrays, set.intersection(*(kept for _, kept in shards)) | kept_in(index["metadata"])
    if format == "safetensors":
        from safetensors import safe_open

        with safe_open(path, "np") as file:
            return {key: file.get_tensor(key) for key in list(file.keys())}, kept_in(
                file.metadata()
            )
    if format == "torch":
        state = torch.load(path, weights_only=True)
        return {k: v.numpy() for k, v in state.items() if torch.is_tensor(v)}, kept_in(state)
    if format == "npz":
        with np.load(path) as file:
            arrays = {k: v for k, v in file.items() if k not in ("README", "__tfckpt__")}
            return arrays, kept_in(file)
    with h5py.File(path) as file:
        nodes = [file]
        file.visititems(lambda _, node: nodes.append(node))
        datasets = [node for node in nodes if isinstance(node, h5py.Dataset)]
        arrays = {node.name[1:].replace("%2F", "/"): node[()] for node in datasets}
        return arrays, set().union(*(kept_in(node.attrs) for node in nodes))


def kept_in(mapping):
    texts = {key: value for key, value in mapping.items() if isinstance(value, str | bytes)}
    return {key for key, value in texts.items() if value in ("kept", b"kept")}


def a_weight(rng, values):
    return str(rng.choice([key for key in values if values[key].ndim and "Adam" not in key]))


# Each edit gives tfckpt's result and NumPy's.
def select(rng, source, values):
    if sum(bool(value.ndim) for value in values.values()) < 3:
        return source, values
    key = a_weight(rng, values)
    kept = {k: v for k, v in values.items() if not k.startswith(key)}
    return tfckpt.select(source, exclude=f"{key}*"), kept


def strip(rng, source, values):
    return tfckpt.strip_optimizer(source), {k: v for k, v in values.items() if "Adam" not in k}


def rename(rng, source, values):
    old = str(rng.choice([key.partition("/")[0] for key in values]))
    new = str(rng.choice([f"{old}x", f"n{rng.integers(1 << 30)}/{old}"]))
    names = {k: new + k.removeprefix(old) if k.split("/")[0] == old else k for k in values}
    renamed = tfckpt.rename(source, {f"^{old}(?=/|$)": new})
    return renamed, {names[key]: value for key, value in values.items()}


def cast(rng, source, values):
    dtype = str(rng.choice(["float32", "float64"]))
    floats = {key: value.astype(dtype) for key, value in values.items() if value.ndim}
    return tfckpt.cast(source, dtype), values | floats


def resize(rng, source, values):
    key, added = a_weight(rng, values), int(rng.integers(1, 4))
    rows = {key: values[key].mean(0, np.float64)}
    rows |= {slot: np.zeros_like(rows[key]) for slot in values if slot == f"{key}/Adam"}
    grown = {k: np.array([*values[k], *[row] * added], values[k].dtype) for k, row in rows.items()}
    return tfckpt.resize(source, {key: len(values[key]) + added}), values | grown


def partition(rng, source, values):
    spec = int(rng.integers(1, 4)), int(rng.integers(-1, 1))
    return tfckpt.partition(source, {a_weight(rng, values): spec}), values


def merge(rng, source, values):
    more = {f"more{rng.integers(1 << 30)}": rng.random(3)}
    return tfckpt.merge([source, more, source][:: rng.choice([-1, 1])]), values | more


def average(rng, source, values):
    other = {key: value * 3 if value.ndim else value for key, value in values.items()}
    mean = {key: value * 2 if value.ndim else value for key, value in values.items()}
    return tfckpt.average([source, other][:: rng.choice([-1, 1])]), mean


EDITS = [select, strip, rename, cast, resize, partition, merge, average]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("source", SOURCES)
def test_chains(tf, torch, safetensors, samples, tmp_path, source, target):
    rng = np.random.default_rng([SOURCES.index(source), list(TARGETS).index(target)])
    first = {key: rng.random(shape, np.float32) for key, shape in SHAPES.items() if shape}
    first["step"] = np.array(7)
    if source in ("hdf5", "keras"):
        del first["enc/w/Adam"]  # A dataset cannot be a group too.
    (folder := tmp_path / "source").mkdir()
    path, besides = getattr(Sources(tf, torch, samples), source)(folder, first)
    for length in range(CHAINS):
        edited, values = path, first
        for edit in (chain := rng.choice(EDITS, 2 * length)):
            edited, values = edit(rng, edited, values)
        in_shards = target not in ("hdf5", "npz") and length and rng.random() < 0.5
        done = tfckpt.convert(
            edited,
            tmp_path / f"{length}{TARGETS[target]}",
            format=target,
            max_shard_size=64 if in_shards else None,
            sync=False,
        )
        arrays, kept = opened(tf, torch, done.path, target)
        assert sorted(arrays) == sorted(values), chain
        for key, value in values.items():
            np.testing.assert_allclose(arrays[key], value, 1e-6, err_msg=key, strict=True)
        for word in besides:
            assert (word in kept) != (word in " ".join(done.notes)), (word, chain, done.notes)
        if not length and target == {"pytorch": "torch"}.get(source, source):
            assert (kept, done.notes) == (set(besides), [])
