"""`tfckpt rows`."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import click
import numpy as np

import tfckpt
from tfckpt_cli import help_pages
from tfckpt_cli.options import (
    PATH,
    complete_names,
    force_option,
    json_option,
    open_reader,
    storage_option,
)
from tfckpt_cli.output import (
    count_of,
    note,
    on_terminal,
    print_json,
    progress_bar,
    say,
)
from tfckpt_cli.tables import print_table, wide_option
from tfckpt_formats.storage import StorageOptions

_MOST_ON_TERMINAL = 20
_FORMATS = click.Choice(["npy", "parquet", "csv", "tsv", "word2vec"], case_sensitive=False)


@click.command("rows", cls=help_pages.Command)
@click.argument("path", type=PATH)
@click.argument("name", shell_complete=complete_names)
@click.argument("keys", metavar="[KEY]...", nargs=-1)
@click.option(
    "--vocabulary",
    type=PATH,
    metavar="FILE",
    help="One token a line; or the model's own asset or lookup table, by name or as 'auto'.",
)
@click.option("--strategy", metavar="mod|div", help="How ids are spread, if no graph tells.")
@click.option("--output", "-o", type=PATH, help="Write a .npy, .parquet, .csv, .tsv or .txt file.")
@click.option("--format", type=_FORMATS, help="The format to write, if the suffix does not say.")
@click.option("--verify/--no-verify", default=True, help="Check each slice that is read (default).")
@force_option
@wide_option
@json_option
@storage_option
def command(
    path: str,
    name: str,
    keys: tuple[str, ...],
    output: str | None,
    format: str | None,
    verify: bool,
    force: bool,
    as_json: bool,
    storage_options: StorageOptions,
    **options: Any,
) -> None:
    """Print or export an embedding table's rows, by id, key or word.

    With no KEY it takes all the rows. With --vocabulary, every KEY is a word. Put -- before keys
    that start with a minus. A .txt file is word2vec's text form.

    \b
    Examples:
      tfckpt rows model.ckpt embedding 7 99
      tfckpt rows model.ckpt embedding cat dog --vocabulary vocab.txt
      tfckpt rows model.ckpt user_table -o users.parquet
    """
    if format and not output:
        raise click.UsageError("--format goes only with --output")
    reader = open_reader(path, storage_options, verify=verify)
    table = tfckpt.load_table(reader, name, storage_options=storage_options, **options)
    are_ids = not table.takes_text and all(re.fullmatch(r"[+-]?[0-9]+", key) for key in keys)
    wanted = [int(key) if are_ids else key for key in keys]
    try:
        if output:
            _export(table, wanted, output, format, force, as_json)
        else:
            _print(table, wanted, as_json)
    finally:
        for remark in table.notes:
            note(f"note: {remark}")


def _export(
    table: tfckpt.Table,
    keys: Sequence[int | str],
    output: str,
    format: str | None,
    force: bool,
    as_json: bool,
) -> None:
    with progress_bar("Writing") as progress:
        done = table.export(output, keys or None, format=format, force=force, progress=progress)
    for remark in done.notes:
        note(f"note: {remark}")
    if as_json:
        return print_json(done)
    beside = f", and their keys in {done.keys_path}" if done.keys_path else ""
    return say(f"Wrote {done.path} ({done.format}): {count_of(done.rows, 'row')}{beside}")


def _print(table: tfckpt.Table, keys: list[int | str], as_json: bool) -> None:
    if as_json:
        values = table[keys] if keys else np.asarray(table)
        listed = {"keys": keys or table.keys(), "values": values}
        return print_json({"name": table.name, "dtype": table.dtype.name, **listed})
    rows = zip(keys, table[keys], strict=True) if keys else table.items()
    is_cut = not keys and on_terminal() and len(table) > _MOST_ON_TERMINAL
    print_table(("key", "values"), _cells(islice(rows, _MOST_ON_TERMINAL) if is_cut else rows))
    if is_cut:
        note(f"and {len(table) - _MOST_ON_TERMINAL:,} more. Name keys, or export with -o FILE.")
    return None


def _cells(rows: Iterator[tuple[int | str, Any]]) -> Iterator[tuple[int | str, str]]:
    for key, row in rows:
        yield key, " ".join(map(str, [row] if isinstance(row, bytes) else np.ravel(row)))
