"""The real Gemini CLI, against a scripted model. It takes seconds to start, so each run does much."""

from driver import call

MAY_WORK = ["--approval-mode", "yolo"]
SESSION = "11111111-2222-4333-8444-555555555555"


def test_a_day_from_the_opening_text_to_the_handover(gemini, boss, lessons):
    boss.jobs("a")
    p = gemini
    memory = p.home / ".gemini/tmp/repo/memory/MEMORY.md"
    early, stopped, persons = p.write("early.txt"), p.write("schema.sql"), p.shell("telar aprobar a --como ana")
    failing, ending = p.shell("echo 'ERROR 1205 (HY000): Lock wait timeout' >&2; false"), p.say("The tests are left")
    helper = p.subagent(p.write("helped.txt"), call("complete_task", {"result": {"response": "Done"}}))
    steps = [early, p.write(memory), p.shell("telar reservar a"), persons, stopped, p.write("schema.sql"), helper]
    run = p.run(*steps, failing, ending, p.shell("telar log accion wrote"), p.say("Logged"), flags=MAY_WORK)

    assert "This project keeps its jobs" in run.told() and "telar reservar" in run[early] and memory.exists()
    assert "for a person" in run[persons] and "is generated" in run[stopped] and "a backup is running" in run[failing]
    assert boss("ver a")["ficheros"] == ["schema.sql", "helped.txt"] and not (p.repo / "early.txt").exists()
    assert "logged nothing since" in run.told(after=ending)
    assert boss.queue() == ["a"] and "The tests are left" in boss.text("contexto a")
    assert p.guarded() == "guarded" and "where it starts" in p.guarded("src")


def test_plan_mode_works_with_no_job(gemini):
    plan = gemini.home / f".gemini/tmp/repo/{SESSION}/plans/gate.md"
    bare = call("write_file", {"file_path": "gate.md", "content": "Paint it\n"})
    run = gemini.run(bare, gemini.write(plan), flags=["--approval-mode", "plan", "--session-id", SESSION])
    assert f"give its full path, in {plan.parent}" in run[bare] and plan.exists()


def test_started_from_another_clients_shell_it_is_told_to_name_its_session(new_project, boss):
    boss.jobs("a")
    p = new_project("gemini", install=False)
    for event in ("SessionStart", "BeforeTool", "SessionEnd"):
        p.add_hook(event, "telar gancho")  # as written by hand, with no --cliente
    steps = [p.write("a.txt"), p.shell(f"telar reservar a --sesion {SESSION}"), p.write("a.txt")]
    run = p.run(*steps, flags=[*MAY_WORK, "--session-id", SESSION], env={"CLAUDE_CODE_SESSION_ID": "outer"})
    assert f"--sesion {SESSION}" in run.told() and f"--sesion {SESSION}" in run.results[0]
    assert (p.repo / "a.txt").exists() and boss.queue() == ["a"]
