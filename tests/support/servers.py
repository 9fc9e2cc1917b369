"""Postgres and Redis of a test's own, on loopback, and a proxy that cuts them off."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.deployment import eventually, free_port


def _program(name):
    found = shutil.which(name) or next(iter(sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))), None)
    return str(found) if found else pytest.skip(f"{name} is not installed")


@contextmanager
def _serving(command, ready, stop=signal.SIGTERM, **options):
    with tempfile.NamedTemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, **options)
        try:
            eventually(lambda: ready in Path(log.name).read_text() or process.poll() is not None, ready, pause=0.1)
            assert process.poll() is None, Path(log.name).read_text()
            yield
        finally:
            process.send_signal(stop)
            process.wait()


@contextmanager
def postgres():
    """Yields (port, a URL with `{port}` to fill in)."""
    initdb, server, port = _program("initdb"), _program("postgres"), free_port()
    with tempfile.TemporaryDirectory() as folder:
        who = {"cwd": folder}
        (password := Path(folder, "password")).write_text(secrets.token_hex(12))
        if os.getuid() == 0:  # which Postgres refuses to be
            shutil.chown(folder, "nobody")
            who["user"] = "nobody"
        make = [initdb, "-D", "data", "-U", "evaltide", "-E", "UTF8", "--auth", "password", "--pwfile", password, "-N"]
        subprocess.run(make, check=True, capture_output=True, **who)
        command = [server, "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F", "-c", "lc_messages=C"]
        with _serving(command, "ready to accept connections", signal.SIGQUIT, **who):
            yield port, f"postgresql://evaltide:{password.read_text()}@127.0.0.1:{{port}}/postgres"


@contextmanager
def redis():
    """Yields (port, a URL with `{port}` to fill in)."""
    port, password = free_port(), secrets.token_hex(12)
    command = [_program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--requirepass", password]
    with _serving([*command, "--save", ""], "Ready to accept connections"):
        yield port, f"redis://:{password}@127.0.0.1:{{port}}/0"


class Proxy:
    """Forwards a port of its own to `target` on loopback. While it is cut, it drops every connection."""

    def __init__(self, target):
        self._target, self._open, self._sockets = target, True, set()
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port = self._server.getsockname()[1]
        self.refused = 0

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *error):
        _drop(self._server, *self._sockets)

    @contextmanager
    def cut(self):
        self._open = False
        _drop(*self._sockets)
        try:
            yield
        finally:
            self._open = True

    def _accept(self):
        with suppress(OSError):
            while True:
                self._connect(self._server.accept()[0])

    def _connect(self, near):
        if not self._open:
            self.refused += 1
            return _drop(near)
        try:
            far = socket.create_connection(("127.0.0.1", self._target))
        except OSError:
            return _drop(near)
        self._sockets |= {near, far}
        for source, sink in ((near, far), (far, near)):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._pump, args=(source, sink), daemon=True).start()
        return None

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
        self._sockets.discard(source)
        _drop(source, sink)


def _drop(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()
