"""The events that an agent's client sends to `telar gancho`."""

import json


def hook(agent, name, line="gancho", session_id="s1", **more):
    event = {"session_id": session_id, "cwd": "/", "hook_event_name": name, **more}
    return agent.with_env(CLAUDE_CODE_SESSION_ID=None).run(line, stdin=json.dumps(event))


def bash(agent, command, **more):
    return hook(agent, "PreToolUse", tool_name="Bash", tool_input={"command": command}, **more)


def edit(agent, path, tool="Edit", **more):
    given = {"file_path": str(path)} if tool == "Edit" else {"command": f"*** Begin Patch\n*** Update File: {path}\n"}
    return hook(agent, "PreToolUse", tool_name=tool, tool_input=given, **more)


def note(run):
    """What a hook added to the context of a call that it let through."""
    assert run.code == 0, run.err
    return json.loads(run.out)["hookSpecificOutput"].get("additionalContext", "") if run.out else ""
