"""`report`: one HTML page about a checkpoint, which needs no network."""

import base64
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import resources
from string import Template
from typing import Any

from tfckpt.inspection.diff.compare import diff
from tfckpt.inspection.diff.compare_values import Tolerance
from tfckpt.inspection.report.content import SliceFiles, comparison_data, history_data, tensor_rows
from tfckpt.inspection.stats.all_steps import history_of
from tfckpt.inspection.stats.saves import training_folder
from tfckpt.inspection.stats.summary import measure_all
from tfckpt.names.globs import Globs, Names
from tfckpt.names.selection import Selection
from tfckpt.reading.listing import listing
from tfckpt.reading.source import Source, opened
from tfckpt.support.arguments import require_kind
from tfckpt.support.batching import stage
from tfckpt.support.progress import Progress
from tfckpt.support.text import printable
from tfckpt_formats.discovery.own_source import require_source_survives
from tfckpt_formats.errors import AlreadyExistsError, InvalidArgumentError, option
from tfckpt_formats.storage import Location, PathLike, StorageOptions, location_of

_SCRIPTS = (
    *("basics", "numbers", "data", "address", "table"),
    *("histogram", "lines", "slices", "scopes", "treemap"),
    *("tensors", "comparison", "history", "page"),
)


@dataclass(frozen=True)
class Report:
    """What `report` wrote.

    Attributes:
        source: The checkpoint that the page is about.
        path: The page.
        tensors: How many tensors the checkpoint has.
        bytes: Their size together.
        finite: Whether no tensor has a NaN or an infinity, at any step that was read; None if the
            values were not read.
        same: Whether the checkpoint agrees with `against`; None without one.

    Example:
        >>> page = tfckpt.report("sample_checkpoints/v2", "report.html")
        >>> page.tensors, page.finite, page.same
        (22, True, None)
    """

    source: str
    path: str
    tensors: int
    bytes: int
    finite: bool | None
    same: bool | None


def report(
    path: Source,
    output: PathLike = "report.html",
    *,
    against: Source | None = None,
    atol: float = 0.0,
    rtol: float = 0.0,
    include: Globs = None,
    exclude: Globs = None,
    strip_optimizer: bool = False,
    names: Names = "key",
    all_steps: bool = False,
    values: bool = True,
    force: bool = False,
    progress: Progress = None,
    storage_options: StorageOptions = None,
) -> Report:
    """Write a self-contained page: sizes by scope, a table with histograms, and partitions.

    Args:
        path: A path or URL, a reader, or a mapping of names to arrays.
        output: The HTML file to write.
        against: Another checkpoint. The page then also shows what `diff` finds.
        atol, rtol: The tolerances for that comparison, as in `diff`.
        include, exclude: A glob, or several, of tensors to take or to leave out.
        strip_optimizer: Leave out optimizer state.
        names: Call tensors by their stored "key", or by their "variable" names.
        all_steps: Add the history of the training folder, as `stats` finds it. Given the folder
            itself, the rest of the page is about its last step that can be read.
        values: Whether to read the values, for statistics and histograms.
        force: Replace `output` if it exists.
        progress: Called with the bytes done and the bytes in all.
        storage_options: Settings for the file system of a URL, as fsspec takes them.

    Returns:
        A `Report`, which says what was written.

    Raises:
        NotFoundError: A checkpoint is not there.
        DataLossError: A checkpoint is damaged.
        AlreadyExistsError: `output` exists, and `force` is not set.
        InvalidArgumentError: An argument has the wrong form, or `output` is a folder or a file
            of a source.

    Example:
        >>> run = "sample_checkpoints/v2/model.ckpt"
        >>> tfckpt.report(f"{run}-300", "change.html", against=f"{run}-100").same
        False
    """
    require_kind("output", output, str | bytes | os.PathLike, '"report.html"')
    target = location_of(output, storage_options)
    _require_free(target, force)
    selection = Selection.of(None, include, exclude, strip_optimizer, names)
    stages = all_steps + (against is not None) + values
    history = None
    if all_steps:
        if not values:
            raise InvalidArgumentError(
                f"{option('--all-steps', 'all_steps=True')} has to read the values. "
                f"Leave out {option('--no-values', 'values=False')}."
            )
        folder = training_folder(path, storage_options)
        history = history_of(folder, selection, stage(progress, 0, stages))
        if folder.kind() == "folder":
            path = [step.path for step in history.steps if not step.error][-1]
    with opened(path, storage_options=storage_options) as checkpoint:
        require_source_survives(target, None, checkpoint)
        comparison = None
        if against is not None:
            with opened(against, storage_options=storage_options) as other:
                require_source_survives(target, None, other)
                comparing = stage(progress, int(all_steps), stages)
                comparison = diff(
                    checkpoint, other, atol=atol, rtol=rtol, progress=comparing, **vars(selection)
                )
        found = listing(checkpoint, selection)
        measured = measure_all(found.tensors, stage(progress, stages - 1, stages)) if values else []
        files = SliceFiles(checkpoint)
        summary = {
            "path": printable(found.path),
            "format": found.format,
            "shards": checkpoint.shard_count,
            "files": files.names,
            "values": values,
        }
        if comparison is not None:
            summary["comparison"] = comparison_data(comparison, Tolerance(atol, rtol))
        if history is not None:
            summary["history"] = history_data(history)
        with target.staging(sync=False) as staging:
            _require_free(target, force)
            file = staging.create(target.name)
            for piece in _page(summary, tensor_rows(found, measured, files)):
                file.stream.write(piece.encode())
            staging.publish(file, target.name)
        nbytes = sum(tensor.nbytes for tensor in found.tensors)
    finite = not any(each.nan or each.inf for each in measured) if values else None
    if history is not None:
        finite = finite and history.finite
    same = None if comparison is None else comparison.same
    return Report(found.path, str(target), len(found.tensors), nbytes, finite, same)


def _require_free(target: Location, force: bool) -> None:
    if not target.name or target.kind() == "folder":
        example = target.child("report.html")
        raise InvalidArgumentError(f"{target}: this is a folder. Give a name, as in {example}")
    if target.is_file() and not force:
        raise AlreadyExistsError(
            f"{target}: it exists. Replace it with {option('--force', 'force=True')}."
        )


def _page(summary: dict[str, Any], rows: Iterable[list[Any]]) -> Iterator[str]:
    script = '"use strict";\n' + "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    before, after = (
        Template(half).substitute(style=_asset("page.css"), script=script, script_digest=digest)
        for half in _asset("page.html").split("$data")
    )
    yield f"{before}[{_json(summary)}"
    yield from (f",\n{_json(row)}" for row in rows)
    yield f"]{after}"


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text("utf-8")


def _json(data: object) -> str:
    """Without a `<`, no name can end the script element that holds it."""
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
