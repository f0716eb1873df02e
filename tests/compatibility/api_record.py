"""The record of the public API, `api.json`, and the command that adds a release to it.

usage: python tests/compatibility/api_record.py

The record maps each subject, such as a function, a member, an op or a flag, to facts about it.
Later code must keep every subject and fact. Facts that start with "requires" work the other way
round: a known subject may lose them, and must not gain any.
"""

import inspect
import json
import shlex
import shutil
import sys
import tempfile
from contextlib import chdir
from importlib import import_module
from pathlib import Path

import click
from click.testing import CliRunner

import tfckpt
from tfckpt import eager
from tfckpt_cli.main import main

RECORD = Path(__file__).resolve().with_name("api.json")
SAMPLES = RECORD.parents[2] / "sample_checkpoints"
MODULES = ("tfckpt", "tfckpt.eager", "tfckpt.eager.ops", "tfckpt.distributed")

# Members that serve the package itself. No manual has named them, and they may change.
INTERNAL = {
    "Operation": "array_dtype composite compute_one conform definition expand fault from_user "
    "gives_arrays grad infer jvp kernel takes_arrays",
    "StoredSlice": "big_endian check covered crc encoded extents file laid_out_like mapped offset "
    "order plan_read plan_verify trusted unplaced verify whole_axes",
    "StoredTensor": "check flaw holding plan_read plan_read_into renamed require_covered",
}
# Callers are given these, and do not make them.
NOT_CONSTRUCTED = ("ConcreteFunction", "DType", "Model", "StoredTensor")
_NOT_PROTOCOLS = (
    "__class_getitem__ __del__ __delattr__ __dir__ __getattr__ __getnewargs__ __getstate__ "
    "__init__ __init_subclass__ __new__ __post_init__ __reduce__ __replace__ __repr__ "
    "__setattr__ __setstate__ __subclasshook__ __annotate__ __annotate_func__"
)
# Between them, these fill every list and every optional object of each command's JSON.
JSON_RUNS = (
    "ls v2",
    "ls v2 --slices",
    "show v2 output/bias",
    "stats before.npz",
    "stats run --all-steps",
    "verify v2",
    "verify damaged/model",
    "salvage damaged/model salvaged/model",
    "salvage damaged/model patched/model --from before.npz",
    "diff before.npz after.npz",
    "report v2 -o report.html",
    "convert before.npz half.npz --cast float16 --exclude gone",
    "merge before.npz -o merged.npz",
    "average v2 --last 2 -o mean.npz",
    "port v2 ported.npz --to torch",
    "signatures saved_model",
    "signatures saved_model --nodes",
    "signatures v2/model.ckpt-300.meta",
    "run saved_model --input ids=ids.npy",
    "run saved_model --input ids=ids.npy -o outputs.npz",
)


def describe():
    """The API of the tfckpt that is imported. This registers an op, so give it a process."""
    described = [(f"op {name}", []) for name in eager.list_ops()]
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        _make_inputs()
        described += [*_names(), *_returned(), *_commands(), *_json_keys()]
    return {subject: sorted(facts) for subject, facts in described}


def broken_promises(record, today):
    """A line for each thing that would stop a program written against the record."""
    broken = [f"{subject}: it is gone" for subject in record if subject not in today]
    for subject in filter(today.__contains__, record):
        was, now = set(record[subject]), set(today[subject])
        broken += [f"{subject}: lost '{fact}'" for fact in was - now if not _is_demand(fact)]
        broken += [f"{subject}: now {fact}" for fact in now - was if _is_demand(fact)]
    return sorted(broken)


def add_to(path, today):
    """Today's API becomes the record only if it keeps all of the old one."""
    record = json.loads(path.read_text("utf-8")) if path.exists() else {}
    if broken := broken_promises(record, today):
        sys.exit("\n".join([f"{path.name} is unchanged, because the code breaks it:", *broken]))
    lines = (f"{json.dumps(subject)}: {json.dumps(today[subject])}" for subject in sorted(today))
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
    return len(today) - len(record)


def _is_demand(fact):
    return fact.startswith("requires ")


def signature_facts(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # It is built in, as an exception's is.
        return []
    facts = ["callable"]
    for position, each in enumerate(p for p in parameters if p.name != "self"):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            facts.append("*args" if each.kind is each.VAR_POSITIONAL else "**kwargs")
            continue
        name = f"#{position}" if each.kind is each.POSITIONAL_ONLY else each.name
        if each.kind is not each.KEYWORD_ONLY:
            facts.append(f"position {position}")
        if each.kind is each.POSITIONAL_OR_KEYWORD:
            facts.append(f"{name} at {position}")
        if each.kind is not each.POSITIONAL_ONLY:
            facts.append(f"keyword {name}")
        if each.default is each.empty:
            facts.append(f"requires {name}")
        elif isinstance(each.default, int | float | str | bytes | tuple | None):
            facts.append(f"{name}={each.default!r}")
    return facts


def class_facts(kind):
    """Its bases that a caller can name, and the methods that a subclass must write."""
    exported = {*tfckpt.__all__, *eager.__all__}
    bases = [base for base in kind.__mro__[1:-1] if base.__module__ not in ("abc", "typing")]
    named = [base for base in bases if base.__name__ in exported or not _is_ours(base)]
    abstract = getattr(kind, "__abstractmethods__", ())
    return [f"is {base.__name__}" for base in named] + [f"requires .{name}" for name in abstract]


def _is_ours(kind):
    return kind.__module__.startswith("tfckpt")


def _is_method(member):
    return inspect.isroutine(member) and callable(member)


def _members(subject, kind, instance=None):
    """Attributes, methods and operators. Those of Python's own bases come with `class_facts`."""
    bases = list(filter(_is_ours, kind.__mro__))
    names = set(getattr(instance, "__dict__", ()))
    for base in bases:
        names |= {*vars(base), *inspect.get_annotations(base)}
    for base in bases:
        names -= set(INTERNAL.get(base.__name__, "").split())
    for name in names - set(_NOT_PROTOCOLS.split()):
        member = getattr(kind, name, None)
        if not name.startswith("_") or name == "__call__":
            yield f"{subject}.{name}", signature_facts(member) if _is_method(member) else []
        elif name.endswith("__") and _is_method(member):
            yield f"{subject}.{name}", []


def _names():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            subject, value = f"{module.__name__}.{name}", getattr(module, name)
            is_called = callable(value) and name not in NOT_CONSTRUCTED
            facts = signature_facts(value) if is_called else []
            if inspect.isclass(value):
                facts += class_facts(value)
                yield from _members(subject, value)
            yield subject, facts


def _make_inputs():
    shutil.copytree(SAMPLES, ".", dirs_exist_ok=True)
    before = {"a": [1.0, 2.0], "shape": [1.0], "dtype": [1.0], "gone": [3.0, 4.0, 5.0]}
    after = {"a": [1.0, 3.0], "shape": [1.0, 1.0], "dtype": [1], "new": [3.0, 4.0, 5.0]}
    tfckpt.save("before.npz", before)
    tfckpt.save("after.npz", after)
    tfckpt.save("run/model-1", before, update_state=True)
    tfckpt.save("run/model-2", before | {"a": [1.0, float("nan")]}, update_state=True)
    tfckpt.save("parts", before, partitions={"a": 2})
    tfckpt.save("damaged/model", before)
    data = Path("damaged/model.data-00000-of-00001")
    data.write_bytes(b"\xff" + data.read_bytes()[1:])


def _handed_to_callbacks():
    """The `Call` that a gradient rule gets, and what a device gets and logs."""
    seen = {}

    class Watching(eager.LoggingDevice):
        def execute(self, operation, inputs):
            seen["Operation"] = operation
            return super().execute(operation, inputs)

    def rule(call, gradient):
        seen["Call"] = call
        return gradient

    eager.register_op("Watched(x: T) -> y: T", lambda x: x, grad=rule)
    variable = eager.Variable(1.0)
    with eager.GradientTape() as tape:
        result = eager.execute("Watched", variable)
    tape.gradient(result, variable)
    with Watching() as device:
        eager.ops.add(1, 2)
    seen["LoggedOp"] = device.records[0]
    return seen


def _returned():
    """Objects as callers get them, since a type need not be exported to be relied on."""
    compared = tfckpt.diff("before.npz", "after.npz")
    history = tfckpt.stats("run", all_steps=True)
    statistics = tfckpt.stats("before.npz")
    verification = tfckpt.verify("damaged/model")
    conversion = tfckpt.convert("before.npz", "cast.npz", cast="float16")
    ported = tfckpt.port("v2", "port.npz", to="torch")
    model = tfckpt.load_model("saved_model")
    parallel = eager.ParallelDevice(["CPU:0", "CPU:1"])
    traced = eager.function(lambda x: x + 1)
    with tfckpt.load_checkpoint("v2") as reader:
        stored = reader["embedding"].slices[0]
    returned = {
        "Box": stored.box,
        "StoredSlice": stored,
        "DType": stored.dtype,
        "Comparison": compared,
        "ShapeChange": compared.shapes[0],
        "DTypeChange": compared.dtypes[0],
        "ValueChange": compared.values[0],
        "Rename": compared.renames[0],
        "Conversion": conversion,
        "Change": conversion.changes[0],
        "History": history,
        "Step": history.steps[0],
        "Onset": history.tensors[0],
        "Statistics": statistics,
        "TensorStatistics": statistics.tensors[0],
        "Verification": verification,
        "Fault": verification.faults[0],
        "Salvage": tfckpt.salvage("damaged/model", "saved/model"),
        "Report": tfckpt.report("v2", "page.html"),
        "PortReport": ported,
        "PortedTensor": ported.tensors[0],
        "LoggingDevice": eager.LoggingDevice(),
        "ParallelDevice": parallel,
        "Model": model,
        "Signature": model.signatures["serving_default"],
        "Variables": eager.load("v2"),
        "ShardedVariable": eager.load("parts", device=parallel)["a"],
        "TracedFunction": traced,
        "ConcreteFunction": traced.get_concrete_function(eager.constant(1.0)),
        **_handed_to_callbacks(),
    }
    for name, value in returned.items():
        yield f"returned {name}", class_facts(type(value))
        yield from _members(f"returned {name}", type(value), value)


def _commands():
    context = click.Context(main)
    commands = {
        f"tfckpt {name}": main.get_command(context, name) for name in main.list_commands(context)
    }
    for name, command in {"tfckpt": main, **commands}.items():
        options = [each for each in command.params if isinstance(each, click.Option)]
        arguments = [each for each in command.params if isinstance(each, click.Argument)]
        spelled = {flag: each for each in options for flag in each.opts + each.secondary_opts}
        spelled |= {f"argument {position}": each for position, each in enumerate(arguments)}
        yield f"command {name}", [f"requires {word}" for word in spelled if spelled[word].required]
        for word, parameter in spelled.items():
            yield f"command {name} {word}", _parameter_facts(parameter)


def _parameter_facts(parameter):
    facts = [f"choice {choice}" for choice in getattr(parameter.type, "choices", ())]
    facts.append("a switch" if getattr(parameter, "is_flag", False) else "takes a value")
    if parameter.multiple or parameter.nargs == -1:
        facts.append("repeats")
    if parameter.default and isinstance(parameter.default, int | float | str):
        facts.append(f"default {parameter.default!r}")
    return facts


def _json_keys():
    for line in JSON_RUNS:
        result = CliRunner().invoke(main, [*shlex.split(line), "--json"], catch_exceptions=False)
        assert result.exit_code in (0, 1), f"{line}: {result.output}"
        yield f"json {line}", {f"exits {result.exit_code}", *key_facts(json.loads(result.stdout))}


def key_facts(value, path=""):
    """The path of each key and the type of its value, as in `.tensors[].name: str`."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from key_facts(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from key_facts(inner, f"{path}[]")
    yield path or "."
    if value is not None:
        yield f"{path or '.'}: {'number' if type(value) in (int, float) else type(value).__name__}"


if __name__ == "__main__":
    added = add_to(RECORD, describe())
    print(f"{Path(tfckpt.__file__).parent} added {added:,} subjects to {RECORD}")
