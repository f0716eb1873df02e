import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[3] / "docs" / "list_ops.py"


def test_the_manual_lists_the_registered_ops():
    # A fresh process has none of the ops that other tests register.
    done = subprocess.run([sys.executable, SCRIPT, "--check"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
