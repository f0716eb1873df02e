"""Fixtures for every test: the oracles, the shared corpus and the sample checkpoints."""

import os
from pathlib import Path

import pytest
from click.testing import _NamedTextIOWrapper
from hypothesis import settings

from support.checkpoints import CORPUS

pytest_plugins = ["support.stores"]

ROOT = Path(__file__).resolve().parents[1]
NO_CORPUS = "needs the corpus in ../shared"

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def oracle(module):
    @pytest.fixture(scope="session")
    def fixture():
        return pytest.importorskip(module, reason=f"needs {module}: pip install '.[oracles]'")

    return fixture


tf = oracle("tensorflow")
tf_keras = oracle("tf_keras")
keras = oracle("keras")
torch = oracle("torch")
safetensors = oracle("safetensors")
transformers = oracle("transformers")


@pytest.fixture(scope="session")
def corpus():
    if not CORPUS.parent.is_dir():
        pytest.skip(NO_CORPUS)
    assert CORPUS.is_dir(), "../shared is there, but has no corpus"
    return CORPUS


@pytest.fixture(scope="session")
def samples():
    return ROOT / "sample_checkpoints"


@pytest.fixture
def cli():
    """Run the command line in this process: `cli("ls", path).stdout`."""
    from click.testing import CliRunner

    from tfckpt_cli.main import main

    return lambda *words: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def scratch_ops(monkeypatch):
    """Ops that a test registers are gone after it."""
    from tfckpt.eager.core import dispatch
    from tfckpt.eager.opdef import registry

    monkeypatch.setattr(registry, "_OPS", registry.all_ops())
    monkeypatch.setattr(dispatch, "_operations", {})


def pytest_addoption(parser):
    parser.addoption(
        "--no-skips",
        action="store_true",
        help="fail if a test is skipped, unless that is because there is no ../shared",
    )


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    skipped = reporter.stats.get("skipped", ()) if reporter else ()
    unexcused = [report for report in skipped if NO_CORPUS not in str(report.longrepr)]
    if session.config.getoption("--no-skips") and unexcused:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture
def terminal(cli, monkeypatch):
    """Run a command, and give the lines that it shows at 80 columns."""
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setattr(_NamedTextIOWrapper, "isatty", lambda stream: stream.name == "<stdout>")
    return lambda *words: cli(*words).stdout.splitlines()
