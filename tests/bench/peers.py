"""The same titles in other trackers. Each function returns its commands, or None if the tool is not installed."""

import json
import os
import shutil
import subprocess
import uuid

from data import is_open, titles


def taskwarrior(folder, count):
    if not shutil.which("task"):
        return None
    (folder / "rc").write_text(f"data.location={folder}/data\nconfirmation=off\nverbose=nothing\n")
    (folder / "data").mkdir()
    for name, wanted in (("pending", True), ("completed", False)):  # `task import` takes quadratic time
        with open(folder / "data" / f"{name}.data", "w") as data:
            for number, title in enumerate(titles(count)):
                fields = {
                    "description": title,
                    "entry": "1700000000",
                    "status": name,
                    "uuid": str(uuid.UUID(int=number + 1)),
                }
                fields |= {} if wanted else {"end": "1700000001"}
                if is_open(number) == wanted:
                    data.write("[" + " ".join(f"{key}:{json.dumps(value)}" for key, value in fields.items()) + "]\n")
    task = ["task", f"rc:{folder}/rc"]
    return {"ready": [*task, "ready", "limit:20"], "log": [*task, "1", "annotate", "a note"]}


def backlog(folder, count):
    if not shutil.which("backlog") or count > 10_000:
        return None
    env = os.environ | {"HOME": str(folder)}
    for command in (["git", "init", "-q"], ["backlog", "init", "bench", "--defaults", "--integration-mode", "none"]):
        subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True, stdin=subprocess.DEVNULL)
    for number, title in enumerate(titles(count)):
        status = "To Do" if is_open(number) else "Done"
        head = (
            f"id: task-{number + 1}\ntitle: {title}\nstatus: {status}\ncreated_date: '2025-01-01'\nlabels:"
            f" []\ndependencies: []"
        )
        (folder / "backlog/tasks" / f"task-{number + 1} - job.md").write_text(f"---\n{head}\n---\n")
    start = ["env", "-C", str(folder), f"HOME={folder}", "backlog", "task"]
    return {
        "ready": [*start, "list", "--plain", "-s", "To Do"],
        "log": [*start, "edit", "1", "--append-notes", "a note"],
    }


PEERS = {"Taskwarrior": taskwarrior, "Backlog.md": backlog}
