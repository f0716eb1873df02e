"""Every case of the tables in tests/tfckpt/eager/op_cases, by name."""

import collections
import runpy
from pathlib import Path


def load_tables():
    cases, seen = {}, collections.Counter()
    for path in sorted((Path(__file__).parents[1] / "tfckpt/eager/op_cases").rglob("*.py")):
        for case in runpy.run_path(str(path))["CASES"]:
            name = f"{path.stem}-{case.ops[0]}"
            cases[f"{name}-{seen[name]}"] = case
            seen[name] += 1
    return cases


CASES = load_tables()
