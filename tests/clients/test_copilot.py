"""The real Copilot CLI, against a scripted model."""

import model
import pytest
from driver import call

MAY_WORK = ["--allow-tool", "shell(telar:*)", "--allow-tool", "write"]


@pytest.mark.parametrize("installed", [["copilot"], ["claude"], ["claude", "copilot"]], ids="+".join)
def test_a_day_is_judged_once_whichever_hooks_it_loads(new_project, boss, lessons, installed):
    boss.jobs("a")
    p = new_project("copilot", install=False)
    for client in installed:
        p.sh(f"telar ganchos instalar {client}")
    early, edit = p.write("early.txt"), p.write("schema.sql")
    failing, ending = p.shell("echo 'ERROR 1205 (HY000): Lock wait timeout' >&2; false"), p.say("The tests are left")
    steps = [early, p.shell("telar reservar a"), edit, failing, ending]
    steps += [p.shell("telar log accion wrote"), p.say("Logged")]
    run = p.run(*steps, flags=[*MAY_WORK, "--add-dir", str(p.repo)], cwd="src")

    assert run.told().count("This project keeps its jobs") == 1 and "telar reservar" in run[early]
    assert (run.told(after=edit) + run[edit]).count("is generated") == 1
    assert run[failing].count("a backup is running") == 1
    assert [(p.repo / name).exists() for name in ("early.txt", "schema.sql")] == [False, True]
    assert run.told(after=ending).count("logged nothing since") == 1
    assert boss.queue() == ["a"] and "The tests are left" in boss.text("contexto a")
    assert boss("ver a")["ficheros"] == ["schema.sql"] and p.guarded("src") == "guarded"


def test_sub_agents_have_sessions_of_their_own_and_a_resume_takes_the_job_back(copilot, boss):
    boss.jobs("a", "b")
    boss("nuevo regla 'Not on Fridays'")
    p = copilot
    p.sh("telar ganchos instalar claude")
    closing = p.shell("telar cerrar --resultado mine")
    steps = [p.shell("telar log accion helped"), closing, p.shell("telar reservar b"), p.say("Half of b is done")]
    helper = p.subagent(*steps)
    started_by_claude = {"CLAUDE_CODE_SESSION_ID": "outer", "CLAUDE_PID": "1"}
    run = p.run(p.shell("telar reservar a"), helper, flags=MAY_WORK, env=started_by_claude)
    assert "Not on Fridays" in run.told_subagent(helper) and "parent's job" in run[closing]
    lines = {line["texto"]: line["sesion"] for line in boss("ver a")["bitacora"]}
    assert lines["helped"].startswith(f"{run.session}/") and "Half of b is done" in boss.log_of("b")[-1]

    again = p.run(p.shell("telar cerrar --resultado done"), resume=run, flags=MAY_WORK)
    assert "taken back its job" in again.told() and boss.state("a") == "cerrado"


def test_a_plan_needs_no_job_and_no_permission_is_granted(copilot, boss):
    boss.jobs("a")
    session = "11111111-2222-4333-8444-555555555555"
    plan = copilot.home / f".copilot/session-state/{session}/plan.md"
    run = copilot.run(copilot.write(plan), copilot.shell("telar reservar a"), flags=["--session-id", session])
    assert plan.exists() and "Permission denied" in run.results[1] and boss.state("a") == "pendiente"


def test_a_gpt_models_patches_are_guarded_and_recorded(copilot, boss):
    def patch(name):
        return call("apply_patch", f"*** Begin Patch\n*** Add File: {name}\n+new\n*** End Patch\n")

    boss.jobs("a")
    gpt = {
        "COPILOT_MODEL": "gpt-5.4",
        "COPILOT_PROVIDER_TYPE": "openai",
        "COPILOT_PROVIDER_WIRE_API": "responses",
        "COPILOT_PROVIDER_BASE_URL": f"{model.URL}/v1",
    }
    steps = [patch("early.txt"), copilot.shell("telar reservar a"), patch("a.txt"), patch("b.txt")]
    run = copilot.run(*steps, copilot.shell("rm b.txt"), flags=["--allow-all-tools"], env=gpt)
    # Git never saw b.txt, so only the hook can have recorded it.
    assert "holds no job" in run.results[0] and boss("ver a")["ficheros"] == ["a.txt", "b.txt"]


def test_the_doctor_agrees_with_it_on_a_folder_that_it_does_not_trust(new_project):
    p = new_project("copilot", trusted=False)
    assert "does not trust" in p.guarded() and "telar reservar" not in p.run().told()
    p.sh("telar ganchos instalar copilot --dir ~")
    assert p.guarded() == "guarded" and "telar reservar" in p.run().told()
