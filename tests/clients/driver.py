"""A scratch project with telar installed in it, and a real agent client at work there."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import uuid
from pathlib import Path

import model

HERE = Path(__file__).resolve().parent
PINNED = json.loads((HERE / "package.json").read_text())["dependencies"]
INSTALL = "npm install --prefix tests/clients --no-package-lock"
SPIED = [
    *("SessionStart", "SessionEnd", "UserPromptSubmit", "Stop", "SubagentStart", "SubagentStop"),
    *("PreToolUse", "PermissionRequest", "PostToolUse", "PreCompact", "PostCompact"),
]


def isolated(plan):
    """Hand a plan to model.py in a new network. This is the only way in which a client is started."""
    unshare = [shutil.which("unshare"), "--net", *(["--map-root-user"] if os.geteuid() else [])]
    argv = [*unshare, sys.executable, model.__file__]
    limit = plan.get("timeout", 30) + 30
    done = subprocess.run(argv, input=json.dumps(plan), env={}, capture_output=True, text=True, timeout=limit)
    if done.returncode:
        raise OSError(done.stderr.strip())
    return json.loads(done.stdout or "null")


def what_is_missing():
    """Why the clients cannot be run here, or None."""
    for program in ("node", "git", "unshare"):
        if not shutil.which(program):
            return f"`{program}` is not installed"
    for package, version in PINNED.items():
        if read_json(HERE / "node_modules" / package / "package.json").get("version") != version:
            return f"{package} {version} is not installed (run `{INSTALL}`)"
    try:
        return isolated({})
    except OSError as error:
        return f"a network with only loopback cannot be made ({error})"


def read_json(path):
    return json.loads(path.read_text()) if path.exists() else {}


def write_file(path, text, mode="w"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open(mode) as file:
        file.write(text)


def search_path():
    programs = [sys.executable, shutil.which("node"), shutil.which("git")]
    return ":".join(dict.fromkeys([*map(os.path.dirname, programs), "/usr/bin", "/bin"]))


def new_step(**what):
    return {"id": f"toolu_{uuid.uuid4().hex[:16]}", **what}


def call(name, arguments, namespace=None):
    """A step that calls any tool of the client's, by its own name."""
    step = new_step()
    return step | {"calls": [step | {"name": name, "input": arguments, "namespace": namespace}]}


def scripts_of(name, steps):
    """This script, and those of the sub-agents that it starts."""
    scripts = {name: steps}
    for step in steps:
        for child, child_steps in step.get("scripts", {}).items():
            scripts |= scripts_of(child, child_steps)
    return scripts


def spread(steps):
    """A builder may give several steps for one."""
    return [each for step in steps for each in (spread(step) if isinstance(step, list) else [step])]


class Run:
    """What happened: `code` and `output` of the client, the model's `requests`, and the payloads that `hooks` got."""

    def __init__(self, record, steps, hooks):
        self.code, self.output, self.requests = record["code"], record["output"], record["requests"]
        self.by_id, self.steps, self.hooks = record["results"], steps, hooks

    def __getitem__(self, step):
        """The text that a step gave, the main agent's or a sub-agent's. None if it gave none."""
        return self.by_id.get(spread([step])[-1]["id"])

    @property
    def results(self):
        """One for each step that was passed to `run`."""
        return [self[step] for step in self.steps]

    @property
    def session(self):
        return self.hooks[0]["session_id"]

    def events(self, name):
        return [payload for payload in self.hooks if payload["hook_event_name"] == name]

    def told(self, after=None):
        """All the text, tool results apart, that the model had before it: at the start, or after a step."""
        if after is None:
            return "\n".join(self.requests[0]["texts"])
        wanted = spread([after])[-1]["id"]
        return next("\n".join(each["texts"]) for each in self.requests if wanted in (each["after"] or ()))

    def told_subagent(self, step):
        """What the sub-agent that this step started was told at its start."""
        [script] = spread([step])[0]["scripts"]
        return next("\n".join(each["texts"]) for each in self.requests if each["script"] == script)


class Project:
    """A git repository and a HOME under `folder`. `telar_env` says where telar is: TELAR_HOME, and maybe TELAR_URL."""

    client = user_settings = full_context = None
    spied = SPIED

    def __init__(self, folder, telar_env, install=True, trusted=True):
        self.folder, self.trusted = Path(folder).resolve(), trusted
        self.home, self.repo, self.spy = self.folder / "home", self.folder / "repo", self.folder / "hooks.jsonl"
        self.env = {"PATH": search_path(), "HOME": str(self.home), "TMPDIR": str(self.folder / "tmp")}
        self.env |= {"SHELL": "/bin/bash", "LANG": "C.UTF-8", **telar_env}
        self.program = str(HERE / "node_modules/.bin" / self.client)
        self.furnish()
        if install:
            self.sh(f"telar ganchos instalar {self.client}")

    def furnish(self):
        (self.folder / "tmp").mkdir(parents=True)
        write_file(self.home / ".profile", f"export PATH='{self.env['PATH']}'\n")  # a login shell resets it
        write_file(self.home / ".gitconfig", "[user]\nname = Tester\nemail = tester@example.invalid\n")
        write_file(self.repo / "README.md", "A scratch project.\n")
        write_file(self.repo / "src/app.py", "print('hello')\n")
        self.sh("git init --quiet --initial-branch main && git add . && git commit --quiet --message Start")
        for event in self.spied:
            self.add_hook(event, f"""printf '%s\\n' "$(cat)" >> '{self.spy}'""")

    def sh(self, command, cwd="."):
        """The output of a command that the person runs, and that must succeed."""
        code, output = model.run_program(["bash", "-c", command], self.repo / cwd, self.env, 120)
        assert code == 0, output
        return output

    def guarded(self, cwd="."):
        """What `telar doctor` says of this client."""
        report = json.loads(self.sh("telar doctor --json", cwd))["ganchos"]
        return next(each["detalle"] for each in report if each["cliente"] == self.client)

    def add_hook(self, event, command, path=None, matcher=None):
        """In the user's settings, unless `path` names another file."""
        path = path or self.home / self.user_settings
        settings = read_json(path)
        group = {"hooks": [{"type": "command", "command": command}]} | ({"matcher": matcher} if matcher else {})
        settings.setdefault("hooks", {}).setdefault(event, []).append(group)
        write_file(path, json.dumps(settings))

    def say(self, text):
        """End the turn. Steps after it are played only if something makes the agent go on."""
        return new_step(say=text)

    def compact(self):
        """Have the conversation compacted. It must come straight after a tool call."""
        return new_step(compact=self.full_context)

    def meanwhile(self, command, **env):
        """Someone else runs a command, outside the client, before the agent's next step."""
        return new_step(meanwhile=command, cwd=str(self.repo), env=self.env | {"TELAR_SESION": "boss"} | env)

    def together(self, *steps):
        """Several calls in one answer. Sub-agents started in this way run side by side."""
        parts = [spread([step]) for step in steps]
        firsts, rest = [each[0] for each in parts], [each[1:] for each in parts]
        scripts = {name: script for step in firsts for name, script in step.get("scripts", {}).items()}
        return [new_step(calls=[each for step in firsts for each in step["calls"]], scripts=scripts), *spread(rest)]

    def subagent(self, *steps):
        """Start a sub-agent that plays these steps, and wait for it."""
        name = f"helper_{uuid.uuid4().hex[:8]}"
        start, *rest = self.delegation(name)
        return [start | {"scripts": {name: spread(steps)}}, *rest]

    def run(self, *steps, resume=None, fork=None, cwd=".", env=None, flags=(), timeout=90):
        """One non-interactive run. `resume` or `fork` is an earlier Run; `cwd` is taken from the repository."""
        cwd, name = (self.repo / cwd).resolve(), f"main_{uuid.uuid4().hex[:8]}"
        if self.trusted:
            self.trust(cwd)
        self.spy.write_text("")
        if fork:
            argv = self.forking_line(model.cue(name), fork.session, list(flags))
        else:
            argv = self.command_line(model.cue(name), resume and resume.session, list(flags))
        plan = {"argv": argv, "cwd": str(cwd), "env": self.env | self.client_env | (env or {}), "timeout": timeout}
        record = isolated(plan | {"scripts": scripts_of(name, spread(steps))})
        write_file(self.folder / f"{name}.json", json.dumps(record, indent=1))  # to read when a test fails
        assert record["code"] is not None, f"{self.client} was still running after {timeout} s:\n{record['output']}"
        return Run(record, steps, [json.loads(line) for line in self.spy.read_text().splitlines() if line])


class Claude(Project):
    client, user_settings, full_context = "claude", ".claude/settings.json", 990_000
    spied = [*SPIED, "PostToolUseFailure"]
    client_env = {
        "ANTHROPIC_BASE_URL": model.URL,
        "ANTHROPIC_API_KEY": "not-a-real-key",
        "CLAUDE_CODE_MAX_RETRIES": "0",
    }

    def command_line(self, prompt, session, flags):
        return [self.program, "--print", prompt, *(["--resume", session] if session else []), *flags]

    def forking_line(self, prompt, session, flags):
        return self.command_line(prompt, session, ["--fork-session", *flags])

    def configure(self, **settings):
        """Add to the user's settings."""
        path = self.home / self.user_settings
        write_file(path, json.dumps(read_json(path) | settings))

    def trust(self, cwd):
        """Record a yes to the question about the folder."""
        path = self.home / ".claude.json"
        state = read_json(path)
        state.setdefault("projects", {}).setdefault(str(self.repo), {})["hasTrustDialogAccepted"] = True
        write_file(path, json.dumps(state))

    def shell(self, command):
        return call("Bash", {"command": command})

    def write(self, name, text="new\n"):
        """By default Claude Code asks first, so it is refused unless the run has a flag or a rule that allows it."""
        return call("Write", {"file_path": str(self.repo / name), "content": text})

    def mcp(self, tool, server="telar", **arguments):
        return call(f"mcp__{server}__{tool}", arguments)

    def delegation(self, name):
        return [call("Agent", {"description": name, "prompt": model.cue(name), "run_in_background": False})]


class Codex(Project):
    client, user_settings, full_context = "codex", ".codex/hooks.json", 300_000
    client_env = {"SCRIPTED_KEY": "not-a-real-key"}
    config = f"""\
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
# Tests live under /tmp, where the sandbox would let them write what a real one cannot.
sandbox_workspace_write.exclude_slash_tmp = true

[model_providers.scripted]
name = "scripted"
base_url = "{model.URL}/v1"
env_key = "SCRIPTED_KEY"
request_max_retries = 0
stream_max_retries = 0

# These want the internet, or leave a process behind.
[features]
apps = false
plugins = false
daemon_auto_start = false
"""

    def furnish(self):
        super().furnish()
        self.configure(self.config)

    def configure(self, toml):
        """Add to the end of the user's config.toml."""
        write_file(self.home / ".codex/config.toml", f"{toml}\n", "a")

    def command_line(self, prompt, session, flags):
        return [self.program, "exec", *flags, *(["resume", session] if session else []), prompt]

    def forking_line(self, prompt, session, flags):
        return [self.program, "exec", *flags, "fork", session, prompt]

    def known_hooks(self, cwd):
        """What /hooks would list in this folder."""
        hello = {"method": "initialize", "params": {"clientInfo": {"name": "tests", "version": "0"}}}
        messages = [hello, {"method": "hooks/list", "params": {"cwds": [str(cwd)]}}]
        plan = {"argv": [self.program, "app-server"], "cwd": str(cwd), "env": self.env | self.client_env}
        return isolated(plan | {"messages": messages})["result"]["data"][0]["hooks"]

    def trust(self, cwd):
        """Record a yes to the question about the folder, and to each hook in /hooks."""
        self.record(["projects", str(self.repo)], "trust_level", "trusted")
        for hook in self.known_hooks(cwd):
            self.record(["hooks", "state", hook["key"]], "trusted_hash", hook["currentHash"])

    def record(self, table, key, value):
        path = self.home / ".codex/config.toml"
        text = path.read_text()
        found = tomllib.loads(text)
        for name in table:
            found = found.get(name, {})
        header = "[" + ".".join([*table[:-1], json.dumps(table[-1])]) + "]"
        if key in found:
            path.write_text(text.replace(f'{header}\n{key} = "{found[key]}"', f'{header}\n{key} = "{value}"'))
        else:
            self.configure(f'\n{header}\n{key} = "{value}"')

    def javascript(self, tool, arguments, show):
        """Codex's model reaches its tools from a program. `show` turns the answer, `got`, into plain text."""
        return call("exec", f"const got = await tools.{tool}({json.dumps(arguments)}); text({show});")

    def shell(self, command):
        show = "(got.exit_code ? `Exit code ${got.exit_code}\\n` : '') + got.output"
        return self.javascript("exec_command", {"cmd": command, "yield_time_ms": 30_000}, show)

    def write(self, name, text="new\n"):
        lines = [f"*** Add File: {self.repo / name}", *(f"+{line}" for line in text.splitlines())]
        return self.javascript("apply_patch", "\n".join(["*** Begin Patch", *lines, "*** End Patch"]), "got")

    def mcp(self, tool, server="telar", **arguments):
        show = "(got.isError ? 'Error: ' : '') + got.content.map(part => part.text).join('\\n')"
        return self.javascript(f"mcp__{server}__{tool}", arguments, show)

    def delegation(self, name):
        task = {"task_name": name, "message": model.cue(name), "fork_turns": "none"}
        return [call("spawn_agent", task, "collaboration"), call("wait_agent", {}, "collaboration")]


class Copilot(Project):
    client, user_settings = "copilot", ".copilot/hooks/spy.json"
    spied = ["SessionStart", "SessionEnd", "Stop", "SubagentStop", "PreToolUse", "PostToolUse", "PostToolUseFailure"]
    client_env = {
        "COPILOT_OFFLINE": "true",
        "COPILOT_PROVIDER_BASE_URL": model.URL,
        "COPILOT_PROVIDER_TYPE": "anthropic",
        "COPILOT_PROVIDER_API_KEY": "not-a-real-key",
        "COPILOT_MODEL": "claude-sonnet-4.5",
        "COPILOT_PKG_CACHE_HOME": str(HERE / "node_modules/.cache/copilot"),  # or each HOME gets 235 MB unpacked
    }

    def command_line(self, prompt, session, flags):
        return [self.program, "--prompt", prompt, *([f"--resume={session}"] if session else []), *flags]

    def trust(self, cwd):
        """Record a yes to the question about the folder."""
        write_file(self.home / ".copilot/config.json", json.dumps({"trustedFolders": [str(self.folder)]}))

    def shell(self, command):
        return call("bash", {"command": command, "description": "A step"})

    def write(self, name, text="new\n"):
        return call("create", {"path": str(self.repo / name), "file_text": text})

    def delegation(self, name):
        task = {"name": name, "description": name, "prompt": model.cue(name), "agent_type": "general-purpose"}
        return [call("task", task | {"mode": "sync"})]


class Gemini(Project):
    client, user_settings = "gemini", ".gemini/settings.json"
    spied = ["SessionStart", "SessionEnd", "AfterAgent", "BeforeTool", "AfterTool"]
    client_env = {
        "GOOGLE_GEMINI_BASE_URL": model.URL,
        "GEMINI_API_KEY": "not-a-real-key",
        "GEMINI_CLI_NO_RELAUNCH": "true",  # or it starts twice, to ask Node for more memory
    }
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "model": {"name": model.GEMINI_MODEL},
    }

    def furnish(self):
        write_file(self.home / self.user_settings, json.dumps(self.settings))
        super().furnish()

    def command_line(self, prompt, session, flags):
        return [self.program, "--prompt", prompt, *(["--resume", session] if session else []), *flags]

    def trust(self, cwd):
        """Record a yes to the question about the folder."""
        write_file(self.home / ".gemini/trustedFolders.json", json.dumps({str(self.folder): "TRUST_FOLDER"}))

    def shell(self, command):
        return call("run_shell_command", {"command": command})

    def write(self, name, text="new\n"):
        return call("write_file", {"file_path": str(self.repo / name), "content": text})

    def delegation(self, name):
        return [call("invoke_agent", {"agent_name": "generalist", "prompt": model.cue(name)})]


CLIENTS = {"claude": Claude, "codex": Codex, "copilot": Copilot, "gemini": Gemini}
