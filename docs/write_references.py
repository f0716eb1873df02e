"""Rewrite the reference pages from help texts, docstrings and the op registry.

With --check, only compare.
"""

import functools
import importlib
import inspect
import itertools
import re
import sys
import textwrap
from pathlib import Path

import click

from tfckpt.eager import ops
from tfckpt.eager.graph.plan import supported_ops
from tfckpt.eager.opdef import registry
from tfckpt_cli.help_pages import JOBS
from tfckpt_cli.main import main

FOLDER = Path(__file__).with_name("reference")
MARKER = "<!-- docs/write_references.py writes the rest of this page. -->\n"
ENTITIES = {"*": "\\*", "<": "&lt;", "|": "&#124;"}


def escaped(text):
    """Prose in which Markdown finds no markup but `code`."""
    return re.sub(r"`[^`]*`|([*<|])", lambda found: ENTITIES.get(found[1], found[0]), text)


def fenced(code, language="text"):
    return f"```{language}\n{textwrap.dedent(code).strip()}\n```"


def command_entry(name):
    parent = click.Context(main, info_name="tfckpt")
    command = main.get_command(parent, name)
    ctx = click.Context(command, parent, name)
    prose, _, examples = inspect.cleandoc(command.help).partition("\b\nExamples:\n")
    yield f"### {name}"
    yield fenced(" ".join([ctx.command_path, *command.collect_usage_pieces(ctx)]))
    yield escaped(prose.strip())
    yield fenced(examples)
    rows = ["| Flag | Meaning |", "| --- | --- |"]
    for option in command.params:
        if isinstance(option, click.Option) and not option.hidden:
            flags = option.get_help_record(ctx)[0].replace("|", " or ")
            rows.append(f"| `{flags}` | {escaped(option.help)} |")
    yield "\n".join(rows)


def commands():
    for job, names in JOBS.items():
        yield f"## {job}"
        for name in names:
            yield from command_entry(name)


def public_names(package):
    module = importlib.import_module(package)
    for name in module.__all__:
        value = getattr(module, name)
        # The rest are subpackages, and aliases of types, which cannot have a docstring.
        if inspect.isfunction(value) or inspect.isclass(value):
            yield f"{package}.{name}", value


def is_ours(value):
    return getattr(value, "__module__", "").startswith("tfckpt")


def members(cls):
    """The public methods and properties that we wrote, as (name, function, is a property).

    One whose docstring begins with "Internal:" is shared among tfckpt's modules, and not for users.
    """
    for name in dir(cls):
        if name.startswith("_") and name != "__call__":
            continue
        member = inspect.getattr_static(cls, name)
        function = getattr(member, "__func__", member)
        if (function.__doc__ or "").startswith("Internal:"):
            continue
        if isinstance(member, property):
            yield name, member.fget, True
        elif isinstance(member, functools.cached_property):
            yield name, member.func, True
        elif inspect.isfunction(function) and is_ours(function):
            yield name, function, False


def call_of(name, function):
    """The call without its annotations, whose spelling depends on the version of Python."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls") and not parameter.name.startswith("_")
    ]
    call = re.sub(r"<function .*?>", "...", f"{name}{inspect.Signature(parameters)}")
    return fenced(textwrap.fill(call, 96, subsequent_indent="    "))


def docstring_parts(doc):
    """A docstring in Google's style, as Markdown."""
    for number, part in enumerate(re.split(r"^(\w+:\n(?:    .*\n|\n)+)", doc + "\n", flags=re.M)):
        title, _, body = part.partition(":\n")
        if number % 2 == 0:
            yield escaped(part.strip())
        elif title == "Example":
            yield fenced(body, "pycon")
        elif title in ("Returns", "Yields"):
            yield f"**{title}:** {escaped(' '.join(body.split()))}"
        else:
            entries = re.split(r"\n(?=\S)", textwrap.dedent(body).strip())
            pairs = (" ".join(entry.split()).partition(": ") for entry in entries)
            yield f"**{title}:**"
            yield "\n".join(
                f"- `{names}`: {escaped(meaning)}"
                for names, _, meaning in pairs
                if not meaning.startswith("Internal:")
            )


def api_entry(path, value):
    name, doc = path.removeprefix("tfckpt."), inspect.cleandoc(value.__doc__)
    yield f"### `{name}`"
    if inspect.isfunction(value) or "\nArgs:" in doc:
        yield call_of(path, value)
    yield from docstring_parts(doc)
    for member, function, is_property in members(value) if inspect.isclass(value) else ():
        if member_doc := inspect.getdoc(getattr(value, member)):
            yield f"#### `{value.__name__}.{member}`"
            if not is_property:
                yield call_of(member, function)
            yield from docstring_parts(member_doc)


def kind_of(value):
    if inspect.isfunction(value):
        return "Functions"
    return "Errors and warnings" if issubclass(value, BaseException) else "Classes"


def api(*packages):
    names = sorted(pair for package in packages for pair in public_names(package))
    for kind in ("Functions", "Classes", "Errors and warnings"):
        yield f"## {kind}"
        for path, value in names:
            if kind_of(value) == kind:
                yield from api_entry(path, value)


def paragraph(words, lead=""):
    return textwrap.fill(lead + ", ".join(words), 100, subsequent_indent="  " * bool(lead))


def op_entry(op):
    lacks_gradient = op.grad is registry.undefined_gradient and not op.composite
    return f"`{op.name}`" + "†" * lacks_gradient


def op_lists():
    definitions = sorted(registry.all_ops().values(), key=lambda op: op.name.lower())
    by_letter = itertools.groupby(definitions, key=lambda op: op.name[0])
    return [
        "## The functions of `eager.ops`",
        "`help()` on each gives its arguments and an example.",
        paragraph(f"`{name}`" for name in sorted(ops.__all__) if name.islower()),
        "## Every op",
        f"There are {len(definitions)}. Asking for a gradient through one marked † is an error.",
        "\n".join(paragraph(map(op_entry, group), f"- **{key}** ") for key, group in by_letter),
        "## Ops that only graphs have",
        "A loaded model can also use these, which its runner handles or maps to a later version.",
        paragraph(f"`{name}`" for name in supported_ops() if not registry.lookup(name)),
    ]


if __name__ == "__main__":
    pages = {
        "commands.md": commands(),
        "api.md": api("tfckpt", "tfckpt.distributed"),
        "api-eager.md": api("tfckpt.eager"),
        "ops.md": op_lists(),
    }
    for name, parts in pages.items():
        old = (FOLDER / name).read_text(encoding="utf-8")
        new = old.partition(MARKER)[0] + "\n\n".join([MARKER.strip(), *filter(None, parts)]) + "\n"
        if "--check" not in sys.argv:
            (FOLDER / name).write_text(new, encoding="utf-8")
        elif new != old:
            sys.exit(f"{FOLDER / name} is out of date. Run: python docs/write_references.py")
