"""An S3 server on loopback, SeaweedFS if `weed` is on the PATH and else moto, and a line to it that breaks."""

import os
import select
import shutil
import socket
import socketserver
import threading
import uuid
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import pytest
import s3fs

from fmpipe.storage.locations import Url
from tests.drills.servers import listens, module, running, until

KEY, SECRET = "dummy-key-id", "dummy-secret"
SEAWEED = shutil.which("weed")


def environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",
        "NO_PROXY": "127.0.0.1",
    }


@contextmanager
def pointed_at(port, **changes):
    """A change to None unsets the variable."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in (environment(port) | changes).items():
            if value is not None:
                patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        try:
            yield
        finally:
            s3fs.S3FileSystem.clear_instance_cache()


def _seaweed(folder, ports):
    keys = [f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    return [
        *(SEAWEED, "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
        *("-s3.port.iceberg=0", "-s3.iam=false", "-master.peers=none", "-volume.preStopSeconds=0"),
        *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock", "-master.volumeSizeLimitMB=64", "-volume.max=99"),
        *(f"{key}={port}" for key, port in zip(keys, ports, strict=True)),
    ]


@contextmanager
def s3_server(folder):
    """Gives its port, and a new bucket."""
    with ExitStack() as stack:
        ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(8)]
    command = _seaweed(folder, ports) if SEAWEED else module("moto.server", "-H", "127.0.0.1", "-p", ports[0])
    with pointed_at(ports[0]), running(command, folder / "server.log", cwd=folder) as server:
        until(partial(listens, ports[0]), 120)
        store().mkdir(bucket := f"test-{uuid.uuid4().hex[:8]}")
        try:
            yield ports[0], Url(f"s3://{bucket}")
        finally:
            server.kill()


def store():
    return s3fs.S3FileSystem(use_listings_cache=False)


@contextmanager
def breaking_line(port, after):
    """A relay to `port`. It passes on `after` bytes of the Parquet that is uploaded, and then calls `line.broken()`."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
                while not line.cut.is_set():
                    for end in select.select([self.request, server], [], [], 0.1)[0]:
                        if not (data := end.recv(1 << 16)):
                            return
                        self.request.sendall(data) if end is server else self.send(server, data)

        def send(self, server, data):
            with lock:
                if line.left is None and b"PAR1" in data:
                    line.left = data.index(b"PAR1") + after
                server.sendall(data[: line.left])
                if line.left is not None:
                    line.left = max(line.left - len(data), 0)
                if line.left == 0 and not line.cut.is_set():
                    line.broken()
                    line.cut.set()

    lock = threading.Lock()
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as line:
        line.port, line.left, line.cut, line.broken = line.server_address[1], None, threading.Event(), lambda: None
        threading.Thread(target=line.serve_forever, daemon=True).start()
        try:
            yield line
        finally:
            line.cut.set()
            line.shutdown()
