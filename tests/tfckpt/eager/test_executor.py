import pickle
import threading

import pytest

from tfckpt import eager
from tfckpt.eager import execute
from tfckpt.eager.core import context


class Settings(context.Inherited):
    level = 0


settings = Settings()


@pytest.fixture
def gate(scratch_ops):
    """The op Gate gives back its input once `gate.opened` is set."""

    def kernel(x):
        kernel.reached.set()
        assert kernel.opened.wait(30)
        return x

    kernel.reached, kernel.opened = threading.Event(), threading.Event()
    eager.register_op("Gate(x: T) -> y: T", kernel, shape=lambda x: x.shape)
    yield kernel
    kernel.opened.set()


def test_ops_return_before_they_run(gate):
    with eager.AsyncExecutor() as executor:
        y = execute("Gate", [1.0, 2.0]) * 2
        assert (y.shape, executor.pending) == ((2,), 2)
        assert repr(y) == "<Tensor float32[2] (pending) on CPU:0>"
        assert not y.debug_info()["resolved"]
        gate.opened.set()
        assert y.numpy().tolist() == [2, 4]


def test_an_error_poisons_only_what_depends_on_it():
    variable = eager.Variable(1.0)
    with eager.AsyncExecutor() as executor:
        bad = execute("GatherV2", [1.0], 5, 0)
        poisoned, fine = bad + 1, eager.constant(1.0) + 1
        variable.assign(poisoned)
        with pytest.raises(eager.OpError, match="GatherV2"):
            poisoned.numpy()
        with pytest.raises(eager.OpError, match="GatherV2"):
            executor.wait()
        executor.wait()
    assert (float(fine), float(variable), "failed" in repr(bad)) == (2, 1, True)


def test_leaving_the_block_raises_an_error_that_nobody_saw():
    with pytest.raises(eager.OpError, match="AddV2"), eager.AsyncExecutor():
        eager.constant([1, 2]) + [1, 2, 3]  # noqa: RUF005
    assert context.current().idle


def test_pending_work_can_be_cancelled(gate):
    variable = eager.Variable(0.0)
    with eager.AsyncExecutor() as executor:
        running = execute("Gate", 1.0)
        waiting = running + 1
        variable.assign(5.0)
        assert gate.reached.wait(30)
        assert executor.cancel() == 2
        later = waiting * 2
        gate.opened.set()
    assert (float(running), float(variable)) == (1, 0)
    for tensor in (waiting, later):
        with pytest.raises(eager.CancelledError, match="AddV2"):
            tensor.numpy()


def test_training_gives_the_same_result_on_either_executor():
    def train():
        table = eager.Variable([[1.0, 2.0], [3.0, 4.0]])
        for _ in range(20):
            with eager.GradientTape() as tape:
                loss = eager.ops.reduce_mean((table[[0, 1, 1]] @ table) ** 2)
            table.assign_sub(0.001 * tape.gradient(loss, table))
        return table.numpy().tolist()

    with eager.AsyncExecutor(), eager.device("CPU:1"):
        result = train()
    assert result == train()


@pytest.mark.parametrize(
    "runner", [eager.AsyncExecutor, lambda: eager.ParallelDevice(["CPU:0", "CPU:1"])]
)
def test_kernels_see_the_settings_of_the_thread_that_asked(scratch_ops, runner):
    eager.register_op("Level() -> level: int32", lambda: settings.level, stateful=True)
    with runner():
        settings.level = 3
        raised = execute("Level")
        del settings.level
        assert (int(raised), int(execute("Level"))) == (3, 0)


def current_level():
    return settings.level


def test_work_pickles_with_its_settings():
    settings.level = 3
    sent = pickle.dumps(context.inheriting(current_level))
    del settings.level
    assert (pickle.loads(sent)(), settings.level) == (3, 0)
