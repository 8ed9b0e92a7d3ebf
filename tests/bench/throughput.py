"""How many writes a second a server takes from agents that never pause."""

import sys

from harness import Agent, finish

LOOP = """
import io, sys, time, pymysql, telar
print(flush=True)
sys.stdin.readline()
sys.stdout, count, end = io.StringIO(), 0, time.monotonic() + {seconds}
while time.monotonic() < end:
    assert telar.main(["log", "accion", "reloaded the server"]) == 0
    count += time.monotonic() < end
print(count, file=sys.__stdout__)
"""


def commands_a_second(boss, agents, seconds=10, url=None):
    """Each command has its own connection, but not its own process, whose start-up would be most of the cost."""
    workers = []
    for number in range(agents):
        agent = boss.named(f"writer-{number}")
        agent("reservar", agent(f"nuevo trabajo 'Load {number}'")["id"])
        agent = agent.with_env(TELAR_URL=url) if url else agent
        workers.append(Agent(agent.env, (sys.executable, "-c", LOOP.format(seconds=seconds))).spawn("", bufsize=0))
    for process in workers:
        process.stdout.readline()
    for process in workers:
        process.stdin.write(b"\n")
    return sum(int(finish(process).out) for process in workers) / seconds
