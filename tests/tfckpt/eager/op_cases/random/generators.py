import numpy as np

from support.op_table import i64, program


def skip_with_a_carry(run):
    state = run("VarHandleOp", dtype="int64", shape=[3], shared_name="generator_state")
    run("AssignVariableOp", state, i64([-300, 5, 7]))
    return [run("RngReadAndSkip", state, 1, np.uint64(count)) for count in (1, 9, 0)]


CASES = [program(["RngReadAndSkip"], skip_with_a_carry)]
