"""A large table is shuffled through a sorted copy. Small limits bring that about here."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tfckpt
from tfckpt.tables import moved_rows


@pytest.mark.parametrize("seed", range(6))
def test_a_shuffle_through_the_sorted_copy(tmp_path, monkeypatch, seed):
    limits = {"_BLOCK_BYTES": 3000, "_LARGE_WINDOW_BYTES": 1, "_MARKS": 16, "_WORST_OVERHEAD": 0}
    for name, value in (limits | {"_MOST_WINDOW_ROWS": 100 + seed}).items():
        monkeypatch.setattr(moved_rows, name, value)
    copies, spool = [], moved_rows.Spool
    monkeypatch.setattr(moved_rows, "Spool", lambda path: copies.append(path) or spool(path))

    random, ways = np.random.default_rng(seed), seed + 2
    by_id = random.integers(0, 1000, (2000, 3)).astype(float)
    stored = np.concatenate([by_id[n::ways] for n in range(ways)])
    source = tfckpt.save(tmp_path / "a", {"t": stored}, partitions={"t": ways})
    picks = random.permutation(2100)[: random.integers(1200, 2100)]
    done = tfckpt.convert(
        source,
        tmp_path / "b",
        vocabulary={"t": (list(map(str, range(2000))), list(map(str, picks)))},
        partitions={"t": 5},
        strategies={"t": "mod"},
    )
    expected = np.concatenate([by_id, [by_id.mean(0)]])[np.minimum(picks, 2000)]
    dealt = np.concatenate([expected[n::5] for n in range(5)])
    assert_array_equal(tfckpt.load(done.path)["t"], dealt)
    assert len(copies) == 1
