"""`help()` on any public name is enough to use it.

Docstrings are in Google's style. Their examples run in a folder that holds `sample_checkpoints/`,
with `np`, `tfckpt`, `eager` and `ops` imported.
"""

import ast
import dataclasses
import doctest
import importlib.util
import inspect
import re
import shutil
import typing
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

import tfckpt
from tfckpt import eager
from tfckpt.eager import ops
from write_references import is_ours, members, public_names

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("tfckpt", "tfckpt.eager", "tfckpt.eager.ops")
if importlib.util.find_spec("distributed"):  # The plain suite runs without Dask.
    PACKAGES += ("tfckpt.distributed",)
PATH_PARAMETERS = {"path", "source", "src", "dst"}


PUBLIC = {name: value for package in PACKAGES for name, value in public_names(package)}
every_name = pytest.mark.parametrize("value", PUBLIC.values(), ids=PUBLIC)


def functions_of(value):
    if inspect.isfunction(value):
        return [value]
    constructor = [value.__init__] if is_ours(value.__init__) else []
    return constructor + [function for _, function, _ in members(value)]


def fields_of(cls):
    names = getattr(cls, "_fields", ())
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls)]
    return [name for name in names if not name.startswith("_")]


def section(doc, title):
    found = re.search(rf"^{title}:\n((?:    .*\n|\n)+)", doc + "\n", re.MULTILINE)
    return found[1] if found else ""


def entries(doc, title):
    """The names that a section explains. One entry may explain several: `x, y: ...`."""
    heads = re.findall(r"^    (\*{0,2}\w[\w, *]*): +\S", section(doc, title), re.MULTILINE)
    return {name.strip(" *") for head in heads for name in head.split(",")}


def parameters_of(function):
    names = inspect.signature(function).parameters
    return [name for name in names if name not in ("self", "cls") and not name.startswith("_")]


def gaps_in_function(function, doc):
    if not doc:
        return ["a docstring"]
    gaps = [f"Args: {p}" for p in parameters_of(function) if p not in entries(doc, "Args")]
    gives_something = function.__annotations__.get("return") not in (None, "None")
    if gives_something and not (section(doc, "Returns") or section(doc, "Yields")):
        gaps.append("Returns")
    return gaps


def gaps_in_class(cls):
    doc = inspect.cleandoc(cls.__doc__ or "")
    if issubclass(cls, BaseException):
        return [] if doc else ["a docstring"]
    inherited = (inspect.cleandoc(base.__doc__ or "") for base in cls.__mro__)
    attributes = {name for each in inherited for name in entries(each, "Attributes")}
    explained = attributes | entries(doc, "Args")
    gaps = [f"Attributes: {name}" for name in fields_of(cls) if name not in explained]
    # A class without Args is one that users are given, and do not make.
    if section(doc, "Args") and is_ours(cls.__init__):
        gaps += [f"Args: {name}" for name in parameters_of(cls.__init__) if name not in explained]
    for name, function, is_property in members(cls):
        member_doc = inspect.getdoc(getattr(cls, name))
        if not is_property:
            gaps += [f"{name}: {gap}" for gap in gaps_in_function(function, member_doc)]
        elif not member_doc and name not in attributes:
            gaps.append(f"{name}: a docstring, or an entry in Attributes")
    return gaps + ([] if ">>>" in section(doc, "Example") else ["Example"])


def gaps_in(value):
    if inspect.isclass(value):
        return gaps_in_class(value)
    doc = inspect.getdoc(value) or ""
    gaps = gaps_in_function(value, doc)
    raises = re.search(r"^\s+raise ", inspect.getsource(value), re.MULTILINE)
    if (raises or PATH_PARAMETERS & {*parameters_of(value)}) and not section(doc, "Raises"):
        gaps.append("Raises")
    return gaps + ([] if ">>>" in section(doc, "Example") else ["Example"])


@every_name
def test_the_docstring_is_whole(value):
    gaps = gaps_in(value)
    assert not gaps, f"it lacks {'; '.join(gaps)}"


def test_gaps_are_noticed():
    def copy(path, force) -> str:
        """Copy, by force if need be.

        Args:
            path: The file.
        """

    assert gaps_in(copy) == ["Args: force", "Returns", "Raises", "Example"]


def examples_of(value):
    documented = [value]
    if inspect.isclass(value):
        documented += [function for _, function, _ in members(value)]
    return [doc for each in documented if ">>>" in (doc := inspect.cleandoc(each.__doc__ or ""))]


@every_name
@pytest.mark.usefixtures("scratch_ops")
def test_the_examples_run(value, samples, tmp_path, monkeypatch):
    for number, doc in enumerate(examples_of(value)):
        folder = tmp_path / str(number)
        folder.mkdir()
        if "sample_checkpoints" in doc:
            shutil.copytree(samples, folder / "sample_checkpoints")
        monkeypatch.chdir(folder)
        names = {"np": np, "tfckpt": tfckpt, "eager": eager, "ops": ops}
        test = doctest.DocTestParser().get_doctest(doc, names, value.__name__, None, 0)
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        report = []
        result = doctest.DocTestRunner(verbose=False, optionflags=flags).run(
            test, out=report.append
        )
        assert not result.failed, "".join(report)
        assert result.attempted, "every line of the example is skipped"


def classes_in(hint):
    if isinstance(hint, list):  # The parameters of a Callable.
        return [cls for each in hint for cls in classes_in(each)]
    outer = typing.get_origin(hint) or hint
    return ([outer] if inspect.isclass(outer) else []) + classes_in(list(typing.get_args(hint)))


def callback_parameters(hint):
    if typing.get_origin(hint) is Callable:
        return classes_in(typing.get_args(hint)[0])
    return [cls for each in typing.get_args(hint) for cls in callback_parameters(each)]


@every_name
def test_hints_resolve_and_what_users_are_given_is_exported(value):
    given = []
    for function in functions_of(value):
        hints = typing.get_type_hints(function)
        given += classes_in(hints.pop("return", None))
        given += [cls for hint in hints.values() for cls in callback_parameters(hint)]
    if inspect.isclass(value):
        hints = typing.get_type_hints(value)
        internal = re.findall(r"(\w+): Internal:", value.__doc__ or "")
        public = [name for name in hints if not name.startswith("_") and name not in internal]
        given += classes_in([hints[name] for name in public])
    hidden = {cls.__qualname__ for cls in given if is_ours(cls) and cls not in PUBLIC.values()}
    assert not hidden, f"not exported: {sorted(hidden)}"


def spelled_flags(source):
    """The flags in strings, but for docstrings, `option(...)` and whole `tfckpt ...` commands."""

    def texts(node):
        if isinstance(node, ast.JoinedStr):
            parts = (part.value if isinstance(part, ast.Constant) else "x" for part in node.values)
            yield "".join(parts)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
            return
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        is_option = isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] == "option"
        for child in () if is_docstring or is_option else ast.iter_child_nodes(node):
            if not (isinstance(node, ast.JoinedStr) and isinstance(child, ast.Constant)):
                yield from texts(child)

    bare = (re.sub(r"(^|`|: +)tfckpt [a-z][^`]*", "", text) for text in texts(ast.parse(source)))
    return [flag for text in bare for flag in re.findall(r"(?<![^\s(`'\"])--[a-z][a-z-]*", text)]


def test_spelled_flags_are_noticed():
    assert spelled_flags('fail(f"{path}: it exists. Use --force.")') == ["--force"]
    assert spelled_flags("""fail(f"Use {option('--force', 'force=True')}.")""") == []
    assert spelled_flags('fail(f"Run `tfckpt convert {path} --force`.")') == []


def test_the_library_names_keywords_and_not_flags():
    files = [*ROOT.glob("tfckpt/**/*.py"), *ROOT.glob("formats/tfckpt_formats/**/*.py")]
    found = {str(file.relative_to(ROOT)): spelled_flags(file.read_bytes()) for file in files}
    assert not {file: flags for file, flags in found.items() if flags}
