"""How often a lesson stops an ordinary command: `nagging.py CHECKOUT...`, on any git repositories.

The lessons are 500 sentences from its commit messages, so they speak of its tools as real ones would. Each line of
ordinary.txt is shown to the hook, and never run. Each stop is printed with its lessons, for the reader to judge.
"""

import json
import random
import re
import sys
from pathlib import Path

from recall import each_in_a_new_telar, history

ORDINARY = Path(__file__).with_name("ordinary.txt").read_text().splitlines()
LESSONS = 500


def replay(agent, folder):
    messages = (job["resultado"] for job, _ in history(folder))
    found = {" ".join(each.split()) for text in messages for each in re.split(r"(?<=[.!?])\s+|\n\n", text)}
    sentences = sorted(each for each in found if 40 <= len(each) <= 300)
    lessons = random.Random(1).sample(sentences, min(LESSONS, len(sentences)))
    jobs = [{"titulo": f"Old {n}", "cerrado": True, "leccion": text} for n, text in enumerate(lessons)]
    agent("importar -", stdin="\n".join(map(json.dumps, jobs)))
    agent.jobs("tidy")
    agent("reservar tidy")
    stopped = 0
    for line in ORDINARY:
        event = {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": line}}
        run = agent.run("gancho", stdin=json.dumps(event | {"session_id": "bench", "cwd": agent.folder}))
        if run.code:
            stopped += 1
            print(f"$ {line}\n{run.err}", file=sys.stderr)
    return {"": Path(folder).name, "lessons": len(lessons), "commands": len(ORDINARY), "stopped": stopped}


if __name__ == "__main__":
    each_in_a_new_telar(replay, sys.argv[1:] or sys.exit(__doc__))
