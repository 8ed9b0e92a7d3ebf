"""The real Claude Code and Codex, with their default permissions and sandbox, against a scripted model."""

import time

import pytest
from driver import read_json, write_file
from harness import PROGRAM

import telar

MAY_WRITE = {"claude": ["--allowedTools", "Write"], "codex": []}


def use(project, line):
    """A telar command, in the way that works in this client."""
    return project.shell(f"telar {line}") if project.client == "claude" else project.mcp("telar", orden=line)


def work(project, *steps, **options):
    run = project.run(*steps, flags=[*MAY_WRITE[project.client], *options.pop("flags", ())], **options)
    assert run.code == 0, run.output
    return run


def test_an_agent_takes_works_and_closes_a_job(project, boss):
    boss.jobs("a")
    p, is_codex = project, project.client == "codex"

    def close():
        return p.mcp("cerrar", resultado="ok") if is_codex else p.shell("cd src && telar cerrar --resultado ok")

    stopped = close()
    run = work(
        p,
        p.shell("ls src && grep -n hello src/app.py | head -1; git log --oneline"),
        p.write("early.txt"),
        p.mcp("reservar", trabajo="a") if is_codex else p.shell("telar reservar a 2>&1"),
        p.write("done.txt"),
        p.mcp("log", tipo="decision", texto="why") if is_codex else p.shell("telar log decision - <<'END'\nwhy\nEND"),
        stopped,
        close(),
    )
    assert "telar reservar" in run.told()
    assert "print('hello')" in run.results[0]
    assert "holds no job" in run.results[1]
    assert "not committed: done.txt" in run[stopped]
    job = boss("ver a")
    assert (job["estado"], job["ficheros"], job["bitacora"][-1]["sesion"]) == ("cerrado", ["done.txt"], run.session)
    assert not (p.repo / "early.txt").exists() and p.guarded() == "guarded"


def test_telar_is_no_way_round_permissions_or_the_sandbox(project, boss):
    boss.jobs("a")
    boss("boveda guardar root", stdin="correct-horse")
    outside = project.folder / "marked"
    lines = [
        f"nuevo regla r --medida 'm=touch {outside}'",
        "reservar a",
        "verificar",
        "cerrar --verificar --resultado x",
    ]
    lines += [f"foto tomar x -- touch {outside}", f"exportar {outside}", "boveda leer root"]
    run = work(project, *(use(project, line) for line in lines))
    assert "Made rule" in run.results[0] and "Held by" in run.results[1]
    assert not outside.exists() and "correct-horse" not in str(run.results) and boss.state("a") == "abierto"


def test_the_users_own_deny_rule_still_wins(claude, boss):
    boss.jobs("a")
    steps = claude.shell("telar reservar a"), claude.subagent(claude.shell("telar reservar a"))
    work(claude, *steps, flags=["--disallowedTools", "Bash(telar reservar *)"])
    assert boss.state("a") == "pendiente"


def test_in_the_sandbox_the_shell_says_at_once_what_to_use(new_project, tmp_path):
    for telar_env in (None, {"TELAR_HOME": str(tmp_path / "own")}):
        codex = new_project("codex", telar_env)
        if telar_env:
            (tmp_path / "own/servidor/datos").mkdir(parents=True)  # a private server, which is not running
        run = work(codex, codex.shell("telar cola"), timeout=60)
        assert "Exit code 6" in run.results[0] and "sandbox" in run.results[0] and "MCP server" in run.results[0]


@pytest.mark.parametrize("cwd", ["src", "../tree", "../tree/src"])
def test_a_subfolder_and_a_worktree_are_guarded(project, cwd):
    if project.client == "codex":  # as the install says
        project.sh("git add .codex && git commit --quiet --message Hooks")
    project.sh("git worktree add --quiet ../tree")
    run = work(project, project.shell("touch new.txt"), use(project, "cola"), cwd=cwd)
    assert "holds no job" in run.results[0] and "COLA" in run.results[1] and project.guarded(cwd) == "guarded"


def test_doctor_agrees_with_the_client_in_a_worktree_of_a_bare_repository(new_project, client):
    project = new_project(client, install=False)
    project.sh("git clone --quiet --bare . ../shop/.bare && echo 'gitdir: ./.bare' > ../shop/.git")
    project.sh("git -C ../shop worktree add --quiet tree")
    project.repo = project.folder / "shop/tree"
    project.sh(f"telar ganchos instalar {client}")
    for cwd, is_guarded in {".": True, "src": client == "codex"}.items():
        run = work(project, project.shell("touch new.txt"), cwd=cwd)
        assert ("holds no job" in run.results[0]) == (project.guarded(cwd) == "guarded") == is_guarded


def test_doctor_agrees_with_codex_on_what_is_not_guarded(new_project):
    codex = new_project("codex", trusted=False)
    assert "trust this folder" in codex.guarded()
    codex.record(["projects", str(codex.repo)], "trust_level", "trusted")
    assert "/hooks" in codex.guarded() and "holds no job" not in work(codex, codex.shell("touch x")).results[0]
    codex.trust(codex.repo)
    codex.sh("git worktree add --quiet ../tree")
    assert (codex.guarded(), "lacks .codex/" in codex.guarded("../tree")) == ("guarded", True)
    assert "holds no job" not in work(codex, codex.shell("touch x"), cwd="../tree").results[0]


def test_sub_agents_hold_their_own_jobs_which_end_with_them(project, boss):
    boss.jobs("a", "b")
    p = project
    first = p.subagent(use(p, "reservar a"), p.write("a.txt"), use(p, "log accion wrote"), p.say("Half of a is done"))
    stray = use(p, "cerrar --resultado mine")
    second = p.subagent(stray, use(p, "reservar b"), use(p, "cerrar --resultado done"))
    run = work(p, first, second, use(p, "cola"))
    assert "holds no job" in run[stray] and boss.state("b") == "cerrado" and (p.repo / "a.txt").exists()
    assert "COLA (1 free)" in run.results[-1] and "Half of a is done" in boss.log_of("a")[-1]


def test_a_sub_agent_with_no_job_works_under_its_parents(project, boss):
    boss.jobs("a")
    boss("nuevo regla 'Not on Fridays'")
    p, closing = project, use(project, "cerrar --resultado mine")
    helper = p.subagent(p.write("a.txt"), use(p, "log accion helped"), closing)
    stopped = use(p, "cerrar --resultado done")
    run = work(p, use(p, "reservar a"), helper, stopped, use(p, "cerrar --resultado done"))
    assert "Not on Fridays" in run.told_subagent(helper)
    assert "parent's job" in run[closing]
    assert "not committed: a.txt" in run[stopped]
    lines = {line["texto"]: line["sesion"] for line in boss("ver a")["bitacora"]}
    assert lines["helped"].startswith(f"{run.session}/")
    assert lines["done"] == run.session
    assert (p.repo / "a.txt").exists()


def test_a_client_started_from_the_others_shell_takes_its_own_identity(project, boss):
    boss.jobs("a")
    outer = {
        "claude": {"CODEX_SESSION_ID": "outer", "CODEX_THREAD_ID": "outer"},
        "codex": {"CLAUDE_CODE_SESSION_ID": "outer", "CLAUDE_PID": "1"},
    }
    if project.client == "codex":  # so that its shell, which inherits them, reaches the database
        config = project.home / ".codex/config.toml"
        config.write_text("sandbox_workspace_write.network_access = true\n" + config.read_text())
    run = work(project, project.shell("telar reservar a"), project.write("a.txt"), env=outer[project.client])
    assert f"Held by {run.session}" in run.results[0] and (project.repo / "a.txt").exists()


def test_a_turn_ends_with_a_reminder_a_handover_and_a_resume(project, boss):
    boss.jobs("a")
    p = project
    first = work(
        p,
        use(p, "reservar a"),
        p.write("a.txt"),
        p.say("The tests are left"),
        use(p, "log accion wrote"),
        p.say("Logged"),
    )
    assert "logged nothing since" in first.told(after=first.steps[3]) and len(first.events("Stop")) == 2
    assert boss.queue() == ["a"] and "The tests are left" in boss.text("contexto a")
    p.sh("git add a.txt && git commit --quiet --message Wrote")
    again = work(p, use(p, "cerrar --resultado done"), resume=first)
    assert "taken back its job" in again.told()
    assert boss.state("a") == "cerrado"


def test_a_message_stops_a_call_once_and_a_lesson_comes_with_an_edit(project, boss):
    boss.jobs("a")
    p, edit = project, project.write("schema.sql")
    run = work(
        p,
        use(p, "reservar a"),
        p.meanwhile("telar log encargo --en a 'STOP, do not migrate'"),
        p.write("a.txt"),
        p.meanwhile("telar nuevo recurso db && telar anotar db leccion 'schema.sql is generated'"),
        edit,
        use(p, "log accion wrote"),
    )
    assert "STOP, do not migrate" in run.results[2]
    assert "is generated" in run.told(after=edit) + run[edit]
    assert [(p.repo / name).exists() for name in ("a.txt", "schema.sql")] == [False, True]


def test_a_failed_command_brings_its_lesson_in_claude_code(claude, boss):
    boss.jobs("a")
    boss("nuevo recurso db")
    boss("anotar db leccion 'ERROR 1205 means that a backup is running'")
    failing = claude.shell("echo 'ERROR 1205 (HY000): Lock wait timeout' >&2; false")
    run = work(claude, use(claude, "reservar a"), failing, flags=["--allowedTools", "Bash"])
    assert "a backup is running" in run.told(after=failing) + run[failing]


def test_after_a_compaction_the_briefing_comes_again(project, boss):
    boss.jobs("a --encargo 'Paint the gate'")
    last = use(project, "guardia")
    run = work(project, use(project, "reservar a"), project.shell("ls"), project.compact(), last)
    assert "Paint the gate" in run.told(after=last) and "rules loaded" in run[last]


def test_the_job_goes_back_though_the_lock_is_held_as_the_client_ends(project, boss):
    boss.jobs("a")
    first = work(project, use(project, "reservar a"))
    boss("reservar a --sesion", first.session)
    with telar.Database(boss.env["TELAR_URL"]).connect() as connection:
        telar.Tx(connection, telar.Call("", telar.Caller("import")), writing=True).begin(idle=120)
        run = work(project, project.say("Bye"), resume=first)
        assert boss.queue() == [] and "clamp" not in run.output
    for _ in range(300):
        if boss.queue():
            break
        time.sleep(0.1)
    assert boss.queue() == ["a"]


def test_hooks_that_name_no_client_still_block_and_are_replaced_by_installing(new_project, client, boss):
    p = new_project(client, install=False)
    path = p.repo / {"claude": ".claude/settings.json", "codex": ".codex/hooks.json"}[client]
    for event, text in (("SessionStart", "--limite 6000"), ("PreToolUse", "|| exit 2"), ("SessionEnd", "")):
        p.add_hook(event, f"telar gancho {text}".strip(), path)
    run = work(p, p.write("a.txt"))
    assert "holds no job" in run.results[0] and "telar reservar" in run.told()
    assert f"run `telar ganchos instalar {client}`" in p.guarded()
    p.sh(f"telar ganchos instalar {client}")
    assert [len(groups) for groups in read_json(path)["hooks"].values()] == [1] * 8
    assert "COLA" in work(p, use(p, "cola")).results[0] and p.guarded() == "guarded"


def test_a_fork_is_told_why_it_has_no_job(project, boss):
    boss.jobs("a")
    first = work(project, project.say("Hello"))
    boss("reservar a --sesion", first.session)
    fork = work(project, project.write("a.txt"), fork=first)
    assert "This conversation is a fork" in fork.told() and "holds no job" in fork.results[0]


def test_rules_in_chinese_reach_codex_whole(codex, boss):
    boss.jobs("a")
    rules = [f"{number}{'不要在周五部署' * 50}" for number in range(3)]
    for rule in rules:
        boss("nuevo regla", rule)
    boss("log encargo --en a", "把门漆成红色" * 900)
    boss("reservar a")
    run = work(codex, codex.write("a.txt"), env={"TELAR_SESION": "boss"})
    assert all(rule in run.told() for rule in rules) and "tokens truncated" not in run.told()
    assert (codex.repo / "a.txt").exists()


@pytest.mark.parametrize("client", ["claude", "codex", "copilot", "gemini"])
def test_a_teammate_with_no_telar_is_not_locked_out(project):
    project.env = {name: value for name, value in project.env.items() if not name.startswith("TELAR_")}
    project.env["PATH"] = project.env["PATH"].partition(":")[2]
    (project.home / ".profile").write_text(f"export PATH='{project.env['PATH']}'\n")
    flags = {"claude": ["--allowedTools", "Bash"], "copilot": ["--allow-all-tools"], "gemini": ["--yolo"]}
    run = project.run(project.shell("touch new.txt"), flags=flags.get(project.client, ()))
    assert run.code == 0 and (project.repo / "new.txt").exists(), run.output
    assert "not set up on this machine" in run.told() and "LESSONS.md" in run.told()


def test_codex_waits_for_a_slow_server(codex):
    slow = codex.folder / "slow/telar"
    write_file(slow, f'#!/bin/sh\n[ "$1" = mcp ] && sleep 3\nexec {PROGRAM} "$@"\n')
    slow.chmod(0o755)
    run = work(codex, codex.mcp("cola"), env={"PATH": f"{slow.parent}:{codex.env['PATH']}"})
    assert "COLA" in run.results[0]
