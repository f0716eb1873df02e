"""`diff`, across formats and partitionings."""

import json

import numpy as np
import pytest

import tfckpt
from support.checkpoints import case_of, flip
from support.damage import DATA, weights

RANDOM = np.random.default_rng(0)
LARGE = RANDOM.normal(size=(700, 600)).astype("f4")
LAYOUTS = [
    ("m", {}),
    ("m", {"partitions": {"w": 3}}),
    ("m", {"partitions": {"w": (4, 1)}}),
    ("m", {"format": "v1", "partitions": {"w": 2}}),
    ("m.safetensors", {}),
    ("m.npz", {}),
    ("m.h5", {}),
]


def renames(a, b, **options):
    return [(r.a, r.b, r.evidence, r.axes) for r in tfckpt.diff(a, b, **options).renames]


@pytest.mark.parametrize(("name", "layout"), LAYOUTS)
def test_the_largest_difference_is_placed_in_any_layout(tmp_path, name, layout):
    changed = LARGE.copy()
    changed[3, 4] += 0.5
    changed[650, 590] -= 2
    a = tfckpt.save(tmp_path / "a", {"w": LARGE}, partitions={"w": (4, 1)}, sync=False)
    assert tfckpt.diff(a, tfckpt.save(tmp_path / name, {"w": LARGE}, sync=False, **layout)).same
    b = tfckpt.save(tmp_path / name, {"w": changed}, sync=False, **layout)
    (found,) = tfckpt.diff(a, b).values
    assert (found.count, found.index, found.largest) == (2, (650, 590), pytest.approx(2))
    assert (found.a, found.b) == (LARGE[650, 590], changed[650, 590])
    assert tfckpt.diff(a, b, atol=1).values[0].count == 1
    assert tfckpt.diff(a, b, atol=2.1).same


def test_missing_extra_shape_and_dtype():
    a = {"gone": [1.0], "shape": np.zeros(2), "dtype": np.ones(2, "f4"), "kind": [b"1"]}
    b = {"new": [2, 3], "shape": np.zeros(3), "dtype": np.ones(2, "f2"), "kind": [1]}
    found = tfckpt.diff(a, b)
    assert (found.missing, found.extra, found.values, found.renames) == (["gone"], ["new"], [], [])
    assert [(each.name, each.a, each.b) for each in found.shapes + found.dtypes] == [
        *[("shape", (2,), (3,)), ("dtype", "float32", "float16"), ("kind", "string", "int64")]
    ]
    assert tfckpt.diff(a, b, include="dtype", ignore_dtype=True).same


@pytest.mark.parametrize(("atol", "rtol"), [(0, 0), (0.5, 0), (0, 0.5), (0.1, 0.1)])
@pytest.mark.parametrize("dtype", ["f2", "f8", "c8", "i4"])
def test_tolerances_are_numpys(dtype, atol, rtol):
    a = RANDOM.normal(size=400) * 3
    a, b = a.astype(dtype), (a + RANDOM.normal(size=400)).astype(dtype)
    if dtype != "i4":
        a[:6], b[:6] = (
            [np.nan, np.nan, np.inf, np.inf, 0.0, 1],
            [np.nan, 1, np.inf, 1, -0.0, np.inf],
        )
    close = np.isclose(a.astype("c16"), b.astype("c16"), rtol, atol, equal_nan=True)
    assert tfckpt.diff({"x": a}, {"x": b}, atol=atol, rtol=rtol).values[0].count == (~close).sum()


@pytest.mark.parametrize(
    ("a", "b", "largest"),
    [
        (np.int64(2**62), np.int64(2**62 + 1), 1),
        (np.int64(2**62), np.uint64(2**62 + 1), 1),
        (np.int64(-(2**63)), np.int64(2**63 - 1), 2.0**64),
        (np.uint8(1), np.uint8(255), 254),
        (np.True_, np.False_, 1),
        (np.float32(np.nan), np.float32(0), np.inf),
        (b"a\0", b"a", None),
    ],
)
def test_differences_are_exact(a, b, largest):
    assert [each.largest for each in tfckpt.diff({"x": a}, {"x": b}).values] == [largest]


def test_long_strings_and_variants(corpus, tmp_path):
    words = [b"%d" % n * 30 for n in range(70_000)]
    a = tfckpt.save(tmp_path / "a", {"s": words})
    (found,) = tfckpt.diff(a, {"s": [*words[:-1], b"other"]}).values
    assert (found.count, found.index, found.a) == (1, (69_999,), words[-1])
    iterator = case_of(corpus, "conformance/tf2_iterator_state")[0]
    assert tfckpt.diff(iterator, iterator).same


@pytest.mark.parametrize("damaged", ["a", "b", "ab"])
def test_damage_is_an_error_even_where_both_have_it(tmp_path, damaged):
    a, b = (tfckpt.save(tmp_path / name, {"w": LARGE}, sync=False) for name in "ab")
    for name in damaged:
        flip(f"{tmp_path / name}{DATA}", -1)
    with pytest.raises(tfckpt.DataLossError, match=f"{damaged[0]}{DATA}"):
        tfckpt.diff(a, b)


def test_renames_by_contents_come_before_those_by_name():
    one, two, three, four = weights(count=4).values()
    a = {"encoder/w": one, "head/dense/kernel": two, "unrelated": one + 1}
    b = {"encoder/w_1": three, "zzz": one, "head/dense_1/kernel": four}
    assert renames(a, b) == [
        ("encoder/w", "zzz", "equal", None),
        ("head/dense/kernel", "head/dense_1/kernel", "name", None),
    ]


@pytest.mark.parametrize("count", [12, 300])
@pytest.mark.parametrize("same", [True, False])
def test_names_decide_among_many_alike(count, same):
    a = {f"layer_{n}/{part}/bias": np.zeros(3) for n in range(count) for part in ("in", "out")}
    b = {f"model/{name}": value + (not same) for name, value in a.items()}
    evidence = "equal" if same else "name"
    assert renames(a, b) == [(name, f"model/{name}", evidence, None) for name in sorted(a)]


@pytest.mark.parametrize(
    ("shape", "axes"), [((3, 5), (1, 0)), ((1100, 1100), (1, 0)), ((3, 3, 4, 8), (3, 2, 0, 1))]
)
def test_a_transposed_twin(shape, axes):
    value = RANDOM.normal(size=shape).astype("f4")
    twin = value.transpose(axes).copy()
    assert renames({"kernel": value}, {"w": twin}) == [("kernel", "w", "transposed", axes)]
    for expected in (axes, None):
        found = tfckpt.diff({"w": value}, {"w": twin})
        assert [each.transposed for each in found.shapes + found.values] == [expected]
        twin.flat[-2] += 1


def test_variable_names(samples):
    named = tfckpt.load(samples / "object", names="variable", exclude="*OPTIMIZER_SLOT*")
    assert tfckpt.diff(samples / "object", named, names="variable", exclude="*OPTIMIZER_SLOT*").same


def test_the_command(cli, tmp_path):
    a = tfckpt.save(tmp_path / "a", {"w": [1.0, np.nan], "old\x1b[2J": [5, 6]})
    b = tfckpt.save(tmp_path / "b.npz", {"w": [1.0, 2.0], "new": [5, 6]})
    assert [cli("diff", a, other).exit_code for other in (a, b, tmp_path / "none")] == [0, 1, 2]
    assert "old\\x1b[2J\tmissing\tonly in A; renamed to new" in cli("diff", a, b).stdout
    (change,) = json.loads(cli("diff", a, b, "--json").stdout)["values"]
    assert (change["largest"], change["index"], change["a"]) == ("inf", [1], "nan")
