"""Looking at the values of checkpoints, with one package for each public function.

Start at `stats/summary.py`, `diff/compare.py` or `report/page.py`. All read through `blocks.py`,
a piece at a time, so that no large tensor is held whole.
"""
