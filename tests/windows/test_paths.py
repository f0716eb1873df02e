"""Local paths follow the rules of Windows."""

import io
import os
import re
from pathlib import Path

import numpy as np
import pytest

import tfckpt
from support.checkpoints import files_in
from tfckpt_formats.storage import local_staging, windows_files
from tfckpt_formats.storage.windows_paths import extended

OLD, NEW = ({name: np.full(4, number, np.int32) for name in "abc"} for number in (1, 2))
LAYOUTS = [
    ("model", {}),
    ("model", {"format": "v1"}),
    ("model", {"format": "v1", "max_shard_size": 16}),
    ("model.safetensors", {}),
    ("model.safetensors", {"max_shard_size": 16}),
]


def assert_holds(path, values):
    np.testing.assert_equal(tfckpt.load(path), values)


@pytest.mark.parametrize("root", ["{drive}\\", "{drive}/", "\\", "\\\\?\\{drive}\\"])
def test_the_root_of_a_drive_is_not_the_current_folder(tmp_path, root):
    name = f"tfckpt-{os.getpid()}.npz"
    at_root = Path(tmp_path.anchor, name)
    tfckpt.save(name, OLD)
    try:
        tfckpt.convert(NEW, root.format(drive=tmp_path.drive) + name)
        assert_holds(name, OLD)
        assert np.load(io.BytesIO(at_root.read_bytes()))["a"].tolist() == [2] * 4
    finally:
        at_root.unlink(missing_ok=True)


@pytest.mark.parametrize(
    "spelling",
    [
        "{drive}run\\m",
        "{folder}\\run\\m",
        "{folder}/other/../run//m",
        "\\\\?\\{folder}\\run\\m",
        "\\\\localhost\\{share}\\run\\m",
        "//localhost/{share}/run/m",
        "\\\\?\\UNC\\localhost\\{share}\\run\\m",
        "file:///{folder}/run/m",
        "file://{folder}\\run\\m",
        "file://localhost/{folder}/run/m",
        "file://///localhost/{share}/run/m",
    ],
)
def test_each_spelling_of_a_path_is_the_same_place(tmp_path, spelling):
    share = str(tmp_path).replace(":", "$")
    path = spelling.format(drive=tmp_path.drive, folder=tmp_path, share=share)
    tfckpt.save(path, OLD)
    assert sorted(os.listdir("run")) == ["checkpoint", "m.data-00000-of-00001", "m.index"]
    assert_holds(path + ".index", OLD)
    assert_holds(path[:-1], OLD)
    with pytest.raises(tfckpt.AlreadyExistsError):
        tfckpt.convert(NEW, path)


def test_a_state_file_may_name_a_path_with_a_drive(tmp_path):
    path = tfckpt.save(tmp_path / "elsewhere" / "m", OLD)
    Path("run").mkdir()
    Path("run/checkpoint").write_text(f"model_checkpoint_path: {path!r}\n")
    assert_holds("run", OLD)


@pytest.mark.parametrize(
    "start", ["\\\\localhost", "\\\\?\\UNC\\localhost", "\\??\\UNC\\localhost"]
)
def test_a_state_file_leads_to_no_host(tmp_path, start):
    path = tfckpt.save(tmp_path / "elsewhere" / "m", OLD)
    recorded = start + "\\" + path.replace(":", "$")
    Path("run").mkdir()
    Path("run/checkpoint").write_text(f"model_checkpoint_path: {recorded!r}\n")
    with pytest.raises(tfckpt.NotFoundError, match="is not there"):
        tfckpt.load("run")


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("NUL", "keeps the name 'NUL' for a device"),
        ("aux.safetensors", "keeps the name 'aux.safetensors' for a device"),
        ("com1/model", "keeps the name 'com1' for a device"),
        ("12:30/model", "allows no ':'"),
        ("model.npz:stream", "allows no ':'"),
        ("what?.npz", "allows no '?'"),
        ("model.npz.", "drops the '.'"),
        ("run /model", "drops the ' '"),
    ],
)
def test_a_reserved_name_is_refused(samples, path, cause):
    for write in (
        lambda: tfckpt.save(path, OLD),
        lambda: tfckpt.convert(OLD, path, dry_run=True),
        lambda: tfckpt.report(samples / "v1", path, force=True),
    ):
        with pytest.raises(tfckpt.InvalidArgumentError, match=re.escape(cause)):
            write()
    with pytest.raises(tfckpt.NotFoundError):
        tfckpt.load(path)
    assert not os.listdir()


@pytest.mark.parametrize("name", ["console", "auxiliary.npz", "com10", "a.nul", "m-?????-of-00001"])
def test_a_name_that_only_looks_reserved_is_written(name):
    assert_holds(tfckpt.save(name, OLD, format="v1" if "?" in name else None), OLD)


@pytest.fixture
def short_paths_only(monkeypatch):
    """As on Windows by default, which Wine does not imitate."""

    def limited(function):
        def call(*arguments, **options):
            for path in (str(each) for each in arguments if isinstance(each, str | Path)):
                if len(os.path.abspath(path)) >= 260 and not path.startswith("\\\\?\\"):
                    raise FileNotFoundError(2, "The system cannot find the path specified")
            return function(*arguments, **options)

        return call

    for name in ("stat", "listdir", "mkdir", "rmdir", "link", "rename", "replace", "unlink"):
        monkeypatch.setattr(os, name, limited(getattr(os, name)))
    monkeypatch.setattr(local_staging, "open", limited(open), raising=False)
    monkeypatch.setattr(windows_files, "_create_file", limited(windows_files._create_file))


@pytest.mark.parametrize(("name", "options"), [LAYOUTS[0], LAYOUTS[-1]])
def test_a_path_may_be_long(short_paths_only, name, options):
    folder = os.path.join(*["x" * 90] * 3)
    for values in (OLD, NEW):
        path = tfckpt.save(os.path.join(folder, name), values, **options)
    assert path.startswith(folder)
    assert_holds(folder, NEW)
    assert not [name for name in os.listdir(extended(folder)) if name.startswith(".")]


@pytest.mark.filterwarnings("ignore:.*V1 shards cannot be replaced atomically")
@pytest.mark.parametrize(("name", "options"), LAYOUTS)
def test_letter_case_makes_no_other_checkpoint(name, options):
    tfckpt.save(f"clean/{name}", NEW, **options)
    path = tfckpt.save(f"run/{name}", OLD, **options)
    assert tfckpt.load_checkpoint(f"run/{name.upper()}").path == path
    assert_holds(path.upper(), OLD)
    with pytest.raises(tfckpt.AlreadyExistsError):
        tfckpt.convert(NEW, f"RUN/{name.upper()}", **options)
    tfckpt.save(f"RUN/{name.upper()}", NEW, **options)
    assert files_in("run") == files_in("clean")


def test_a_like_name_lends_no_spelling():
    Path("MODEL.txt").touch()
    assert tfckpt.save("model", OLD) == "model"


@pytest.mark.parametrize(("recorded", "typed"), [("model-1", "MODEL-1"), ("MODEL-1", "model-1")])
def test_keep_last_does_not_delete_what_it_saved_under_another_spelling(recorded, typed):
    tfckpt.save("model-1", OLD)
    fields = ("model_checkpoint_path", "all_model_checkpoint_paths")
    Path("checkpoint").write_text("".join(f"{field}: {recorded!r}\n" for field in fields))
    tfckpt.save(typed, NEW, keep_last=1)
    assert_holds(".", NEW)


def test_the_state_file_is_no_output_in_any_spelling():
    with pytest.raises(tfckpt.InvalidArgumentError, match="state file's name"):
        tfckpt.save("Checkpoint", OLD, format="v1")


def test_a_saved_model_gets_no_state_file_in_any_spelling():
    Path("saved_model.pb").touch()
    tfckpt.save("VARIABLES/variables", OLD)
    assert "checkpoint" not in os.listdir("variables")
