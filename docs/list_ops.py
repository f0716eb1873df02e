"""Rewrite the lists at the end of ops.md from the registry. With --check, only compare."""

import itertools
import sys
import textwrap
from pathlib import Path

from tfckpt.eager import ops
from tfckpt.eager.graph.plan import supported_ops
from tfckpt.eager.opdef import registry

PAGE = Path(__file__).with_name("ops.md")
MARKER = "<!-- docs/list_ops.py writes the rest of this page. -->\n"


def paragraph(words, lead=""):
    return textwrap.fill(lead + ", ".join(words), 100, subsequent_indent="  " * bool(lead))


def entry(op):
    lacks_gradient = op.grad is registry.undefined_gradient and not op.composite
    return f"`{op.name}`" + "†" * lacks_gradient


def lists():
    definitions = sorted(registry.all_ops().values(), key=lambda op: op.name.lower())
    by_letter = itertools.groupby(definitions, key=lambda op: op.name[0])
    sections = [
        "## The functions of `eager.ops`",
        paragraph(f"`{name}`" for name in sorted(ops.__all__) if name.islower()),
        "## Every op",
        f"There are {len(definitions)}. Asking for a gradient through one marked † is an error.",
        "\n".join(paragraph(map(entry, group), f"- **{letter}** ") for letter, group in by_letter),
        "## Ops that only graphs have",
        "A loaded model can also use these, which its runner handles or maps to a later version.",
        paragraph(f"`{name}`" for name in supported_ops() if not registry.lookup(name)),
    ]
    return "\n" + "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    old = PAGE.read_text(encoding="utf-8")
    new = old.partition(MARKER)[0] + MARKER + lists()
    if "--check" not in sys.argv:
        PAGE.write_text(new, encoding="utf-8")
    elif new != old:
        sys.exit("docs/ops.md is out of date. Run: python docs/list_ops.py")
