"""Setting aside what a checkpoint holds besides the model's weights."""

import re
from collections.abc import Iterator

from tfckpt.names.globs import variable_names
from tfckpt.names.optimizer_state import EMA_SUFFIX, optimizer_keys
from tfckpt.names.slots import moving_averages
from tfckpt.porting.ledger import Plan
from tfckpt_formats.core.checkpoint import Checkpoint, is_bookkeeping
from tfckpt_formats.core.object_graph import VARIABLE_VALUE
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import MissingTensorError, option

_COUNTER = re.compile(
    r"((global|train(ing)?)_step|save_counter|(good|bad)_steps|(current_)?loss_scale"
    r"|learning_rate)(_\d+)?"
)
_WHOLE_COUNTERS = ("step", "epoch", "num_batches_tracked")  # As floats, these may be learned.
_AVERAGE = re.compile(rf"({EMA_SUFFIX}|/moving_mean)/(biased|local_step)$|{EMA_SUFFIX}$")
_RANDOM_STATE = re.compile(r"(^|/)(seed_generator_state|StateVar)$")
_PART_OF_MEAN = re.compile(r"((?:.*/)?)(?:total|count)((?:_\d+)?)")
_METRIC = re.compile(
    r"(^|/)(true|false)_(positives|negatives)(_\d+)?$|^_?(compile_)?metrics/(.*/)?vars/\d+$"
)
_TALLIES = {"total", "true_positives", "false_positives", "true_negatives", "false_negatives"}


def drop_training_state(plan: Plan, use_ema: bool, *, keep_statistics: bool = False) -> None:
    """`keep_statistics` is for targets that find the batch norm of such a moving average."""
    checkpoint = plan.checkpoint
    _settle_averages(plan, use_ema)
    state, variables = optimizer_keys(checkpoint), variable_names(checkpoint)
    plan.drop([key for key in checkpoint.tensors if key in state], "optimizer state")
    for key, tensor in checkpoint.tensors.items():
        if is_bookkeeping(tensor):
            plan.drop([key], "TensorFlow's bookkeeping")
        elif _is_counter(tensor):
            plan.drop([key], "training counters")
        elif _is_metric(checkpoint, key):
            plan.drop([key], "metrics")
        elif _AVERAGE.search(key) and not (keep_statistics and _is_statistic(tensor)):
            plan.drop([key], "moving averages")
        elif _RANDOM_STATE.search(variables.get(key, key)):
            plan.drop([key], "random generators' state")
    for key, reason in _state_of_objects(checkpoint):
        plan.drop([key], reason)


def _is_counter(tensor: StoredTensor) -> bool:
    name = re.split("[./]", tensor.name.removesuffix(VARIABLE_VALUE))[-1]
    counts = _COUNTER.fullmatch(name) or (name in _WHOLE_COUNTERS and tensor.dtype.is_integer)
    return bool(counts) and not tensor.shape


def _is_metric(checkpoint: Checkpoint, key: str) -> bool:
    """By its name, where no object graph tells."""
    if mean := _PART_OF_MEAN.fullmatch(key):
        parts = (checkpoint.tensors.get(mean.expand(rf"\1{part}\2")) for part in ("total", "count"))
        return all(part and not part.shape for part in parts)
    return bool(_METRIC.search(key))


def _is_statistic(tensor: StoredTensor) -> bool:
    """Hand-written batch normalization averages the batch's moments, which are no variables."""
    return tensor.name.endswith(EMA_SUFFIX) and bool(tensor.shape)


def _settle_averages(plan: Plan, use_ema: bool) -> None:
    averages = moving_averages(plan.checkpoint, strict=use_ema)
    if use_ema and not averages:
        raise MissingTensorError(
            f"{plan.checkpoint.path}: it holds no moving averages of its weights, "
            f"such as NAME{EMA_SUFFIX}. Port it without {option('--use-ema', 'use_ema=True')}."
        )
    if use_ema:
        plan.substitute(averages, "replaced by their moving averages")
    elif averages:
        plan.drop(averages.values(), "moving averages")
        plan.note(
            f"The checkpoint has moving averages for {len(averages):,} of its weights, and they "
            f"often score better. {option('--use-ema', 'use_ema=True (--use-ema)')} ports them in "
            "the weights' place."
        )


def _state_of_objects(checkpoint: Checkpoint) -> Iterator[tuple[str, str]]:
    """The variables of metrics, and what stateful RNNs remember of their last batch."""
    graph = checkpoint.object_graph
    if graph is None:
        return
    nodes = graph.nodes
    reasons: dict[int, str] = {}
    for node in nodes:
        variables = {edge: at for edge, at in node.children.items() if nodes[at].attributes}
        if not _TALLIES.isdisjoint(variables) and variables.keys() <= {*_TALLIES, "count"}:
            reasons |= dict.fromkeys(variables.values(), "metrics")
        if "cell" in node.children:
            holders = (node, nodes[node.children.get("keras_api", node.children["cell"])])
            reached = {
                holder.children["states"] for holder in holders if "states" in holder.children
            }
            for _ in range(2):  # A list of variables or, for stacked cells, of such lists.
                reached |= {at for outer in reached for at in nodes[outer].children.values()}
            reasons |= dict.fromkeys(reached, "stateful RNNs' last states")
    for number, _, keys in graph.stored_keys(checkpoint.tensors):
        if number in reasons:
            yield from ((key, reasons[number]) for key in keys)
