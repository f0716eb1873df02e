"""Pressing Ctrl-C on a command while its server stalls."""

import signal
import subprocess
import sys
import threading
import time
from typing import NamedTuple


class Ending(NamedTuple):
    status: int
    complaints: str
    seconds: float  # From the signal to the end.


def interrupted(server, stalls_at, words):
    """The server answers nothing more from the first request that `stalls_at` picks."""
    stalled, over = threading.Event(), threading.Event()

    def stall(request):
        if stalled.is_set() or stalls_at(request):
            stalled.set()
            over.wait()
            return 404
        return None

    server.meddle = stall
    command = subprocess.Popen(
        [sys.executable, "-m", "tfckpt_cli", *map(str, words)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        # A background job inherits "ignore".
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        while not stalled.wait(0.05):
            assert command.poll() is None, command.stderr.read()
        time.sleep(0.2)  # For its other threads to get stuck too.
        start = time.perf_counter()
        command.send_signal(signal.SIGINT)
        complaints = command.communicate(timeout=20)[1]
        return Ending(command.returncode, complaints, time.perf_counter() - start)
    finally:
        command.kill()
        command.wait()
        over.set()
