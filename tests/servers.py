"""Real servers for tests, on a socket or on loopback, and a proxy that can delay or cut them."""

import contextlib
import os
import select
import shutil
import socket
import tempfile
import threading
import time

from harness import url_of

import telar
from telar_extras.upkeep.private_server import PrivateServer


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def own_server(flags=("--skip-networking",), program=None, parent=None):
    """A throwaway server: TELAR_MYSQLD, or the MySQL that `telar init` would fetch."""
    folder = tempfile.mkdtemp(prefix="telar-test-", dir=parent)
    server = PrivateServer(os.path.join(folder, "servidor"))
    try:
        server.create(lambda message: None, program)
        server.start(flags)
        yield server
    finally:
        if server.exists():
            kill(server)
        shutil.rmtree(folder)


def kill(server):
    if pid := server.status()["pid"]:
        os.kill(pid, 9)
    while server.status()["pid"]:
        time.sleep(0.02)


def docker_answers():
    try:
        import docker

        return docker.from_env(timeout=5).ping()
    except Exception:
        return False


@contextlib.contextmanager
def any_server():
    """The URL of a server in which tests may create databases."""
    if url := os.environ.get("TELAR_TEST_URL"):
        yield url
    elif not os.environ.get("TELAR_MYSQLD") and docker_answers():
        from testcontainers.mysql import MySqlContainer

        with MySqlContainer("mysql:8.4", username="root", password="test", root_password="test") as container:
            yield f"mysql://root:test@{container.get_container_host_ip()}:{container.get_exposed_port(3306)}/test"
    else:
        with own_server() as server:
            yield server.url


class Proxy:
    """A loopback port in front of a server. It counts round trips, and can delay them or cut at a COMMIT."""

    def __init__(self, url, delay=0.0):
        self.address, self.delay = telar.parse_url(url), delay
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = url_of(self.address, hosts=[self.listener.getsockname()], options={"ssl_mode": "disabled"})
        self.round_trips = 0  # statements sent after the greeting and the password
        self.connections = 0
        self.sent = []  # each packet from a client
        self.paused = None  # an event that a request for the write lock waits for
        self.cut = None  # "before" or "after" the next COMMIT reaches the server
        self.stay_down = self.down = False
        threading.Thread(target=self.accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self.relay, args=[self.listener.accept()[0]], daemon=True).start()

    def upstream(self):
        if "socket" not in self.address.options:
            return socket.create_connection(self.address.hosts[0])
        server = socket.socket(socket.AF_UNIX)
        server.connect(self.address.options["socket"])
        return server

    def relay(self, client):
        self.connections += 1
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError), client, self.upstream() as server:
            while not self.down:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 20)):
                    return
                if source is server:
                    client.sendall(data)
                    continue
                self.round_trips += data[3:5] == b"\x00\x03"
                self.sent.append(data)
                time.sleep(self.delay)
                if self.paused and b"FOR UPDATE" in data:
                    self.paused.wait()
                if self.cut and data.endswith((b"COMMIT", b"COMMIT;SELECT @receipt")):
                    cut, self.cut, self.down = self.cut, None, self.stay_down
                    if cut == "after":
                        server.sendall(data)
                        client.close()
                        time.sleep(0.5)  # the client is already back while the server still commits
                    return
                server.sendall(data)
