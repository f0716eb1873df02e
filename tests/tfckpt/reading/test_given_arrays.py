"""`load(..., out=)`."""

import numpy as np
import pytest

import tfckpt

RANDOM = np.random.default_rng(0)
VALUES = {
    "large": RANDOM.random((700, 600), np.float32),  # More than one step of a read.
    "small": RANDOM.integers(9, size=(3, 4)),
    "scalar": np.array(2.5),
    "empty": np.zeros((0, 3), np.float32),
    **{f"many/{n}": np.full(2, n, np.int32) for n in range(70)},
}


@pytest.fixture(scope="module")
def bundle(tf, tmp_path_factory):
    prefix = str(tmp_path_factory.mktemp("bundle") / "model")
    slices = [(name, "", value) for name, value in VALUES.items() if name != "large"]
    slices += [("large", f"700 600 -:{n},300", VALUES["large"][:, n : n + 300]) for n in (0, 300)]
    names, places, values = zip(*slices, strict=True)
    tf.raw_ops.SaveV2(prefix=prefix, tensor_names=names, shape_and_slices=places, tensors=values)
    return prefix


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("suffix", ["", ".safetensors", ".npz", ".h5"])
def test_fills_the_given_arrays(bundle, tmp_path, suffix, order):
    if suffix:
        tfckpt.convert(bundle, bundle := tmp_path / f"model{suffix}")
    out = {name: np.zeros_like(value, order=order) for name, value in VALUES.items()}
    loaded = tfckpt.load(bundle, out=out)
    for name, value in VALUES.items():
        assert loaded[name] is out[name]
        np.testing.assert_array_equal(out[name], value, strict=True)


def test_out_chooses_the_tensors(bundle):
    out = {"small": np.zeros((3, 4), int), "new_head": np.ones(2)}
    assert list(tfckpt.load(bundle, out=out, exclude="new_*")) == ["small"]
    assert set(tfckpt.load(bundle, out=out, exclude="new_*", include="s*")) == {"small", "scalar"}
    assert tfckpt.load(bundle, out={}) == {}


def test_takes_variable_names(samples):
    kernel = np.zeros((16, 32), np.float32)
    tfckpt.load(samples / "object", out={"hidden/kernel": kernel})
    np.testing.assert_array_equal(kernel, tfckpt.load_variable(samples / "object", "hidden/kernel"))


@pytest.mark.parametrize(
    ("name", "target", "message"),
    [
        ("small", np.zeros((4, 3), int), r"is int64 \[4, 3\], but the tensor is int64 \[3, 4\]"),
        ("small", np.zeros((3, 4), ">i8"), "is >i8"),
        ("small", np.zeros((3, 4)), "tfckpt.cast"),
        ("small", np.broadcast_to(0, (3, 4)), "read-only"),
        ("small", [[0] * 4] * 3, "is a list"),
        ("smal", np.zeros((3, 4), int), "no tensor 'smal'"),
    ],
)
def test_a_misfit_changes_no_array(bundle, name, target, message):
    first = np.zeros(2, np.int32)
    with pytest.raises(tfckpt.CheckpointError, match=message):
        tfckpt.load(bundle, out={"many/5": first, name: target})
    assert not first.any()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_fills_a_torch_module_with_tied_weights(torch, tmp_path, dtype):
    def network():
        layers = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5))
        layers[1].weight = layers[0].weight
        return layers.to(getattr(torch, dtype))

    trained, fresh = network(), network()
    torch.save(trained.state_dict(), tmp_path / "model.pt")
    tfckpt.load(tmp_path / "model.pt", out=fresh.state_dict(keep_vars=True))
    torch.testing.assert_close(fresh.state_dict(), trained.state_dict(), rtol=0, atol=0)


def test_refuses_torch_tensors_that_cannot_be_filled(torch, bundle):
    with pytest.raises(tfckpt.InvalidArgumentError, match="not a plain tensor on the CPU"):
        tfckpt.load(bundle, out={"small": torch.zeros(3, 4, dtype=torch.int64, device="meta")})
    with pytest.raises(tfckpt.InvalidArgumentError, match="broadcast"):
        tfckpt.load(bundle, out={"small": torch.zeros(4, dtype=torch.int64).expand(3, 4)})


def test_shared_memory_needs_equal_tensors(bundle):
    both = np.zeros((2, 2), np.int32)
    tfckpt.load(bundle, out={"many/1": both[:, 0], "many/2": both[:, 1]})
    assert both.tolist() == [[1, 2], [1, 2]]
    with pytest.raises(tfckpt.InvalidArgumentError, match="shares its memory"):
        tfckpt.load(bundle, out={"many/1": both[0], "many/2": both[0]})


def test_damage_is_still_found(tmp_path):
    tfckpt.save(tmp_path / "model", {"w": np.ones(4, np.float32)})
    (tmp_path / "model.data-00000-of-00001").write_bytes(bytes(range(16)))
    with pytest.raises(tfckpt.DataLossError, match="checksum"):
        tfckpt.load(tmp_path / "model", out={"w": np.zeros(4, np.float32)})
