"""Servers on 127.0.0.1: rclone's S3 and HTTP, and a base for those that count and misbehave."""

import http.client
import os
import re
import shutil
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# The clients must ask no cloud's metadata service, and report to nobody.
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "GCSFS_NO_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_XET": "1",
}
for _name in [name for name in os.environ if name.lower().endswith("_proxy")]:
    del os.environ[_name]

KEY, SECRET = "dummy-access-key", "dummy-secret-value"
RCLONE = shutil.which("rclone")
CACHE_SECONDS = 0.03  # How long rclone remembers a folder. At zero, its timers spin.


@contextmanager
def rclone(protocol, folder, log, cache_seconds=CACHE_SECONDS):
    """Serve a folder, and give the port."""
    command = [RCLONE, "serve", protocol, str(folder), "--addr", "127.0.0.1:0"]
    command += ["--config", os.devnull, "--log-file", str(log)]
    command += ["--dir-cache-time", f"{cache_seconds}s"]
    command += ["--auth-key", f"{KEY},{SECRET}"] if protocol == "s3" else []
    environment = {name: value for name, value in os.environ.items() if "AWS_" not in name}
    server = subprocess.Popen(command, env=environment)
    try:
        deadline = time.monotonic() + 60
        while not (port := log.exists() and re.search(r"127\.0\.0\.1:(\d+)", log.read_text())):
            assert server.poll() is None and time.monotonic() < deadline, "rclone did not start"
            time.sleep(0.02)
        yield int(port[1])
    finally:
        server.kill()
        server.wait()


def s3_options(port):
    """With keys and an endpoint given, the client has nowhere else to ask."""
    return {
        "key": KEY,
        "secret": SECRET,
        "endpoint_url": f"http://127.0.0.1:{port}",
        "client_kwargs": {"region_name": "us-east-1"},
    }


def s3_error(status):
    codes = {403: "AccessDenied", 404: "NoSuchKey", 416: "InvalidRange", 503: "SlowDown"}
    return f"<Error><Code>{codes[status]}</Code><Message>{codes[status]}</Message></Error>".encode()


@dataclass
class Request:
    method: str
    path: str
    headers: object
    body: bytes
    sent: int = 0  # Bytes of the answer's body.
    cut_short: bool = False


class Server(ThreadingHTTPServer):
    """Keeps its requests. `meddle(request)` may change one, or give a status to answer with."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.port = self.server_address[1]
        self.reset()

    def reset(self):
        self.requests, self.delay, self.meddle = [], 0, lambda request: None
        self.under_way, self.most_at_once = set(), 0

    def data_bytes(self):
        return sum(request.sent for request in self.requests if ".data-" in request.path)

    def handle_error(self, request, client_address):
        """Clients hang up when they have seen enough."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    """Subclasses have `answer(request)` and `refuse(request, status)`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server, request = self.server, Request(self.command, self.path, self.headers, body)
        server.requests.append(request)
        server.under_way.add(self)
        server.most_at_once = max(server.most_at_once, len(server.under_way))
        time.sleep(server.delay)
        server.under_way.discard(self)
        if status := server.meddle(request):
            self.refuse(request, status)
        else:
            self.answer(request)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = do_CONNECT = serve

    def log_message(self, *arguments):
        pass


class Relay(Server):
    """Passes requests on."""

    def __init__(self, upstream_port):
        super().__init__(_Relaying)
        self.upstream_port = upstream_port


class _Relaying(Handler):
    def refuse(self, request, status):
        body = s3_error(status)
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def answer(self, request):
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        with closing(upstream), suppress(ConnectionError):
            upstream.request(
                request.method, request.path, request.body or None, dict(request.headers)
            )
            response = upstream.getresponse()
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.close_connection = response.length is None or request.cut_short
            if response.length is None:
                self.send_header("Connection", "close")
            self.end_headers()
            while piece := response.read(10 if request.cut_short else 1 << 20):
                request.sent += len(piece)
                self.wfile.write(piece)
                if request.cut_short:
                    break
