import mmap
import operator
import pickle
import subprocess
import sys

import numpy as np
import pytest

from tfckpt import eager

ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
VALUES = [
    1, 2**40, 1.5, True, 1j, "é", b"a\0", [1, 2], [1, 2.5], [[True]], [], ["a", b"b"], range(3),
    np.float64(1), np.arange(3), np.array(["a", "bc"]), [np.float64(1)],
]  # fmt: skip


@pytest.mark.parametrize("value", VALUES, ids=repr)
def test_constants_are_what_tensorflow_makes(tf, value):
    ours, theirs = eager.constant(value), tf.constant(value)
    assert (ours.dtype.name, ours.shape) == (theirs.dtype.name, tuple(theirs.shape))
    assert np.asarray(ours).tolist() == np.asarray(theirs.numpy(), object).tolist()


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(1.5, "int32"), (300, "uint8"), (-1, "uint32"), (2**31, "int32"), (1j, "float32"),
     ("a", "float32"), (1, "string"), (1, "bool"), (None, None), ([[1], [1, 2]], None),
     ([1, "a"], None), (eager.constant(1), "float32")],
    ids=repr,
)  # fmt: skip
def test_a_constant_never_loses_its_meaning(value, dtype):
    with pytest.raises(eager.OpError):
        eager.constant(value, dtype)


def test_a_constant_takes_a_shape():
    assert eager.constant(7, shape=[2, 1]).numpy().tolist() == [[7], [7]]
    assert eager.constant([1, 2], shape=[2, 1]).numpy().tolist() == [[1], [2]]
    with pytest.raises(eager.OpError, match="3 elements"):
        eager.constant([1, 2, 3], shape=[2, 2])


def test_a_tensor_is_immutable():
    source = np.ones(3, np.float32)
    tensors = [eager.constant(source), eager.execute("Identity", source)]
    source[0] = 5
    for tensor in tensors:
        with pytest.raises(ValueError, match="read-only"):
            tensor.numpy()[1] = 5
        with pytest.raises(TypeError):
            tensor[1] = 5
        np.array(tensor)[2] = 5
        assert tensor.numpy().tolist() == [1, 1, 1]


@pytest.mark.parametrize("name", [*ARITHMETIC, "lt", "le", "gt", "ge", "eq", "ne"])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_operators_match_tensorflow(tf, name, dtype):
    apply = getattr(operator, name)
    x, y = np.array([[7, 2], [3, 4]], dtype), np.array([2, 3], dtype)

    def results(constant):
        a, b = constant(x), constant(y)
        return [apply(a, b), apply(a, 2), apply(2, b), apply(x, b)]

    for ours, theirs in zip(results(eager.constant), results(tf.constant), strict=True):
        assert ours.dtype.name == theirs.dtype.name
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-6)


def test_unary_logical_and_matrix_operators():
    flags, bits = eager.constant([True, False]), eager.constant([6, -3])
    assert ((flags & True) | ~flags ^ flags).numpy().tolist() == [True, True]
    assert ((bits & 3) | (bits ^ 1)).numpy().tolist() == [7, -3]
    assert abs(-bits).numpy().tolist() == [6, 3]
    assert float(abs(eager.constant(3 + 4j))) == 5
    batch = np.arange(12.0).reshape(3, 2, 2)
    np.testing.assert_array_equal(eager.constant(batch) @ batch[0], batch @ batch[0])


KEYS = [
    1, -1, (), np.s_[1:], np.s_[::-1, 1], np.s_[..., None, 0], np.s_[None, :, -2:9:2],
    np.s_[: 10**30], [1, 0, 1], [], np.s_[:, [2, 0]], np.s_[1:, ..., np.array([[3], [0]])],
    np.array([True, False]), np.arange(6).reshape(2, 3) > 2, np.int64(1),
]  # fmt: skip


@pytest.mark.parametrize("key", KEYS, ids=repr)
@pytest.mark.parametrize("make", [eager.constant, eager.Variable])
def test_indexing_matches_numpy(make, key):
    array = np.arange(24.0).reshape(2, 3, 4)
    np.testing.assert_array_equal(make(array)[key].numpy(), array[key], strict=True)


@pytest.mark.parametrize("key", [2, (0, 0, 0), 1.5, "a", [5], ([0], [0]), [True], np.s_[::0]])
def test_a_wrong_index_is_refused(key):
    with pytest.raises(eager.OpError):
        eager.constant([[1, 2], [3, 4]])[key]


def test_tensors_index_and_iterate():
    x, one = eager.constant([10, 20, 30]), eager.constant(1)
    assert (int(x[one]), x[one:].numpy().tolist(), "abc"[one]) == (20, [20, 30], "b")
    assert [int(each) for each in x] == [10, 20, 30]
    assert f"{eager.constant(0.25):.1%}" == "25.0%"
    with pytest.raises(TypeError):
        len(one)


def test_a_repr_is_one_line_and_leaves_large_values_out():
    assert (
        repr(eager.constant([[1, 2], [3, 4]])) == "<Tensor int32[2, 2] on CPU:0: [[1, 2], [3, 4]]>"
    )
    large = eager.constant(np.zeros((100, 100)))
    assert repr(large) == "<Tensor float64[100, 100] on CPU:0>"
    assert large.debug_info()["bytes"] == 80_000
    assert len(repr(eager.constant("x" * 10_000))) < 100


def test_tensors_and_variables_pickle():
    tensor, variable = pickle.loads(pickle.dumps([eager.constant([1.0]), eager.Variable([2.0])]))
    assert float(variable.assign_add(tensor)) == 3


def test_foreign_memory_is_freed_with_its_last_view():
    memory = mmap.mmap(-1, 16)
    memory.write(np.arange(4, dtype=np.float32).tobytes())
    tensor = eager.from_buffer(memory, [2, 2], "float32", deallocator=memory.close)
    row = tensor[1].numpy()
    del tensor
    assert row.tolist() == [2, 3]
    assert not memory.closed
    del row
    assert memory.closed


def test_foreign_memory_by_address_and_too_short():
    array = np.arange(3)
    assert np.shares_memory(eager.from_buffer(array.ctypes.data, [3], array.dtype).numpy(), array)
    with pytest.raises(eager.OpError, match="16 bytes, not 8"):
        eager.from_buffer(bytes(8), [4], "float32")


def test_every_exported_name_exists():
    assert all(getattr(eager, name) is not None for name in eager.__all__)


def test_a_first_op_imports_nothing_heavy():
    program = (
        "import sys; from tfckpt import eager; eager.constant(1.0) + 2;"
        "print({'ml_dtypes', 'google.protobuf', 'h5py', 'tensorflow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


@pytest.mark.parametrize(
    "dtype", ["float32", "float16", "bfloat16", "float8_e5m2", "int4", "complex128", "bool"]
)
@pytest.mark.parametrize("key", [..., np.s_[::-1, 1], np.s_[:0], np.s_[0, 0]], ids=str)
def test_the_elements_are_shared_but_cannot_be_made_writable(dtype, key):
    tensor = eager.constant(np.eye(2, dtype=bool), dtype)[key]
    array = np.asarray(tensor)
    assert array.dtype == tensor.dtype.numpy
    assert np.array_equal(array.astype(bool), np.eye(2, dtype=bool)[key])
    assert not array.size or np.shares_memory(array, np.asarray(tensor))
    with pytest.raises(ValueError, match="WRITEABLE"):
        array.setflags(write=True)


def test_a_write_to_strings_does_not_reach_the_tensor():
    tensor = eager.constant("a", shape=[2])
    array = tensor.numpy()
    array.setflags(write=True)
    array[0] = b"b"
    assert tensor.numpy().tolist() == [b"a", b"a"]


def test_a_pending_tensor_pickles_as_its_value():
    with eager.AsyncExecutor():
        assert float(pickle.loads(pickle.dumps(eager.constant(1.0) + 1))) == 2
