"""How often a briefing shows the earlier job that was needed: `recall.py CHECKOUT...`, on any git repositories.

Each commit is a finished job. Where its message cites an earlier commit by its SHA, that one was needed. The commit is
first put as a question, from its title alone and then with its files, and is answered if a needed job is among the
first five of the briefing. A question sees only the commits before it, and no text has the SHAs.
"""

import json
import math
import os
import re
import sys
import tempfile
from collections import Counter, defaultdict
from datetime import UTC, datetime
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from harness import Agent, clean_environment, scratch_database
from servers import own_server
from tabulate import tabulate

import telar
from telar_extras.git.reading import read_commits

COMMITS = int(os.environ.get("RECALL_COMMITS", "6000"))
SHA = r"\b[0-9a-f]{7,40}\b"
TOP = 5


def history(folder):
    """Each commit, oldest first, as a job and the names of those that it needed. A revert is too easy to ask."""
    commits = read_commits(folder, f"--max-count={COMMITS}", "HEAD", seconds=3600)
    if commits is None:
        sys.exit(f"git cannot read {folder}")
    earlier = {}
    for number, commit in enumerate(reversed(commits)):
        needed = {earlier[sha[:7]] for sha in re.findall(SHA, commit.message) if sha[:7] in earlier}
        title, _, body = re.sub(rf"(?m)^[\w-]+-by: .*|{SHA}", "", commit.message).strip().partition("\n")
        job = {
            "nombre": f"j{number}",
            "titulo": title[:500].strip() or "Untitled",
            "resultado": body.strip() or "Done.",
        }
        job |= {"cerrado": datetime.fromtimestamp(commit.time, UTC).isoformat(), "ficheros": commit.files[:500]}
        yield job, set() if title.startswith("Revert") else needed
        earlier[commit.sha[:7]] = job["nombre"]


class Baselines:
    def __init__(self):
        self.jobs, self.lengths, self.having = [], [], defaultdict(dict)

    def add(self, job):
        words = Counter(telar.words_of(f"{job['titulo']} {job['resultado']}"))
        for word, count in words.items():
            self.having[word][len(self.jobs)] = count
        self.jobs.append(job)
        self.lengths.append(words.total())

    def bm25(self, title):
        scores, mean = Counter(), sum(self.lengths) / len(self.lengths)
        for found in (self.having[word] for word in dict.fromkeys(telar.words_of(title))):
            rarity = math.log(1 + (len(self.jobs) - len(found) + 0.5) / (len(found) + 0.5))
            for at, count in found.items():
                scores[at] += rarity * count * 2.2 / (count + 1.2 * (0.25 + 0.75 * self.lengths[at] / mean))
        return [self.jobs[at] for at, _ in scores.most_common(TOP)]

    def answers(self, job):
        same_files = [each for each in self.jobs if not set(job["ficheros"]).isdisjoint(each["ficheros"])]
        found = {"newest": self.jobs[-TOP:], "newest on its files": same_files[-TOP:], "BM25": self.bm25(job["titulo"])}
        return {name: [each["nombre"] for each in jobs] for name, jobs in found.items()}


def score(agent, folder):
    baselines, pending, hits, asked = Baselines(), [], Counter(), 0
    for job, needed in history(folder):
        if needed:
            asked += 1
            pending.append({"nombre": f"title-{asked}", "titulo": job["titulo"]})
            pending.append({"nombre": f"files-{asked}", "titulo": job["titulo"], "ficheros": job["ficheros"]})
            agent("importar -", stdin="\n".join(map(json.dumps, pending)))
            pending, answers = [], baselines.answers(job)
            for kind in ("title", "files"):
                shown = (each["trabajo"]["nombre"] for each in agent(f"contexto {kind}-{asked}")["antecedentes"])
                answers[f"telar, {kind}"] = list(dict.fromkeys(shown))[:TOP]
            hits.update({name: int(not needed.isdisjoint(found)) for name, found in answers.items()})
        pending.append(job)
        baselines.add(job)
    return {"": Path(folder).name, "questions": asked} | {
        name: f"{100 * count / asked:.0f}" for name, count in hits.items()
    }


def each_in_a_new_telar(measure, folders):
    rows = []
    with own_server() as server, tempfile.TemporaryDirectory() as scratch:
        for folder in map(os.path.abspath, folders):
            with scratch_database(server.url) as url:
                agent = Agent(clean_environment(scratch, TELAR_URL=url, TELAR_SESION="bench"), folder=scratch)
                agent("init")
                rows.append(measure(agent, folder))
    print(tabulate(rows, "keys", "github"))


if __name__ == "__main__":
    each_in_a_new_telar(score, sys.argv[1:] or sys.exit(__doc__))
