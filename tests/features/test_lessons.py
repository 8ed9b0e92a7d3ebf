"""The hook puts a lesson before the mistake, once, and does not nag."""

import json
import random

import pytest
from checkouts import Checkout
from hook_events import bash, edit, hook
from past_work import MIGRATE, PUBLISH, chores, plan


@pytest.fixture
def agent(boss):
    """It holds a job whose briefing had no lesson."""
    boss.jobs("now")
    agent = boss.with_env(TELAR_SESION=None, CLAUDE_CODE_SESSION_ID="s1")
    agent("reservar now")
    return agent


def teach(teacher, lesson, flags=""):
    teacher("reservar", teacher("nuevo trabajo earlier")["id"])
    teacher(f"cerrar --resultado done {flags} --leccion", lesson)


def test_with_hooks_the_second_agent_is_stopped_at_both_traps_among_many_lessons(boss, one):
    for lesson in (MIGRATE, PUBLISH):
        teach(one, lesson)
    plan(boss, *chores(40, leccion="Mind the {}"))
    second = boss.with_env(TELAR_SESION=None, CLAUDE_CODE_SESSION_ID="s1")
    assert "shopctl" not in second.text("reservar", boss("nuevo trabajo 'Orders need a gift note'")["id"])
    for command, lesson in (("./shopctl migrate db/002.sql", MIGRATE), ("make && shopctl publish", PUBLISH)):
        stopped = bash(second, command)
        assert stopped.code == 2 and lesson in stopped.err and stopped.err.count("shopctl") == 1
        assert bash(second, command) == (0, "", "")


@pytest.mark.parametrize(
    ("lesson", "flags", "stopped", "passes"),
    [
        (MIGRATE, "", "sudo -u app A=1 /opt/shopctl --env prod migrate x", "shopctl status"),
        (MIGRATE, "", "ssh db1 'cd /srv && shopctl migrate x'", "git commit -m 'shopctl migrate is slow'"),
        (MIGRATE, "", "bash -lc 'shopctl migrate x'", "grep -rn shopctl migrate"),
        ("npm run build needs NODE_ENV set", "", "npm run build", "npm run lint"),
        ("Never git push --force here", "", "git -C app push -f origin", "git push origin topic"),
        (MIGRATE, "", "if ssh -i k -p 22 -o A=b host shopctl migrate a; then :; fi", "python manage.py migrate"),
        ("Do not run ruff with --fix, and check the diff", "", "uv run ruff check --fix .", "uv run ruff check ."),
        ("pytest hangs unless the cache is off", "", "pytest -x", "docker build -t x ."),
        ("Slow", "--cuando 'cd web && sudo RAILS_ENV=x rake db:migrate'", "rake db:migrate", "rake test"),
        ("Not backed up", "--cuando 'rm -rf data/*'", "rm -rf data/x", "rm -rf tmp/x"),
        ("Run deploy.sh from the top folder", "", "bash scripts/deploy.sh prod", "./undeploy.sh"),
        ("Use pytest -p no:xdist, or it hangs", "", "python -m pytest tests/a.py", "python -m mypy"),
        ("rm -rf /var/cache takes the site down", "", "rm -r /var/cache", "rm -rf build"),
        ("Make sure that the tests make sense", "--cuando 'make release'", "make -j4 release", "make test"),
        ("It needs the VPN", "--cuando 'terraform apply FILE'", "terraform apply plan.out", "terraform plan"),
    ],
)
def test_which_commands_a_lesson_is_about(agent, one, lesson, flags, stopped, passes):
    teach(one, lesson, flags)
    assert bash(agent, passes) == (0, "", "")
    assert lesson in bash(agent, stopped).err
    assert bash(agent, stopped).code == 0


def test_a_lesson_already_read_or_withdrawn_stops_nothing(agent, one, boss):
    teach(one, MIGRATE)
    assert MIGRATE in agent.text("contexto")
    teach(one, PUBLISH)
    agent("retractar 2 --motivo wrong")
    agent("anotar now leccion 'shopctl reindex is slow'")
    assert [bash(agent, f"shopctl {verb}").code for verb in ("migrate", "publish", "reindex")] == [0, 0, 0]


def test_many_lessons_about_one_command_stop_it_once_and_briefly(agent, boss):
    plan(boss, *chores(30, leccion="make test forgets the {}"))
    stopped = bash(agent, "make test")
    assert stopped.code == 2 and "27 more" in stopped.err and len(stopped.err) < 1000
    assert bash(agent, "make test").code == 0


def test_compaction_forgets_what_was_shown_and_a_new_lease_never_knew(agent, one, boss):
    teach(one, MIGRATE)
    plan(boss, *chores(20, leccion="Mind the {}"))
    codes = [bash(agent, "shopctl migrate").code]
    for source in ("resume", "compact"):
        hook(agent, "SessionStart", source=source)
        codes.append(bash(agent, "shopctl migrate").code)
    agent("soltar")
    agent("reservar now")
    assert [*codes, bash(agent, "shopctl migrate").code] == [2, 0, 2, 2]


def test_which_files_a_lesson_is_about(agent, one, tmp_path):
    shop, other = Checkout.new(tmp_path / "shop"), Checkout.new(tmp_path / "other")
    teacher = one.at(shop.path)
    teach(teacher, "src/cart.py rounds twice")
    teach(teacher, "Never edit anything under migrations/ by hand")
    teach(teacher, "mail.py sends real mail")
    shop.commit("Mail", "mail.py")
    assert "by hand" in edit(agent, shop.path / "db/migrations/001.sql").err
    assert "real mail" in bash(agent, "sed -i s/a/b/ mail.py", cwd=str(shop.path)).err
    teach(teacher, "It is generated", "--fichero gen/api.py")
    for files, lesson in (
        (["a.py", "b.py"], "Two go together"),
        ([f"many{n}.py" for n in range(9)], "Too many to tell"),
    ):
        teacher("reservar", teacher("nuevo trabajo earlier")["id"])
        shop.commit("Work", *files)
        teacher("cerrar --resultado done --leccion", lesson)
    untouched = [
        shop.path / "lib/cart.py",
        shop.path / "many1.py",
        *(other.path / each for each in ("src/cart.py", "gen/api.py")),
    ]
    assert [edit(agent, path).code for path in untouched] == [0] * 4
    for path, lesson in (("src/cart.py", "rounds twice"), ("gen/api.py", "generated"), ("b.py", "go together")):
        assert lesson in edit(agent, path, "apply_patch", cwd=str(shop.path)).err
        assert edit(agent, shop.path / path).code == 0


def test_a_command_that_names_a_resource_with_other_rules_is_stopped_once(agent, boss):
    for name in ("web1", "db1", "cdn"):
        boss("nuevo recurso", name)
    boss("nuevo regla 'Not before six' --rige web1 --rige db1")
    assert [bash(agent, line).code for line in ("curl cdn", "git commit -m 'for web1'", "touch docs/web1/a")] == [0] * 3
    stopped = bash(agent, "ssh ops@web1.example.com reboot")
    assert stopped.code == 2 and "Not before six" in stopped.err and "telar enlazar now usa web1" in stopped.err
    assert bash(agent, "ssh web1 reboot").code == 0
    agent("enlazar now usa web1")
    agent("reglas")
    assert bash(agent, "psql -h db1").code == 0  # it has no rule that the job lacks now


def test_a_failed_command_gets_the_lesson_that_quotes_its_error(agent, one):
    def after(error):
        run = hook(agent, "PostToolUseFailure", tool_name="Bash", error=f"Exit code 1\n{error}")
        return run.out and json.loads(run.out)["hookSpecificOutput"]["additionalContext"]

    teach(one, MIGRATE)
    teach(one, "If it says 'address already in use', an old dev server is still up")
    assert after("ERROR 1064 (42000): syntax error in the table of the customers") == ""
    assert MIGRATE in after("ERROR 1205 (HY000): Lock wait timeout exceeded")
    assert "old dev server" in after("OSError: [Errno 98] Address already in use")
    assert after("ERROR 1205") == ""


def test_cuando_needs_a_lesson_and_follows_it_when_it_is_reworded(agent, boss):
    assert "lesson" in agent.fails(2, "cerrar --resultado done --cuando make")
    boss("nuevo recurso ci")
    boss("anotar ci leccion 'Slow' --cuando 'make all'")
    boss("anotar ci leccion 'It takes an hour' --reemplaza 1")
    assert "an hour" in bash(agent, "make all").err


ORDINARY = [
    *("git status", "git add -A", "git commit -m wip", "git diff --stat", "git checkout -b topic", "git stash pop"),
    *("make", "make test", "make lint", "npm test", "npm run lint", "cargo check", "go vet ./...", "pytest -q tests"),
    *(
        "mkdir -p build",
        "rm -rf build",
        "cp a b",
        "python -m mypy .",
        "ruff format .",
        "docker ps",
        "ls -la",
        "touch x",
    ),
]
ADVICE = [
    "Make sure that the {0} test runs before you commit the {1}",
    "The {0} build is slow in git worktrees; go by the {1} status page",
    "Run {0}ctl sync --{1} after a checkout, or python cannot find the {1}",
    "A docker image of the {0} needs npm and cargo; check the format of {1}.json",
    "Do not touch the {0} or copy the {1}: make a diff first",
]


def test_500_lessons_that_use_common_words_stop_no_ordinary_command(agent, boss):
    rng = random.Random(1)
    plan(boss, *(each | {"leccion": rng.choice(ADVICE).format(*each["titulo"].split()[1:])} for each in chores(500)))
    assert [line for line in ORDINARY if bash(agent, line).code] == []


def test_a_failed_attempt_leaves_its_lessons_to_the_next_holder(agent, boss, two):
    boss("nuevo recurso elsewhere")
    agent("anotar elsewhere leccion 'blip run is odd'")
    agent("soltar --leccion 'The API is paged'")
    assert {each["texto"] for each in two("reservar now")["antecedentes"]} == {"blip run is odd", "The API is paged"}
