import numpy as np
import pytest
from hypothesis import given, strategies as st

from tfckpt_formats.core.boxes import (
    Box,
    BoxIndex,
    DisjointBoxes,
    cut_in_order,
    find_flaw,
    split_evenly,
)
from tfckpt_formats.encoding import checksum

SHAPES = st.lists(st.integers(1, 5), min_size=1, max_size=3).map(tuple)


@st.composite
def boxes_in(draw, shape):
    start = tuple(draw(st.integers(0, size - 1)) for size in shape)
    return Box(
        start, tuple(draw(st.integers(1, n - at)) for n, at in zip(shape, start, strict=True))
    )


@given(SHAPES, st.data())
def test_a_flaw_is_where_counting_finds_one(shape, data):
    boxes = list(cut_in_order(Box.whole(shape), data.draw(st.integers(1, 9))))
    boxes = boxes[data.draw(st.integers(0, 1)) :] + data.draw(st.lists(boxes_in(shape), max_size=1))
    counts = np.zeros(shape, int)
    for box in boxes:
        counts[box.index] += 1
    flaw = find_flaw(Box.whole(shape), boxes)
    assert (flaw is None) == (counts == 1).all()
    if flaw:
        assert len(flaw.covering) != 1
        assert (counts[flaw.place.index] == len(flaw.covering)).all()


def test_an_overlap_does_not_hide_a_hole_of_its_size():
    assert find_flaw(Box.whole((4,)), [Box((0,), (2,)), Box((1,), (2,))])


@given(SHAPES, st.integers(1, 30))
def test_cuts_follow_c_order(shape, most):
    numbers = np.arange(np.prod(shape)).reshape(shape)
    pieces = [numbers[box.index].ravel() for box in cut_in_order(Box.whole(shape), most)]
    assert np.concatenate(pieces).tolist() == numbers.ravel().tolist()
    assert max(map(len, pieces)) <= most


@given(SHAPES, st.data())
def test_the_index_misses_no_box(shape, data):
    boxes, window = data.draw(st.lists(boxes_in(shape), min_size=1)), data.draw(boxes_in(shape))
    meeting = {position for position, box in enumerate(boxes) if box.intersection(window)}
    assert meeting <= set(BoxIndex(boxes).near(window))


@pytest.mark.parametrize(("size", "count"), [(10, 3), (11, 4), (7, 7)])
def test_parts_are_sized_as_by_tensorflows_partitioner(tf, size, count):
    with tf.Graph().as_default():
        partitioner = tf.compat.v1.fixed_size_partitioner(count)
        theirs = [
            tuple(part.shape)
            for part in tf.compat.v1.get_variable("w", [size], partitioner=partitioner)
        ]
    assert [box.shape for box in split_evenly(Box.whole((size,)), count, 0)] == theirs


@given(st.binary(max_size=300), st.binary(max_size=300))
def test_checksums_join(first, second):
    joined = checksum.join(checksum.extend(0, first), checksum.extend(0, second), len(second))
    assert joined == checksum.extend(0, first + second)


@given(SHAPES, st.data())
def test_disjoint_boxes_find_every_overlap(shape, data):
    kept, painted = DisjointBoxes(len(shape)), np.zeros(shape, bool)
    for box in data.draw(st.lists(boxes_in(shape), max_size=12)):
        assert (kept.overlapping(box) is not None) == painted[box.index].any()
        if not painted[box.index].any():
            kept.add(box)
            painted[box.index] = True


def test_disjoint_boxes_look_only_nearby(monkeypatch):
    kept, looks = DisjointBoxes(2), []
    monkeypatch.setattr(Box, "intersection", lambda *pair: looks.append(pair))
    kept.add(Box((500, 0), (1000, 8)))
    for row in np.random.default_rng(0).permutation(500).tolist():
        kept.overlapping(box := Box((row, 0), (1, 8)))
        kept.add(box)
    assert len(looks) < 500


@pytest.mark.parametrize("long", [Box((-500,), (500,)), Box((500,), (500,))])
def test_one_long_box_does_not_widen_the_search_for_short_ones(long):
    index = BoxIndex([*split_evenly(Box.whole((500,)), 500, 0), long])
    assert len(index.near(Box((400,), (2,)))) <= 3
