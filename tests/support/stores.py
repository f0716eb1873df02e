"""Fixtures for what is behind a URL.

`s3`, `web`, or either as `served`, is a fresh folder behind a real server. `store` is a mock
of each store that `on_stores` names.
"""

import itertools
import json
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

import tfckpt
from support.mocks.azure import Azure
from support.mocks.gcs import Gcs
from support.mocks.hub import Hub
from support.mocks.s3 import S3
from support.mocks.web import Web
from support.servers import CACHE_SECONDS, RCLONE, Relay, rclone, s3_options

MOCKS = {"s3": S3, "gcs": Gcs, "azure": Azure, "hf": Hub, "http": Web}
_numbers = itertools.count()


def as_flags(options):
    """Storage options, as they are typed."""
    typed = {key: v if isinstance(v, str) else json.dumps(v) for key, v in options.items()}
    return [f"--storage-option={key}={text}" for key, text in typed.items()]


@dataclass
class Served:
    folder: Path
    address: str
    options: dict
    relay: Relay

    def settle(self):
        """Wait until the server sees what was written straight into the folder."""
        time.sleep(CACHE_SECONDS)

    @property
    def url(self):
        self.settle()
        return self.address

    @property
    def flags(self):
        return as_flags(self.options)


@pytest.fixture(scope="module")
def relays(tmp_path_factory):
    """The served folder, and a relay to each server."""
    if RCLONE is None:
        pytest.skip("needs rclone on PATH, to serve S3 and HTTP")
    pytest.importorskip("s3fs", reason="needs s3fs: pip install '.[s3]'")
    root, logs = tmp_path_factory.mktemp("served"), tmp_path_factory.mktemp("logs")
    with ExitStack() as stack:
        ports = {p: stack.enter_context(rclone(p, root, logs / p)) for p in ("s3", "http")}
        yield root, {name: stack.enter_context(Relay(port)) for name, port in ports.items()}


def _served(relays, protocol):
    root, relay = relays[0], relays[1][protocol]
    relay.reset()
    name = f"bucket{next(_numbers)}"
    (root / name).mkdir()
    if protocol == "s3":
        return Served(root / name, f"s3://{name}", s3_options(relay.port), relay)
    return Served(root / name, f"http://127.0.0.1:{relay.port}/{name}", {}, relay)


@pytest.fixture
def s3(relays):
    return _served(relays, "s3")


@pytest.fixture
def web(relays):
    return _served(relays, "http")


@pytest.fixture(params=["s3", "http"])
def served(relays, request):
    return _served(relays, request.param)


@pytest.fixture(scope="session")
def mocks():
    """One of each for all tests, since a client takes long to start."""
    with ExitStack() as stack:
        yield {name: stack.enter_context(kind()) for name, kind in MOCKS.items()}


@pytest.fixture
def store(mocks, request):
    mock = mocks[request.param]
    pytest.importorskip(mock.client, reason=f"needs pip install '.[{request.param}]'")
    mock.reset()
    return mock


@pytest.fixture
def place(store, tmp_path):
    """Put a checkpoint in the store, past its client, and give its URL."""

    def place(name, tensors, **options):
        tfckpt.save(tmp_path / name, tensors, sync=False, **options)
        store.mirror(tmp_path)
        return f"{store.url}/{name}"

    return place


def on_stores(*names):
    """Run a test on the mocks of these stores, or of all."""
    return pytest.mark.parametrize("store", names or MOCKS, indirect=True)
