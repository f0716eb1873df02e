"""Dask arrays, cluster writes and remote devices, on real worker processes."""

import os
import runpy
import shutil

import ml_dtypes
import numpy as np
import pytest

import tfckpt
from tfckpt import eager

distributed = pytest.importorskip("distributed", reason="needs dask: pip install '.[dask]'")
da = pytest.importorskip("dask.array")

TABLE = np.arange(60_000, dtype=np.float32).reshape(600, 100)


@pytest.fixture(scope="module")
def cluster_client():
    import dask

    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    options = {"host": "127.0.0.1", "threads_per_worker": 1}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        distributed.LocalCluster(
            n_workers=2,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            **options,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client
        client.wait_for_workers(2, timeout=120)  # Closing would race a worker's restart.


@pytest.fixture
def client(cluster_client):
    cluster_client.wait_for_workers(2, timeout=120)
    with cluster_client.as_current():
        yield cluster_client


@pytest.fixture
def devices(client):
    return [tfckpt.distributed.RemoteDevice(client, name) for name in (0, 1)]


def files_in(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("format", ["v1", "v2"])
@pytest.mark.parametrize(
    ("partition", "chunks"),
    [(1, ((600,), (100,))), (3, ((200,) * 3, (100,))), ((3, 1), ((600,), (34, 33, 33)))],
)
def test_chunks_follow_the_slices(client, tmp_path, format, partition, chunks):
    tfckpt.save(tmp_path / "m", {"t": TABLE}, partitions={"t": partition}, format=format)
    array = tfckpt.distributed.to_dask(tmp_path / "m", "t")
    assert array.chunks == chunks
    np.testing.assert_array_equal(array.compute(scheduler=client), TABLE, strict=True)
    np.testing.assert_array_equal(array[5:400:7, 50].compute(scheduler="sync"), TABLE[5:400:7, 50])


@pytest.mark.parametrize(
    "value",
    [np.int64(7), np.zeros((0, 3)), np.array([b"a\0", b""], object), np.array(b"x", object)],
)
def test_odd_tensors_go_out_and_come_back(client, tmp_path, value):
    tfckpt.save(tmp_path / "in", {"t": value})
    array = tfckpt.distributed.to_dask(tmp_path / "in", "t")
    tfckpt.distributed.save(tmp_path / "out", {"t": array}, scheduler=client)
    np.testing.assert_array_equal(tfckpt.load(tmp_path / "out")["t"], value, strict=True)


def test_a_lazy_array_never_reads_a_later_save(client, tmp_path):
    tfckpt.save(tmp_path / "m", {"t": TABLE})
    array = tfckpt.distributed.to_dask(tmp_path / "m", "t")
    tfckpt.save(tmp_path / "m", {"t": -TABLE})
    with pytest.raises(tfckpt.DataLossError, match="replaced"):
        array.compute(scheduler=client)


def test_workers_write_what_tensorflow_restores(client, tmp_path, tf):
    home = os.getpid()

    def elsewhere(block):
        assert os.getpid() != home
        return block

    grid = da.from_array(TABLE, chunks=((250, 0, 350), (30, 70)))
    values = {"grid": TABLE, "half": TABLE.astype("float16"), "sum": TABLE[0].sum(), "step": 9}
    arrays = {
        "grid": grid.map_blocks(elsewhere, meta=TABLE),
        "half": grid.astype("float16"),
        "sum": grid[0].sum(),
        "step": 9,
    }
    for _ in range(2):
        path = tfckpt.distributed.save(tmp_path / "model", arrays)
    assert len(tfckpt.load_checkpoint(path)["grid"].slices) == 4
    assert not any(name.startswith(".") for name in files_in(tmp_path))
    for name, value in values.items():
        np.testing.assert_array_equal(tf.train.load_variable(str(tmp_path), name), value)


def test_workers_read_and_write_a_bucket(client, s3):
    tfckpt.save(s3.folder / "in", {"t": TABLE}, partitions={"t": 3})
    array = tfckpt.distributed.to_dask(f"{s3.url}/in", "t", storage_options=s3.options)
    for sign in (1, -1):
        tfckpt.distributed.save(f"{s3.url}/out", {"t": sign * array}, storage_options=s3.options)
        np.testing.assert_array_equal(tfckpt.load(s3.folder / "out")["t"], sign * TABLE)
    assert sum(path.is_file() for path in s3.folder.rglob("*")) == 3 + 4


def test_bad_arrays_are_refused_and_leave_nothing(client, tmp_path):
    array = da.from_array(TABLE, chunks=300)
    with pytest.raises(tfckpt.InvalidArgumentError, match="compute_chunk_sizes"):
        tfckpt.distributed.save(tmp_path / "m", {"t": array[array > 3]})
    with pytest.raises(tfckpt.InvalidArgumentError, match="came out as float64"):
        tfckpt.distributed.save(tmp_path / "m", {"t": array.map_blocks(np.float64, meta=TABLE)})
    assert not any(path.is_file() for path in tmp_path.glob("m*"))


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("model", []),
        ("model", ["--partition", "embedding=3:1", "--max-shard-size", "2KB"]),
        ("m.safetensors", ["--strip-optimizer", "--cast", "float16", "--max-shard-size", "2KB"]),
        ("m.safetensors", []),
    ],
)
def test_a_cluster_runners_to_the_same_bytes(client, cli, samples, tmp_path, name, flags):
    address = client.scheduler.address
    for folder, more in (("here", []), ("there", ["--scheduler", address])):
        result = cli("convert", samples / "v2", tmp_path / folder / name, *flags, *more)
        assert result.exit_code == 0, result.output
    assert files_in(tmp_path / "there") == files_in(tmp_path / "here")


def test_a_large_file_is_shared_among_the_workers(client, tmp_path, monkeypatch):
    monkeypatch.setattr("tfckpt.distributed.cluster_runner.TASK_BYTES", 70_000)
    tfckpt.save(tmp_path / "in", {"t": TABLE})
    tfckpt.convert(tmp_path / "in", tmp_path / "out", partitions={"t": (4, 1)}, scheduler=client)
    assert len(list(tmp_path.glob("out.data-*"))) == 4
    np.testing.assert_array_equal(tfckpt.load(tmp_path / "out")["t"], TABLE)


def test_a_cluster_finds_the_same_damage(client, cli, samples, tmp_path):
    shutil.copytree(samples / "v2", tmp_path / "run")
    on_cluster = ["--scheduler", client.scheduler.address]
    assert cli("verify", tmp_path / "run", *on_cluster).exit_code == 0
    data = tmp_path / "run/model.ckpt-300.data-00001-of-00002"
    data.write_bytes(b"\xff" * 4 + data.read_bytes()[4:])
    here, there = (cli("verify", tmp_path / "run", "--json", *more) for more in ([], on_cluster))
    assert there.exit_code == 1 and there.stdout == here.stdout, there.output
    with pytest.raises(tfckpt.DataLossError, match="checksum"):
        tfckpt.convert(tmp_path / "run", tmp_path / "copy", scheduler=client)
    assert not list(tmp_path.glob("copy*"))


def test_what_a_cluster_cannot_do_is_said(client, samples, tmp_path):
    with pytest.raises(tfckpt.UnsupportedError, match="writes V2 and safetensors"):
        tfckpt.convert(samples / "v2", tmp_path / "m.npz", scheduler=client)
    with pytest.raises(tfckpt.StorageError, match="no Dask scheduler"):
        tfckpt.convert(samples / "v2", tmp_path / "m", scheduler="nonsense://127.0.0.1")
    with pytest.raises(tfckpt.CheckpointError, match="no worker 'third'"):
        tfckpt.distributed.RemoteDevice(client, "third")


def test_tensors_stay_on_the_worker_and_gradients_come_back(client, devices):
    x = eager.constant(TABLE / TABLE.max())
    with eager.GradientTape() as tape, devices[1]:
        tape.watch(x)
        squares = x * x
        total = eager.ops.reduce_sum(squares)
    assert squares.shape == (600, 100) and not squares.debug_info()["resolved"]
    np.testing.assert_allclose(tape.gradient(total, x), 2 * x.numpy())
    assert list(client.who_has([squares.payload])[squares.payload.key]) == [devices[1].worker]
    with devices[0]:
        assert eager.execute("Unique", [3, 3, 1])[0].shape == (2,)


@pytest.mark.parametrize("dtype", ["float8_e5m2", "float8_e4m3fn", "bfloat16", "int4"])
@pytest.mark.parametrize("size", [6, 60_000])
def test_narrow_dtypes_travel_every_way(client, devices, tmp_path, dtype, size):
    value = (np.arange(size) % 5).astype(getattr(ml_dtypes, dtype))
    there = devices[0].copy_in(eager.constant(value))
    tfckpt.save(tmp_path / "m", {"t": value})
    lazy = tfckpt.distributed.to_dask(tmp_path / "m", "t", chunks=size // 2)
    tfckpt.distributed.save(tmp_path / "copy", {"t": lazy.rechunk(size // 3)})
    copies = [there.numpy(), devices[1].copy_in(there).numpy(), lazy.compute()]
    for copy in (*copies, tfckpt.load(tmp_path / "copy")["t"]):
        assert (copy.dtype, copy.tobytes()) == (value.dtype, value.tobytes())


def test_variables_change_in_order_and_failures_are_raised(devices):
    with devices[0]:
        counter = eager.Variable([0.0, 0.0])
    before = counter.read_value()
    counter.assign([1.0, 2.0]).assign_add([1.0, 1.0]).scatter_sub([0], [5.0])
    with pytest.raises(tfckpt.InvalidArgumentError, match="shape"):
        counter.assign([1.0])
    assert (before.numpy().tolist(), counter.numpy().tolist()) == ([0, 0], [-3, 3])
    with pytest.raises(tfckpt.InvalidArgumentError, match="GatherV2"):
        eager.ops.gather(before, [9]).numpy()


def test_a_model_runs_on_a_worker(devices, samples):
    predict = tfckpt.load_model(samples / "saved_model").signatures["serving_default"]
    ids = np.load(samples / "ids.npy")
    with devices[0]:
        logits = predict(ids=ids)["logits"]
    np.testing.assert_allclose(logits, predict(ids=ids)["logits"], rtol=1e-5, atol=1e-6)


def test_loading_and_collectives_keep_clear_of_the_client(devices, tmp_path, monkeypatch):
    tfckpt.save(tmp_path / "m", {"t": TABLE}, partitions={"t": 4})
    parallel = eager.ParallelDevice(devices)
    with monkeypatch.context() as patch:
        patch.delattr("tfckpt.distributed.device.RemoteDevice.copy_out")
        patch.delattr("tfckpt.StoredTensor.read")
        table = eager.load(tmp_path / "m", device=parallel)["t"]
        results = parallel.all_reduce(table), parallel.all_gather(table), parallel.broadcast(table)
    for result, value in zip(results, (TABLE[:300] + TABLE[300:], TABLE, TABLE[:300]), strict=True):
        for part in parallel.unpack(result):
            np.testing.assert_array_equal(part, value)


def test_an_edited_checkpoint_loads_with_its_edits(devices, tmp_path):
    tfckpt.save(tmp_path / "m", {"t": TABLE})
    weights = eager.load(tfckpt.cast(tmp_path / "m", "float16"), device=devices[0])
    np.testing.assert_array_equal(weights["t"].numpy(), TABLE.astype("float16"), strict=True)


def test_the_example_looks_rows_up(client, samples):
    example = runpy.run_path(str(samples.parent / "examples/distributed_embedding.py"))
    rows = example["look_up"](client, samples / "v2", "embedding", [7, 99, 50, 7])
    expected = tfckpt.load_variable(samples / "v2", "embedding")[[7, 99, 50, 7]]
    np.testing.assert_array_equal(rows, expected)


def deadly(folder, deaths):
    """TABLE, whose second chunk kills the worker that has written half of it, so many times."""

    def arm(block, block_id=None):
        from tfckpt_formats.v2 import shard_plan

        if block_id == (1, 0) and len(list(folder.glob("death*"))) < deaths:
            write_slice = shard_plan.write_slice

            def die(part, file, output):
                if part.start == (200, 0):
                    file.stream.write(bytes(part.nbytes // 2))
                    file.stream.flush()
                    (folder / f"death{os.getpid()}").touch()
                    os._exit(9)
                return write_slice(part, file, output)

            shard_plan.write_slice = die
        return block

    return da.from_array(TABLE, chunks=(200, 100)).map_blocks(arm, meta=TABLE)


def test_a_save_survives_a_killed_worker(client, tmp_path):
    tfckpt.distributed.save(tmp_path / "run/m", {"t": deadly(tmp_path, 1)})
    assert len(list(tmp_path.glob("death*"))) == 1
    np.testing.assert_array_equal(tfckpt.load(tmp_path / "run/m")["t"], TABLE)
    assert len(files_in(tmp_path / "run")) == 5


def test_a_save_that_keeps_killing_workers_leaves_the_old_checkpoint(client, devices, tmp_path):
    with devices[0]:
        lost = eager.Variable(1.0)
    tfckpt.save(tmp_path / "run/m", {"t": -TABLE})
    before = files_in(tmp_path / "run")
    with pytest.raises(tfckpt.StorageError, match="workers kept dying"):
        tfckpt.distributed.save(tmp_path / "run/m", {"t": deadly(tmp_path, 9)})
    assert files_in(tmp_path / "run") == before
    if devices[0].worker in client.nthreads():
        client.restart_workers([devices[0].worker])
    with pytest.raises(tfckpt.StorageError, match="is gone"):
        lost.numpy()
    with pytest.raises(tfckpt.StorageError, match="is gone"):
        devices[0].copy_in(eager.constant(TABLE))
