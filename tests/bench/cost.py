"""What telar costs an agent in a usual job: the characters that it puts in its context, and the turns that it adds."""

import json
import random
import shlex

import data

LESSON = "Use shopctl migrate FILE --online, or the table locks"
# The agent's own calls. They are shown to the hooks, and never run.
WORK = [
    "git status",
    "grep -rn total src",
    "cat src/0/file0.py",
    "sed -i s/total/sum/ src/0/file0.py",
    "make test",
    "shopctl migrate 007.sql",
    "make test",
    "git diff",
    "git add -A",
    "git commit -m 'Add a gift note'",
]


def staged(agent):
    """Ten free jobs, three rules, and 200 closed jobs with a lesson each. One lesson bears on the work."""
    rng = random.Random(4)
    lessons = [LESSON, *(data.sentence(rng, 12) for _ in range(199))]
    jobs = [
        {"titulo": data.sentence(rng, 6), "cerrado": True, "resultado": data.sentence(rng, 12), "leccion": lesson}
        for lesson in lessons
    ]
    jobs += [{"titulo": data.sentence(rng, 6), "encargo": data.sentence(rng, 40)} for _ in range(10)]
    agent("importar -", stdin="\n".join(map(json.dumps, jobs)))
    for _ in range(3):
        agent("nuevo regla", data.sentence(rng, 8))


def usual_job(agent):
    """Each step with its characters and its extra turns."""

    def hook(name, **more):
        event = {"session_id": "x", "cwd": str(agent.folder), "hook_event_name": name, **more}
        run = agent.run("gancho --cliente claude", stdin=json.dumps(event))
        told = run.out
        if told.startswith("{"):
            told = json.loads(told)["hookSpecificOutput"].get("additionalContext", "")
        return told + run.err, run.code != 0

    def typed(line):
        run = agent.run(line)
        assert run.code == 0, run
        return [f"`{shlex.split(line)[0]}`", len(f"telar {line}") + len(run.out) + len(run.err), 1]

    staged(agent)
    steps = [["the opening text and the queue", len(hook("SessionStart", source="startup")[0]), 0], typed("claim")]
    characters = stops = 0
    for line in WORK:
        call = {"tool_name": "Bash", "tool_input": {"command": line}}
        before, is_stopped = hook("PreToolUse", **call)
        after, _ = hook("PostToolUse", **call, tool_response={"stdout": "", "stderr": ""})
        characters += len(before) + len(after)
        stops += is_stopped
    steps.append([f"the hooks, round {len(WORK)} calls", characters, stops])
    steps.append(typed("log decision 'A nullable column, so that old orders stay valid'"))
    steps.append(typed("close --result 'Orders have a gift note'"))
    return [*steps, ["all", sum(step[1] for step in steps), sum(step[2] for step in steps)]]
