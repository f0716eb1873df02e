"""What part an op plays in a graph. The planner and the tracer ask this, and not for its name."""

from enum import Enum, auto


class Role(Enum):
    PLAIN = auto()  # It computes its outputs, and has an effect if it is stateful.
    PASS = auto()  # It only passes its inputs on, so a plan can do without it.
    SHAPE = auto()  # It looks at the shapes of its inputs, and not at their elements.
    READ = auto()  # It is stateful but changes nothing: if its value is not needed, nor is it.
    VARIABLE = auto()  # It makes a variable, which a graph does once for all its calls.
    TABLE = auto()  # The same for a lookup table.
    IF = auto()
    CASE = auto()
    WHILE = auto()

    # Only the ops in graph/graph_ops.py have these.
    CONSTANT = auto()
    PLACEHOLDER = auto()
    CALL = auto()
    ENTER = auto()
    EXIT = auto()
    MERGE = auto()
    SWITCH = auto()
    NEXT = auto()
    TRIGGER = auto()
