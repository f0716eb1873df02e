import h5py
import numpy as np
import pytest

import tfckpt
from support.interchange import assert_holds, assert_same, flip, sample, strings, typed
from tfckpt_formats.errors import LimitError, UnsupportedError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.h5"


def test_h5py_finds_plain_names(path):
    values = {f"scope/{name}": sample(name) for name in ("float16", "bool", "complex64", "uint64")}
    values |= {"step": np.int64(7), "é/none": np.empty((0, 3)), "words": strings(b"a", b"\xff")}
    with h5py.File(tfckpt.save(path, values)) as theirs:
        for name, value in values.items():
            assert_same(theirs[name][()], value)


def test_the_documented_layout(path):
    values = {"a/w": np.eye(2), "a/w/Adam": np.ones(2), "s": strings(b"x\0", b"")}
    with h5py.File(tfckpt.save(path, values | {"half": sample("bfloat16")})) as theirs:
        assert_same(theirs["a/w"], np.eye(2))
        assert_same(theirs["a/w%2FAdam"], np.ones(2))
        assert [item.tobytes() for item in theirs["s"]] == [b"x\0", b""]
        assert theirs["half"].attrs["dtype"] == "bfloat16"
        assert theirs["half"][()].tobytes() == sample("bfloat16").tobytes()


def test_large_strings_and_object_graphs(path):
    words = strings(*(b"%d" % number for number in range(70_000))).reshape(700, 100)
    graph = bytes(range(256)) * 1000
    tfckpt.save(path, {"words": words, "_CHECKPOINTABLE_OBJECT_GRAPH": graph})
    reader = tfckpt.load_checkpoint(path)
    assert_same(reader.get_tensor("words"), words)
    assert reader.get_tensor("_CHECKPOINTABLE_OBJECT_GRAPH") == graph


@pytest.mark.parametrize("user_block", [0, 512])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dtype": ">f4"},
        {"chunks": (7, 9)},
        {"dtype": ">f4", "compression": "gzip", "shuffle": True, "fletcher32": True},
        {"compression": "lzf"},
    ],
    ids=str,
)
def test_every_layout_of_h5py_reads(options, user_block, path):
    value = sample("float32", (100, 30))
    with h5py.File(path, "w", userblock_size=user_block) as file:
        file.create_dataset("a/w", data=value, **options)
    assert_holds(path, {"a/w": value})
    assert_same(tfckpt.load_checkpoint(path)["a/w"][40:60:3, 5:], value[40:60:3, 5:])


def test_the_other_things_that_a_file_can_hold(path):
    with h5py.File(path, "w") as file:
        file["g/w"], file["text"], file["fixed"] = np.eye(2), "é", np.array([b"a", b"bc"])
        file["tied"], file["g/loop"], file["type"] = file["g/w"], file["g"], np.dtype("f4")
        file["alias"], file["dangling"] = h5py.SoftLink("/g/w"), h5py.SoftLink("/nothing")
        file.create_dataset("unwritten", (2,), "i4", fillvalue=7)
    wanted = dict.fromkeys(["g/w", "tied", "alias"], np.eye(2))
    wanted |= {"text": np.array("é".encode(), object), "fixed": strings(b"a", b"bc")}
    assert_holds(path, wanted | {"unwritten": np.int32([7, 7])})


def test_changes_made_with_h5py_are_read_as_they_are(path):
    values = {"w": np.eye(4), "w/Adam": np.eye(4), "half": sample("bfloat16")}
    tfckpt.save(path, values | {"q": typed("qint8", np.int8([1]))}, partitions={"w": 2})
    changed = {"w/Adam": np.ones(5), "half": sample("uint16"), "q": np.uint8([200])}
    with h5py.File(path, "r+") as file:
        del file["w"], file["half"], file["q"]
        file.update(changed)
    assert_holds(path, changed | {"w%2FAdam": np.eye(4)})


def external_link(file, other):
    file["w"] = h5py.ExternalLink(other, "secret")


def soft_link_through_an_external_one(file, other):
    file["a"], file["z/w"] = h5py.SoftLink("/z/w/secret"), h5py.ExternalLink(other, "/")


def external_storage(file, other):
    file.create_dataset("w", (8,), "u1", external=[(other, 0, 8)])


def virtual_dataset(file, other):
    layout = h5py.VirtualLayout((2, 2), "f8")
    layout[:] = h5py.VirtualSource(other, "secret", (2, 2))
    file.create_virtual_dataset("w", layout)


@pytest.mark.parametrize(
    "point", [external_link, soft_link_through_an_external_one, external_storage, virtual_dataset]
)
def test_nothing_outside_the_file_is_read(point, path, tmp_path):
    other = tfckpt.save(tmp_path / "other.h5", {"secret": np.eye(2)})
    with h5py.File(path, "w") as file:
        point(file, other)
    with pytest.raises(UnsupportedError, match=r"m\.h5.*w'.*external"):
        tfckpt.load(path)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (
            {"shape": (4,), "dtype": "f4", "compression": 32015, "allow_unknown_filter": True},
            "plug",
        ),
        ({"shape": (4,), "dtype": "f4", "maxshape": (None,), "chunks": (2**29,)}, "chunks"),
        ({"shape": (4,), "dtype": "f4,i4"}, "dtype"),
        ({"shape": (4,), "dtype": h5py.ref_dtype}, "dtype"),
    ],
)
def test_an_unreadable_dataset_is_refused_alone(options, cause, path):
    with h5py.File(path, "w") as file:
        file.create_dataset("odd", **options)
        file["w"] = np.eye(2)
    with pytest.raises(UnsupportedError, match=f"'odd'.*{cause}"):
        tfckpt.load(path)
    assert list(tfckpt.load(path, exclude="odd")) == ["w"]


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}, {"dtype": "S1000000"}], ids=str)
def test_a_sparse_bomb_is_refused(options, path):
    with h5py.File(path, "w") as file:
        file.create_dataset("bomb", (10**6, 10**4), **{"dtype": "f4"} | options)
    with pytest.raises(LimitError, match=r"'bomb'.*limit"):
        tfckpt.load_checkpoint(path)


def test_a_damaged_chunk_is_named(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("w", data=sample("float64"), fletcher32=True)
    flip(path, sample("float64").tobytes())
    with pytest.raises(tfckpt.DataLossError, match=r"m\.h5.*'w'.*corrupt"):
        tfckpt.load(path)


def test_a_string_that_claims_too_much_allocates_nothing(path):
    with h5py.File(tfckpt.save(path, {"s": strings(b"abc")})) as file:
        offset = file["s"].id.get_offset()
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff\xff\xff\xff")
    with pytest.raises(tfckpt.DataLossError, match=r"'s'.*claim"):
        tfckpt.load(path)


def test_a_broken_string_heap_is_refused_before_libhdf5_loops_on_it(path):
    tfckpt.save(path, {"s": strings(b"abc")})
    content = bytearray(path.read_bytes())
    first_object = content.index(b"GCOL") + 16
    content[first_object : first_object + 16] = bytes(16)
    path.write_bytes(content)
    with pytest.raises(tfckpt.DataLossError, match=r"'s'.*heap"):
        tfckpt.load(path)


def test_no_time_is_recorded(path):
    with h5py.File(tfckpt.save(path, {"a/w": np.eye(2), "s": strings(b"x")})) as file:
        assert not any(h5py.h5g.get_objinfo(file.id, name).mtime for name in (b"/", b"a", b"a/w"))
