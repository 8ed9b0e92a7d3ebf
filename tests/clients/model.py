"""A model that follows a script, for one run of one client, in a network that has only loopback.

driver.py starts this file under `unshare --net`, with a plan as JSON on stdin, and reads a record from stdout.

A plan's `scripts` are lists of steps, by name. A conversation follows the script whose cue it was given last, so a
sub-agent is steered by the cue in its prompt. A step has an `id` and one of:
    calls      tool calls, made together
    say        a text that ends the turn
    compact    the calls just before it report this many tokens
    meanwhile  a shell command that someone else runs, in `env`, while the model thinks
"""

import contextlib
import fcntl
import json
import os
import re
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT = 18080  # always free: each run has a network of its own
URL = f"http://127.0.0.1:{PORT}"
CODEX_PREAMBLE = re.compile(r"\AScript completed\n.*\nOutput:\n+")
ASKS_FOR_SUMMARY = ("CONTEXT CHECKPOINT COMPACTION", "create a detailed summary of the conversation")


def cue(script):
    return f"Follow [[script {script}]]."


# --- Reading a request ---


def flatten(content):
    if isinstance(content, list):
        return "\n".join(filter(None, map(flatten, content)))
    if isinstance(content, dict):
        return content.get("text") or content.get("encrypted_content") or ""
    return content or ""


def history(request):
    if "contents" in request:
        return [as_claude_message(turn) for turn in request["contents"]]
    return request.get("messages", request.get("input", []))


def as_claude_message(turn):
    """One of Gemini's turns, in the shape that the other readers know."""
    blocks = []
    for part in turn["parts"]:
        if result := part.get("functionResponse"):
            text = "\n".join(map(str, result["response"].values()))
            part = {"tool_use_id": re.search(r"toolu_\w+|$", result["id"])[0], "content": text}
        blocks.append(part)
    return {"role": "assistant" if turn["role"] == "model" else "user", "content": blocks}


def texts_in(request):
    """Prompts, reminders and what hooks added: all but tool results and the model's own words."""
    return [flatten(item["content"]) for item in history(request) if "content" in item and not is_own(item)]


def is_own(item):
    return item.get("role") == "assistant"


def results_in(request):
    items = history(request)
    blocks = [block for item in items if isinstance(item.get("content"), list) for block in item["content"]]
    claude = {block["tool_use_id"]: flatten(block.get("content")) for block in blocks if "tool_use_id" in block}
    codex = {item["call_id"]: flatten(item["output"]) for item in items if "output" in item}
    return claude | {name: CODEX_PREAMBLE.sub("", text) for name, text in codex.items()}


# --- Writing an answer ---


def claude_block(index, start, delta):
    yield {"type": "content_block_start", "index": index, "content_block": start}
    yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index}


def claude_events(name, step, tokens):
    usage = {"input_tokens": tokens, "output_tokens": 1}
    message = {"id": name, "type": "message", "role": "assistant", "model": "scripted", "content": [], "usage": usage}
    yield {"type": "message_start", "message": message}
    if "say" in step:
        yield from claude_block(0, {"type": "text", "text": ""}, {"type": "text_delta", "text": step["say"]})
    for index, call in enumerate(step.get("calls", [])):
        start = {"type": "tool_use", "id": call["id"], "name": call["name"], "input": {}}
        yield from claude_block(index, start, {"type": "input_json_delta", "partial_json": json.dumps(call["input"])})
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": "end_turn" if "say" in step else "tool_use"},
        "usage": usage,
    }
    yield {"type": "message_stop"}


def codex_item(call):
    item = {"call_id": call["id"], "name": call["name"]}
    if isinstance(call["input"], str):
        return item | {"type": "custom_tool_call", "input": call["input"]}
    return item | {"type": "function_call", "namespace": call["namespace"], "arguments": json.dumps(call["input"])}


def codex_events(name, step, tokens):
    yield {"type": "response.created", "response": {"id": name}}
    items = [codex_item(call) for call in step.get("calls", [])]
    if "say" in step:
        items = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": step["say"]}]}]
    for item in items:
        yield {"type": "response.output_item.done", "item": item}
    usage = {"input_tokens": tokens, "output_tokens": 1, "total_tokens": tokens + 1}
    yield {"type": "response.completed", "response": {"id": name, "output": items, "usage": usage}}


def gemini_events(name, step, tokens):
    parts = [{"text": step["say"]}] if "say" in step else []
    for call in step.get("calls", []):
        parts.append({"functionCall": {"id": call["id"], "name": call["name"], "args": call["input"]}})
    yield {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": tokens, "candidatesTokenCount": 1, "totalTokenCount": tokens + 1},
    }


GEMINI_MODEL = "gemini-2.5-pro"
DIALECTS = {
    "/v1/messages": claude_events,  # Copilot CLI is told to speak it too
    "/v1/responses": codex_events,
    f"/v1beta/models/{GEMINI_MODEL}:streamGenerateContent": gemini_events,
}


# --- Following the scripts ---


class Model(ThreadingHTTPServer):
    def __init__(self, scripts):
        super().__init__(("127.0.0.1", PORT), Handler)
        self.scripts = {name: deque(steps) for name, steps in scripts.items()}
        self.requests, self.results, self.last_step = [], {}, {}

    def answer(self, request):
        """The step to play, and the size of the conversation to report."""
        texts = texts_in(request)
        script = [None, *re.findall(r"\[\[script (\w+)]]", "\n".join(texts))][-1]
        self.results = results_in(request) | self.results
        if any(phrase in text for phrase in ASKS_FOR_SUMMARY for text in texts[-2:]):
            return {"say": f"<summary>{cue(script)}</summary>"}, 10
        if script not in self.scripts or request.get("tools") == []:  # the client's own errands, such as a title
            return {"say": "Fine."}, 10
        self.requests.append({"script": script, "after": self.last_step.get(script), "texts": texts, "body": request})
        return self.advance(script)

    def advance(self, script):
        steps = self.scripts[script]
        while steps and "meanwhile" in steps[0]:
            self.run_aside(steps.popleft())
        step = steps.popleft() if steps else {"id": "end", "say": "Done."}
        last = steps.popleft() if steps and "compact" in steps[0] else step
        self.last_step[script] = [step["id"], last["id"]]
        return step, last.get("compact", 10)

    def run_aside(self, step):
        output = run_program(["bash", "-c", step["meanwhile"]], step["cwd"], step["env"], 60)[1]
        self.results[step["id"]] = output


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if dialect := DIALECTS.get(self.path.split("?")[0]):
            self.stream(dialect(f"msg_{os.urandom(6).hex()}", *self.server.answer(request)))
        else:
            self.send_error(404)

    def stream(self, events):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *ignored):
        pass


# --- The run ---


def raise_loopback():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("This network has more than loopback, so no client may run in it.")
    set_flags, up = 0x8914, 1  # SIOCSIFFLAGS, IFF_UP
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))


def run_program(argv, cwd, env, timeout):
    """Its exit code (None if it took too long) and output. A file, since what it leaves running may hold a pipe."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = subprocess.Popen(argv, cwd=cwd, env=env, start_new_session=True, **streams)
        try:
            code = process.wait(timeout)
        except subprocess.TimeoutExpired:
            code = None
        finally:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        return code, output.read()


def play(plan):
    model = Model(plan["scripts"])
    threading.Thread(target=model.serve_forever, daemon=True).start()
    code, output = run_program(plan["argv"], plan["cwd"], plan["env"], plan["timeout"])
    return {"code": code, "output": output, "requests": model.requests, "results": model.results}


def ask(plan):
    """Send JSON-RPC `messages` to a client's own server, each after the answer to the last. Returns the last answer."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(plan["argv"], cwd=plan["cwd"], env=plan["env"], **pipes) as server:
        for number, message in enumerate(plan["messages"]):
            print(json.dumps(message | {"id": number}), file=server.stdin, flush=True)
            answer = next(line for line in map(json.loads, server.stdout) if line.get("id") == number)
        return answer


if __name__ == "__main__":
    raise_loopback()
    if given := json.load(sys.stdin):
        json.dump((ask if "messages" in given else play)(given), sys.stdout)
