"""A network of its own for a test, in which each server has its own namespace and can be cut off. It needs root."""

import contextlib
import ctypes
import os
import subprocess

LIBC, NETWORK = ctypes.CDLL(None, use_errno=True), 0x40000000


def ip(line):
    subprocess.run(["ip", *line.split()], check=True)


def current():
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


@contextlib.contextmanager
def inside(namespace=None):
    """This thread, and what it starts, in that namespace or a new one."""
    earlier = current()
    assert (LIBC.unshare(NETWORK) if namespace is None else LIBC.setns(namespace, NETWORK)) == 0
    try:
        ip("link set lo up")
        yield
    finally:
        assert LIBC.setns(earlier, NETWORK) == 0
        os.close(earlier)


@contextlib.contextmanager
def network(count):
    """The caller on a bridge with `count` machines. Yields the namespace of each, by its address."""
    with inside(), contextlib.ExitStack() as stack:
        for line in ("link add bridge0 type bridge", "address add 10.99.0.254/24 dev bridge0", "link set bridge0 up"):
            ip(line)
        machines = {}
        for number in range(1, count + 1):
            with inside():
                namespace = machines[f"10.99.0.{number}"] = current()
            stack.callback(os.close, namespace)
            ip(f"link add port{number} type veth peer name eth0 netns /proc/{os.getpid()}/fd/{namespace}")
            ip(f"link set port{number} master bridge0 up")
            with inside(namespace):
                ip(f"address add 10.99.0.{number}/24 dev eth0")
                ip("link set eth0 up")
        yield machines


@contextlib.contextmanager
def cut_off(machines, address):
    """From the other machines. The caller still reaches it."""
    others = [each for each in machines if each != address]
    with inside(machines[address]):
        for other in others:
            ip(f"route add blackhole {other}")
    yield
    with inside(machines[address]):
        for other in others:
            ip(f"route delete blackhole {other}")
