"""What would stop a call whatever its inputs are, found without making the call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from tfckpt.eager.core.asset_files import Assets
from tfckpt.eager.core.tensor import unwrap
from tfckpt.eager.core.variable_buffer import Buffer
from tfckpt.eager.graph.plan import Plan
from tfckpt.eager.graph.resources import Part
from tfckpt.eager.graph.simplify import Task
from tfckpt_formats.errors import CheckpointError

_FILLS = ("Assign", "InitializeTable", "LookupTableImport")  # How the names of such ops begin.


def missing_values(plan: Plan, checks: Mapping[Buffer, Callable[[], None]]) -> Iterator[str]:
    """The variables and tables that a plan uses, and that nothing fills."""
    plans = list(plan.with_callees())
    filled = {
        id(task.inputs[0].constant)
        for task in _tasks(plans)
        if task.work.op.startswith(_FILLS) and task.inputs
    }
    for handle in {id(h): h for each in plans for h in each.resources}.values():
        resource = unwrap(handle)
        if isinstance(resource, Part):
            resource = unwrap(resource.whole.handle)
        if id(handle) in filled:
            continue
        if not isinstance(resource, Buffer):
            if not getattr(resource, "ready", True):
                yield "nothing fills one of its lookup tables"
        elif not resource.initialized:
            yield f"nothing gives the variable {resource.name!r} a value"
        elif resource in checks:
            yield from failure_of(checks[resource])


def missing_files(plan: Plan, assets: Assets, names: Iterable[bytes]) -> Iterator[str]:
    """The lost assets of a plan that reads files. Their names reach it through variables."""
    if any(task.work.op == "ReadFile" for task in _tasks(plan.with_callees())):
        for name in names:
            yield from failure_of(partial(assets.find, name))


def failure_of(attempt: Callable[[], object]) -> Iterator[str]:
    try:
        attempt()
    except CheckpointError as error:
        yield str(error)


def _tasks(plans: Iterable[Plan]) -> Iterator[Task]:
    return (task for plan in plans for task in plan.tasks)
