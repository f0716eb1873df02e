"""With `--no-skips`, as CI runs, only the lack of ../shared excuses a skip."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
USES_CORPUS = "def test_it(corpus): assert corpus.is_dir()"
SKIPS = "import pytest\ndef test_it(): pytest.skip('needs something else')"


@pytest.mark.parametrize(
    ("beside", "test", "outcome", "status"),
    [
        ("nothing", USES_CORPUS, "1 skipped", 0),
        ("nothing", SKIPS, "1 skipped", 1),
        ("shared", USES_CORPUS, "1 error", 1),
        ("shared/corpus", USES_CORPUS, "1 passed", 0),
    ],
    ids=["no shared", "another skip", "shared without a corpus", "shared"],
)
def test_which_skips_pass(tmp_path, beside, test, outcome, status):
    (tmp_path / beside).mkdir(parents=True)
    tests = tmp_path / "checkout" / "tests"
    shutil.copytree(TESTS / "support", tests / "support")
    shutil.copy(TESTS / "conftest.py", tests)
    (tests / "test_one.py").write_text(test)
    command = [sys.executable, "-m", "pytest", "--no-skips", "."]
    result = subprocess.run(command, cwd=tests, capture_output=True, text=True)
    assert outcome in result.stdout, result.stdout + result.stderr
    assert result.returncode == status
