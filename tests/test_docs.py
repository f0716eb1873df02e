"""The manual's examples run, and it mentions everything that is public."""

import re
import shlex
import shutil
from pathlib import Path

import click
import pytest

import tfckpt
from tfckpt_cli.main import main

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MANUAL = "\n".join(page.read_text("utf-8") for page in PAGES)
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
    for target in re.findall(r"\]\((?!\w+:)([^)#]+)", text):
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


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_has_examples_and_a_place_in_the_manual(name):
    command = main.get_command(click.Context(main), name)
    assert f"tfckpt {name} " in command.help
    assert f"tfckpt {name}" in MANUAL
    options = [option for option in command.params if isinstance(option, click.Option)]
    flags = [max(option.opts + option.secondary_opts, key=len) for option in options]
    assert [flag for flag in flags if flag not in MANUAL] == []


@pytest.mark.parametrize("name", tfckpt.__all__)
def test_a_public_name_is_documented(name):
    assert getattr(tfckpt, name).__doc__
    assert re.search(rf"[`.]{name}\b", MANUAL)
