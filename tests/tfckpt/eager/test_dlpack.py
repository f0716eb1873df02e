import gc
import weakref

import numpy as np
import pytest

import tfckpt
from tfckpt import eager

MATRIX = np.arange(12, dtype=np.float32).reshape(3, 4)


def churn():
    """Collect, and reuse freed memory, so that a dangling pointer would show."""
    gc.collect()
    return [np.full(MATRIX.shape, -1, np.float32) for _ in range(100)]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "complex64"])
@pytest.mark.parametrize("key", [np.s_[...], np.s_[::2, 1:], np.s_[0, 0, ...]], ids=str)
def test_numpy_shares_memory_both_ways(dtype, key):
    source = MATRIX.astype(dtype)[key]
    back = np.from_dlpack(eager.from_dlpack(source))
    np.testing.assert_array_equal(back, source, strict=True)
    assert np.shares_memory(back, source)
    assert not back.flags.writeable


def test_the_producer_lives_exactly_as_long_as_its_consumers():
    source = MATRIX.copy()
    alive, tensor = weakref.ref(source), eager.from_dlpack(source)
    unused, array = tensor.__dlpack__(max_version=(1, 0)), np.from_dlpack(tensor)
    del source, tensor, unused
    assert alive() is not None
    del array
    assert alive() is None


@pytest.mark.parametrize("dtype", ["float32", "int64", "bfloat16", "float8_e4m3fn"])
def test_torch_shares_memory_both_ways(torch, dtype):
    ours = eager.constant(MATRIX.astype(np.int64), dtype)
    address, theirs = ours.debug_info()["address"], torch.from_dlpack(ours)
    del ours
    churn()
    assert (theirs.dtype, theirs.data_ptr()) == (getattr(torch, dtype), address)
    assert theirs.float().tolist() == MATRIX.tolist()

    strided = theirs.clone().T[1:]
    address, ours = strided.data_ptr(), eager.from_dlpack(strided)
    del strided
    churn()
    assert (ours.dtype, ours.debug_info()["address"]) == (dtype, address)
    assert ours.numpy().astype(float).tolist() == MATRIX.T[1:].tolist()


def test_a_reversed_view_reaches_torch(torch):
    assert torch.from_dlpack(eager.constant(MATRIX)[::-1]).tolist() == MATRIX[::-1].tolist()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_tensorflow_shares_memory_both_ways(tf, dtype):
    dlpack, ours = tf.experimental.dlpack, eager.constant(MATRIX, dtype)
    theirs = dlpack.from_dlpack(ours.__dlpack__())
    assert np.shares_memory(eager.from_dlpack(theirs).numpy(), ours.numpy())
    del ours
    churn()
    doubled = theirs + theirs
    ours = eager.from_dlpack(dlpack.to_dlpack(doubled))
    del doubled
    churn()
    assert (ours.dtype, ours.numpy().tolist()) == (dtype, (2 * MATRIX).tolist())


@pytest.mark.parametrize("key", [np.s_[1:], np.s_[:, ::-2]], ids=["unaligned", "strided"])
def test_tensorflow_can_compute_on_a_view(tf, key):
    theirs = tf.experimental.dlpack.from_dlpack(eager.constant(MATRIX)[key].__dlpack__())
    np.testing.assert_array_equal(tf.square(theirs), MATRIX[key] ** 2)


def test_a_mapped_tensor_is_copied_only_for_an_unversioned_consumer(tmp_path):
    mapped = eager.load(tfckpt.save(tmp_path / "model", {"w": MATRIX}), mmap=True)["w"]
    assert np.shares_memory(np.from_dlpack(mapped), mapped.numpy())
    copy = eager.from_dlpack(mapped.__dlpack__()).numpy()
    assert copy.tolist() == MATRIX.tolist()
    assert not np.shares_memory(copy, mapped.numpy())
    with pytest.raises(BufferError):
        mapped.__dlpack__(copy=False)


def test_what_cannot_cross_is_refused():
    with pytest.raises(BufferError, match="string"):
        eager.constant("text").__dlpack__()
    capsule = MATRIX.__dlpack__()
    eager.from_dlpack(capsule)
    for source in (capsule, [1, 2]):
        with pytest.raises(TypeError, match="capsule"):
            eager.from_dlpack(source)
