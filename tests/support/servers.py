"""Servers on 127.0.0.1: rclone's S3 and HTTP, and a relay that counts and misbehaves."""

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
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    return {
        "key": KEY,
        "secret": SECRET,
        "endpoint_url": f"http://127.0.0.1:{port}",
        "client_kwargs": {"region_name": "us-east-1"},
    }


@dataclass
class Request:
    method: str
    path: str
    headers: object
    sent: int = 0  # Bytes of the answer's body.
    cut_short: bool = False


class Relay(ThreadingHTTPServer):
    """Passes requests on. `meddle(request)` may change one, or give a status to answer with."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream_port, self.port = upstream_port, self.server_address[1]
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


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        relay, request = self.server, Request(self.command, self.path, self.headers)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        relay.requests.append(request)
        relay.under_way.add(self)
        relay.most_at_once = max(relay.most_at_once, len(relay.under_way))
        time.sleep(relay.delay)
        relay.under_way.discard(self)
        if status := relay.meddle(request):
            self.refuse(status)
        else:
            self.pass_on(request, body)

    def refuse(self, status):
        code = {403: "AccessDenied", 404: "NoSuchKey", 412: "PreconditionFailed", 503: "SlowDown"}[
            status
        ]
        said = "At least one of the pre-conditions did not hold" if status == 412 else code
        body = f"<Error><Code>{code}</Code><Message>{said}</Message></Error>".encode()
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def pass_on(self, request, body):
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        with closing(upstream), suppress(ConnectionError):
            upstream.request(request.method, request.path, body or None, dict(request.headers))
            response = upstream.getresponse()
            # S3 keeps to this header, and rclone does not.
            wanted = request.headers.get("If-Match", "").strip('"')
            if wanted and wanted != response.headers.get("ETag", wanted).strip('"'):
                self.refuse(412)
                return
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

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *arguments):
        pass
