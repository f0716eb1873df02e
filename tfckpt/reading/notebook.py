"""How a reader shows in Jupyter. It reads no tensor's values."""

from tfckpt.names.selection import Selection
from tfckpt.reading.listing import listing
from tfckpt.support.sizes import format_size
from tfckpt.support.text import printable
from tfckpt_formats.core.checkpoint import Checkpoint

_MOST_ROWS = 200
_NUMBERS = ("size", "slices")


def table_html(checkpoint: Checkpoint) -> str:
    found = listing(checkpoint, Selection([], []))
    header = ["name", "dtype", "shape", *_NUMBERS]
    if found.variables:
        header.append("variable")

    def row(tag: str, *cells: object) -> str:
        sides = ("right" if title in _NUMBERS else "left" for title in header)
        shown = (
            f'<{tag} style="text-align: {side}">{_text(cell)}</{tag}>'
            for side, cell in zip(sides, cells, strict=False)
        )
        return f"<tr>{''.join(shown)}</tr>"

    rows = [
        row("td", t.name, t.dtype, list(t.shape), format_size(t.nbytes), len(t.slices), variable)
        for t in found.tensors[:_MOST_ROWS]
        for variable in [found.variables.get(t.name, "")]
    ]
    caption = f"{found.path}: {len(found.tensors):,} tensors, {format_size(checkpoint.nbytes)}"
    if len(found.tensors) > _MOST_ROWS:
        caption += f" (the first {_MOST_ROWS} are shown)"
    # These classes keep MathJax from taking a name between dollar signs for a formula.
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        f'<caption style="caption-side: top; text-align: left">{_text(caption)}</caption>'
        f"<thead>{row('th', *header)}</thead><tbody>{''.join(rows)}</tbody></table>"
    )


def _text(value: object) -> str:
    from html import escape  # Its table of entities would slow `tfckpt ls`.

    return escape(printable(str(value)))
