"""A running `telar mcp`, spoken to line by line so that no client library is timed."""

import json
import re
import time
from pathlib import Path


class McpServer:
    def __init__(self, agent):
        self.process, self.asked = agent.spawn("mcp", stderr=None), 0

    def __enter__(self):
        client = {"name": "bench", "version": "1"}
        self.ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self.send(method="notifications/initialized")
        return self

    def __exit__(self, *_):
        self.process.communicate()

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def ask(self, method, **params):
        self.asked += 1
        self.send(id=self.asked, method=method, params=params)
        return json.loads(self.process.stdout.readline())["result"]

    def log(self):
        """Milliseconds from the request to its answer."""
        line = {"tipo": "decision", "texto": "reload the server, because a restart drops the client carts"}
        start = time.perf_counter()
        answer = self.ask("tools/call", name="log", arguments=line)
        assert not answer["isError"], answer
        return 1000 * (time.perf_counter() - start)

    def peak(self):
        """In MB."""
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024
