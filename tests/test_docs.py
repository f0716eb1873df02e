"""The manual's examples run and print what it shows, and its references are current."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

from tfckpt_cli.main import main

ROOT = Path(__file__).resolve().parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
GUIDES = "\n".join(page.read_text("utf-8") for page in ROOT.glob("docs/guides/*.md"))
COMMANDS = main.list_commands(click.Context(main))
# An example that imports one of these needs the extra that brings it.
OPTIONAL = {
    "tensorflow",
    "keras",
    "tf_keras",
    "torch",
    "safetensors",
    "transformers",
    "dask",
    "distributed",
}


@pytest.fixture
def scratch(samples, tmp_path, monkeypatch):
    shutil.copytree(samples, tmp_path / samples.name)
    monkeypatch.chdir(tmp_path)


def require_imports(code):
    for module in OPTIONAL.intersection(re.findall(r"(?:import|from) (?:tfckpt\.)?(\w+)", code)):
        pytest.importorskip(module, reason=f"needs {module}: pip install '.[oracles]'")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run(page, scratch, cli):
    text = page.read_text("utf-8")
    for target in re.findall(r"\]\((?!\w+:)([^)#]+)", re.sub(r"(?s)```.*?```", "", text)):
        assert (page.parent / target).exists(), target
    namespace = {"__name__": "example"}
    for language, code in re.findall(r"^```(python|sh)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            require_imports(code)
            exec(compile(code, page.name, "exec"), namespace)
        for line in (
            re.findall(r"^tfckpt (.*)", code.replace("\\\n", ""), re.MULTILINE)
            if language == "sh"
            else ()
        ):
            result = cli(*shlex.split(line, comments=True))
            assert result.exit_code == line.endswith("# exits 1"), f"{line}\n{result.output}"


@pytest.mark.parametrize("page", ["README.md", "docs/index.md"])
def test_the_output_shown_is_what_a_terminal_gets(page, scratch, terminal):
    sessions = re.findall(r"^```console\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.S | re.M)
    calls = re.findall(r"^\$ tfckpt (.*)\n((?:[^$].*\n)*)", "".join(sessions), re.MULTILINE)
    assert calls
    for line, shown in calls:
        assert terminal(*shlex.split(line)) == shown.splitlines()


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_has_examples_and_a_place_in_a_guide(name):
    assert f"tfckpt {name} " in main.get_command(click.Context(main), name).help
    assert f"tfckpt {name}" in GUIDES


def test_the_references_are_current():
    require_imports("import distributed")
    # A fresh process has none of the ops that other tests register.
    check = [sys.executable, ROOT / "docs/write_references.py", "--check"]
    done = subprocess.run(check, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
