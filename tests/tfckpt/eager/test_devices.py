import threading

import numpy as np
import pytest

from tfckpt import eager
from tfckpt.eager import execute, ops
from tfckpt.eager.core import context


class Boxed(eager.Device):
    """Keeps values as nested lists, and counts the copies out."""

    fetched = 0

    def copy_in(self, tensor):
        return self.handle(np.asarray(tensor).tolist(), tensor.dtype, tensor.shape)

    def copy_out(self, tensor):
        self.fetched += 1
        return eager.constant(tensor.payload, tensor.dtype)

    def execute(self, operation, inputs):
        arrays = [np.array(tensor.payload, tensor.dtype.numpy) for tensor in inputs]
        return [self.copy_in(eager.constant(array)) for array in operation.compute(arrays)]


def test_ops_run_in_the_scope_or_else_where_their_inputs_are():
    x = eager.constant(1.0)
    with eager.device("/job:localhost/device:CPU:1"):
        y, variable = x + 1, eager.Variable(2.0)
        with eager.device("cpu:2"):
            z = y * variable
        with eager.device(None):
            assert (x + 1).device == "CPU:0"
    assert [t.device for t in (y, variable, z, x + z)] == ["CPU:1", "CPU:1", "CPU:2", "CPU:2"]
    assert float(variable.assign(z)) == 4
    assert "CPU:2" in eager.list_devices()
    with pytest.raises(eager.DeviceError, match="GPU:0"):
        eager.device("GPU:0")


def test_a_scope_is_per_thread_and_ends_on_an_error():
    seen = []
    with pytest.raises(eager.OpError), eager.device("CPU:1"), eager.GradientTape():
        thread = threading.Thread(target=lambda: seen.append(eager.constant(1).device))
        thread.start()
        thread.join()
        execute("Exp", 1)
    assert seen == ["CPU:0"]
    assert context.current().idle


def test_a_custom_device_keeps_values_until_they_are_resolved():
    device = eager.register_device(Boxed("boxed"))
    x = eager.constant([1.0, 2.0])
    with eager.GradientTape() as tape, eager.device("boxed"):
        tape.watch(x)
        y = x * x
    assert (repr(y), y.payload, device.fetched) == ("<Tensor float32[2] on boxed>", [1, 4], 0)
    gradient = tape.gradient(y, x)
    assert (gradient.device, gradient.numpy().tolist()) == ("CPU:0", [2, 4])
    with pytest.raises(eager.DeviceError, match="taken"):
        eager.register_device(Boxed("boxed"))
    with pytest.raises(eager.DeviceError, match="pack"):
        device.pack([x])


def test_a_logging_device_records_ops_and_their_gradients():
    w = eager.Variable(np.ones((3, 4), np.float32))
    with eager.LoggingDevice("CPU:1") as log:
        with eager.GradientTape() as tape:
            y = np.ones((2, 3), np.float32) @ w
        w.assign_sub(tape.gradient(y, w))
    names = [record.name for record in log.records]
    assert names[:2] == ["ReadVariableOp", "MatMul"]
    assert (names.count("MatMul"), names[-1]) == (2, "AssignSubVariableOp")
    assert log.records[1][1:3] == (((2, 3), (3, 4)), ((2, 4),))
    assert all(record.seconds > 0 for record in log.records)
    assert (w.numpy() == -1).all()
    assert eager.device(y.device) is not None


def test_a_logging_device_stops_at_the_op_that_makes_a_nan():
    with eager.LoggingDevice(stop_on_nan=True) as log:
        eager.constant(np.nan) + 1
        with pytest.raises(eager.NumericsError, match=r"Log\(float32\[2\]\): made a NaN"):
            ops.exp(ops.log(eager.constant([1.0, 2.0]) - 1.5))
    assert [record.name for record in log.records] == ["AddV2", "Sub", "Log"]


def test_devices_compose():
    logs = [eager.LoggingDevice(), eager.LoggingDevice(Boxed())]
    parallel = eager.ParallelDevice(logs)
    outer = eager.LoggingDevice(parallel, stop_on_nan=True)
    x = outer.pack([1.0, -2.0])
    assert list(map(float, parallel.unpack(x * x))) == [1, 4]
    assert [[record.name for record in log.records] for log in (outer, *logs)] == [["Mul"]] * 3
    with pytest.raises(eager.NumericsError):
        ops.sqrt(x)
