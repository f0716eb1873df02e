"""Other frameworks look id i up in row i, so a table that TensorFlow spread by "mod" is sorted."""

from tfckpt.porting.ledger import Plan
from tfckpt.tables.moved_rows import respread
from tfckpt.tables.strategies import IN_ORDER, SpreadFinder, Strategies, with_strategies


def put_ids_in_order(plan: Plan, strategies: Strategies | None) -> None:
    finder, unknown = SpreadFinder(with_strategies(plan.checkpoint, strategies)), []
    for key, weight in plan.waiting.items():
        spread = finder.as_stored(key)
        if spread is None:
            unknown.append(key)
        elif spread.ways > 1:
            in_order = respread(weight.tensor, spread, IN_ORDER)
            plan.waiting[key] = weight.becoming(in_order, 'rows from "mod" to id order')
    for caution in finder.cautions(unknown):
        plan.note(caution.sentence)
