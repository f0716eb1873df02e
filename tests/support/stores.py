"""Fixtures for a fresh folder that is also behind a URL: `s3`, `web`, or either as `served`."""

import itertools
import json
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.servers import CACHE_SECONDS, RCLONE, Relay, rclone, s3_options

_numbers = itertools.count()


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
        """The options, as they are typed."""
        typed = {k: v if isinstance(v, str) else json.dumps(v) for k, v in self.options.items()}
        return [f"--storage-option={key}={text}" for key, text in typed.items()]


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
