"""Random checkpoints come through random chains of formats and partitions unchanged."""

import numpy as np
from hypothesis import given, settings, strategies as st

import tfckpt
from support.checkpoints import assert_same
from tfckpt_formats import dtypes

NAMES = st.sampled_from(
    ["a", "a/b", "a/b/c", "A", "..", "x.npy", "größe", "nul\0in", "*", "[0]"]
) | st.text(min_size=1, max_size=5)
STEPS = st.tuples(
    st.sampled_from(["v1", "v2", "hdf5", "npz", "safetensors"]),
    st.none() | st.tuples(st.integers(1, 4), st.integers(0, 1)),
    st.none() | st.integers(16, 200),
)


@st.composite
def tensors(draw):
    dtype = draw(st.sampled_from([each for each in dtypes.ALL if each.is_numpy_compatible]))
    shape = draw(st.lists(st.integers(0, 5), max_size=3))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    if dtype is dtypes.string:
        words = [rng.bytes(n) + b"\0" * (n % 2) for n in rng.integers(0, 5, int(np.prod(shape)))]
        return np.array(words, object).reshape(shape)
    return np.asarray(rng.integers(0, 100, shape)).astype(dtype.numpy)


@settings(max_examples=120)
@given(st.dictionaries(NAMES, tensors(), max_size=5), st.lists(STEPS, min_size=1, max_size=4))
def test_chain(tmp_path_factory, values, steps):
    values = {"matrix": np.arange(30.0).reshape(5, 6)} | values
    source, folder = values, tmp_path_factory.mktemp("chain")
    for number, (format, partition, shard_size) in enumerate(steps):
        result = tfckpt.convert(
            source,
            folder / f"step{number}x",
            format=format,
            partitions=partition and {"matrix": partition, "[!/]*": partition},
            max_shard_size=shard_size if format in ("v1", "v2", "safetensors") else None,
            skip_unsupported=True,
            sync=False,
        )
        assert not (result.skipped and format in ("v2", "hdf5"))
        source, values = result.path, {n: v for n, v in values.items() if n not in result.skipped}
        assert_same(tfckpt.load(source), values)
