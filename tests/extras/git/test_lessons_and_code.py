"""A lesson is checked against the code when it is shown, and pruned when its files are gone."""

import time

import pytest
from checkouts import Checkout
from hook_events import bash, edit, note
from past_work import conversation, crowd, plan, teach

KEYS = "A new key also goes in config/fra1.toml"
DRAIN = "Run ops/drain before ops/release"


@pytest.fixture
def repo(tmp_path):
    checkout = Checkout.new(tmp_path / "shop", "config/fra1.toml", "ops/drain", "ops/release")
    checkout.write("src/cart.py", text="".join(f"line {number}\n" for number in range(40)))
    checkout.commit("Cart")
    return checkout


@pytest.fixture
def here(boss, repo):
    boss("nuevo persona Ana")
    return boss.at(repo.path)


def notes(someone, number=1):
    return [(note["clase"], note["fichero"]) for note in someone("ver", f"#{number}")["leccion"]["codigo"]]


def test_the_job_that_deletes_a_lessons_file_is_asked_and_then_everyone_is_told(here, repo):
    teach(here.named("one"), KEYS)
    teach(here.named("one"), DRAIN)
    two = here.named("two")
    two("reservar --nuevo 'Leave Frankfurt' --nombre leave")
    repo.git("rm", "config/fra1.toml", "ops/drain")
    sha = repo.commit("Leave")
    review = two("cerrar --resultado done")["por_revisar"]
    assert {each["id"]: each["por"] for each in review} == {
        1: "this job deleted config/fra1.toml",
        2: "this job deleted ops/drain",
    }
    assert f"config/fra1.toml was deleted since, by the job leave (commit {sha[:10]})" in here.text(
        "reservar --nuevo x"
    )
    assert [matter["id"] for matter in here("bandeja")["asuntos"]] == [1, 2]
    crowd(here)
    agent = conversation(here, "s1")
    assert note(edit(agent, repo.path / "config/fra1.toml")) == ""
    assert "ops/drain was deleted" in bash(agent, "ops/release", cwd=str(repo.path)).err
    two("retractar 1 --motivo gone")
    two("confirmar 2")
    assert here("bandeja")["asuntos"] == [] and notes(here, 2) == []


def test_what_brings_a_lesson_back_follows_the_code_and_its_standing(here, repo):
    def triggers(number):
        return here("ver", f"#{number}")["leccion"]["vuelve_con"]

    for text in (KEYS, "src/cart.py rounds twice", "Never run `shopctl purge`"):
        teach(here, text)
    before = [["editing config/fra1.toml"], ["editing src/cart.py"], ["running `shopctl purge`"]]
    assert [triggers(number) for number in (1, 2, 3)] == before
    repo.git("rm", "config/fra1.toml")
    repo.git("mv", "src/cart.py", "src/basket.py")
    repo.commit("Tidy")
    here("retractar 3 --motivo wrong --como ana")
    assert [triggers(number) for number in (1, 2, 3)] == [[], ["editing src/basket.py"], []]
    assert [each["vuelve_con"] for each in here("listar leccion")["lecciones"]] == [["editing src/basket.py"], []]
    assert "Comes back" not in here.text("ver '#3'")


def test_closing_does_not_hide_that_a_job_deleted_its_own_lessons_file(here, repo):
    here("reservar --nuevo Tidy")
    for text in (KEYS, "src/cart.py rounds twice"):
        here("leccion", text)
    repo.git("rm", "config/fra1.toml")
    (repo.path / "src/cart.py").write_text("all new\n")
    repo.commit("Tidy")
    assert [each["id"] for each in here("cerrar --resultado done")["por_revisar"]] == [1]
    assert (notes(here, 1), notes(here, 2)) == ([("borrado", "config/fra1.toml")], [])


def test_closing_does_not_hide_that_a_job_left_its_own_lessons_branch(here, repo):
    here("reservar --nuevo Try")
    repo.git("checkout", "-qb", "topic")
    repo.commit("Try", "src/wallet.py")
    here("leccion 'A wallet needs a lock'")
    repo.git("checkout", "-q", "main")
    here("cerrar --resultado 'Given up'")
    assert notes(here) == [("rama", None)]


@pytest.mark.parametrize("through", ["leccion", "cerrar --resultado done --leccion"])
@pytest.mark.parametrize(
    ("change", "brought_by"),
    [(("rm", "src/cart.py"), []), (("mv", "src/cart.py", "src/basket.py"), ["editing src/basket.py"])],
)
def test_a_correction_follows_a_renamed_file_and_drops_a_deleted_one(here, repo, through, change, brought_by):
    teach(here, "src/cart.py must stay sorted")
    repo.git(*change)
    repo.commit("Tidy")
    here("reservar --nuevo Later")
    here(through, "Sorting is no longer needed", "--reemplaza", 1)
    assert here("ver '#2'")["leccion"]["vuelve_con"] == brought_by


@pytest.mark.parametrize("first, flags", [("", "--equipo"), ("--equipo", "--fichero src/cart.py")])
def test_a_correction_for_every_repository_comes_to_calls_in_each(here, repo, tmp_path, first, flags):
    blog = Checkout.new(tmp_path / "blog", "src/cart.py")
    here(f"leccion 'It rounds twice' --fichero src/cart.py --como ana {first}")
    here.at(blog.path)(f"leccion 'Rounding is shared' --reemplaza 1 --como ana {flags}")
    here("retractar 2 --motivo 'Not yet' --como ana")
    agents = [conversation(here.at(checkout.path), checkout.path.name) for checkout in (repo, blog)]
    here("retractar 2 --deshacer --motivo Now --como ana")
    for agent in agents:
        assert "Rounding is shared" in note(edit(agent, agent.folder / "src/cart.py", session_id=agent.folder.name))


def test_a_lesson_that_says_that_a_file_is_gone_is_not_in_doubt_for_it(here, repo):
    repo.git("rm", "ops/drain")
    teach(here, "ops/drain is gone")
    repo.commit("Drop")
    assert notes(here) == []


def test_a_small_edit_says_nothing_and_a_rewrite_names_its_commit(here, repo):
    teach(here, "cart.py rounds twice")
    repo.commit("Small", "src/cart.py")
    assert notes(here) == []
    (repo.path / "src/cart.py").write_text("all new\n")
    assert "src/cart.py was rewritten since, and that is not committed" in here.text("porque src/cart.py")
    sha = repo.commit("Rewrite")
    repo.commit("Later", "src/cart.py")
    assert f"was rewritten since, by commit {sha[:10]}" in here.text("listar leccion")


def test_a_job_that_was_shown_a_lesson_and_then_changed_the_file_is_asked(here, repo):
    teach(here, "src/cart.py rounds twice")
    teach(here, "ops/release is slow")
    crowd(here)
    agent = conversation(here, "s1")
    assert "rounds twice" in note(edit(agent, repo.path / "src/cart.py"))
    repo.commit("Round once", "src/cart.py", "ops/release")
    told = agent.text("cerrar --resultado Fixed")
    assert "#1 (this job was shown it, and then changed src/cart.py)" in told and "#2" not in told
    agent("retractar 1 --motivo fixed")


@pytest.mark.parametrize("ending", ["unmerged", "merged", "squashed"])
def test_a_lesson_from_a_branch_that_this_checkout_lacks_says_so(here, repo, ending):
    repo.git("checkout", "-qb", "topic")
    here("reservar --nuevo Wallet")
    repo.commit("Try", "src/wallet.py")
    here("cerrar --resultado done --leccion 'src/wallet.py needs a lock'")
    repo.git("checkout", "-q", "main")
    repo.commit("Meanwhile", "README.md")
    if ending != "unmerged":
        repo.git("merge", "-q", "--no-edit" if ending == "merged" else "--squash", "topic")
        repo.commit("After", "README.md")
    is_lacking = ending == "unmerged"
    assert ("Learned on the branch topic" in here.text("reservar --nuevo x")) == is_lacking
    plan_of_prune = here("poda --dias 0")
    assert (plan_of_prune["lecciones"], len(plan_of_prune["lecciones_de_ramas"])) == ([], is_lacking)


def test_renames_are_followed_for_lessons_and_for_porque(here, repo):
    here("reservar --nuevo Rounding")
    repo.commit("Round", "src/cart.py")
    here("cerrar --resultado Rounded --leccion 'src/cart.py rounds twice' --leccion 'ops/release is slow'")
    crowd(here)
    assert edit(conversation(here, "s0"), repo.path / "README.md", session_id="s0").code == 0
    for old, new in (("src/cart.py", "src/basket.py"), ("src", "app"), ("ops/release", "ops/ship")):
        repo.git("mv", old, new)
        repo.commit("Move")
    agent = conversation(here, "s1")
    assert "ops/release is now ops/ship" in bash(agent, "ops/ship", cwd=str(repo.path)).err
    assert "src/cart.py is now app/basket.py" in note(edit(agent, repo.path / "app/basket.py"))
    why = here("porque app/basket.py")
    assert [job["nombre"] for job in why["trabajos"]][-1:] == ["rounding"] and why["lecciones"][0]["id"] == 1
    assert here("poda --dias 0")["lecciones"] == []


def test_the_prune_archives_a_lesson_whose_files_are_long_gone_and_no_other(boss, here, repo):
    for lesson in (KEYS, DRAIN, "Legal must see the terms"):
        teach(here, lesson)
    boss.age(days=400)
    repo.git("rm", "config/fra1.toml", "ops/drain")
    assert here("poda --dias 0")["lecciones"] == []  # it is not committed
    repo.commit("Leave")
    assert here("poda")["lecciones"] == []
    prune = boss("poda --aplicar --dias 0")  # from any folder, as cron runs it
    assert [each["id"] for each in prune["lecciones"]] == [1]
    assert KEYS not in here.text("reservar --nuevo x") + here.text("listar leccion") + here.text("buscar key")
    listed = here("listar leccion --archivo")["lecciones"]
    assert [each["situacion"] for each in listed] == ["vigente", "vigente", "archivada"]
    assert [each["id"] for each in here("listar leccion --estado archivado")["lecciones"]] == [1]
    assert f"[archivada]: {KEYS}" in here.text("buscar key --archivo")
    boss("restaurar", prune["id"])
    assert KEYS in here.text("contexto")


def test_a_lesson_with_no_anchor_is_checked_by_its_date(here, repo):
    repo.git("rm", "ops/drain")
    repo.commit("Before")
    time.sleep(1.1)
    plan(here, {"titulo": "Old", "cerrado": True, "leccion": [KEYS, "ops/drain is gone"]})
    repo.git("rm", "config/fra1.toml")
    repo.commit("After")
    assert (notes(here, 1), notes(here, 2)) == ([("borrado", "config/fra1.toml")], [])


def test_a_file_that_git_ignores_is_never_missed(here, repo):
    repo.write(".gitignore", text="dist/\n")
    repo.write("dist/app.js")
    teach(here, "Never edit dist/app.js")
    (repo.path / "dist/app.js").unlink()
    assert notes(here) == []


@pytest.mark.parametrize(
    ("lesson", "brought_by"),
    [
        ("cart.py rounds twice", ["editing src/cart.py"]),
        ("Do not edit applied files under config/", ["editing config/"]),
        (DRAIN, ["running `ops/drain`", "running `ops/release`"]),
        ("Reload after a change to /etc/nginx/nginx.conf", ["editing /etc/nginx/nginx.conf"]),
        ("np.bincount drops `NaN`, and/or Node.js does; see https://example.com/a/b.html", []),
        ("The layout:\nsrc/\n├── cart.py\n└── mail.py", []),
        ("The layout:\n  src/\n    cart.py  # totals\n    mail.py", []),
    ],
)
@pytest.mark.parametrize("is_imported", [False, True])
def test_a_file_is_one_that_the_repository_has_or_an_absolute_one(here, repo, lesson, brought_by, is_imported):
    agent = conversation(here, "s1")
    if is_imported:
        plan(here, {"titulo": "Old", "cerrado": True, "leccion": lesson})
    else:
        here("leccion --como ana", lesson)
    assert here("listar leccion")["lecciones"][0]["vuelve_con"] == brought_by
    assert bool(note(edit(agent, repo.path / "src/cart.py"))) == (brought_by == ["editing src/cart.py"])


def test_a_lesson_about_a_command_outlives_a_file_that_it_cites(here, repo):
    lesson = "Never run `shopctl publish` without --region; see docs/deploy.md"
    repo.commit("Docs", "docs/deploy.md")
    teach(here, lesson)
    teach(here, "Never git push on a Friday, says docs/deploy.md")
    crowd(here)
    repo.git("rm", "docs/deploy.md")
    repo.commit("Drop the docs")
    assert lesson in bash(conversation(here, "s1"), "shopctl publish", cwd=str(repo.path)).err
    assert here("ver '#1'")["leccion"]["vuelve_con"] == ["running `shopctl publish`"]
    assert here("poda --dias 0")["lecciones"] == []


def test_the_prune_judges_by_the_main_branch(here, repo):
    teach(here, KEYS)
    repo.git("branch", "old")
    repo.git("checkout", "-qb", "topic")
    repo.git("rm", "config/fra1.toml")
    repo.commit("Try without it")
    assert here("poda --dias 0")["lecciones"] == []
    repo.git("branch", "-f", "main", "topic")
    repo.git("checkout", "-q", "old")
    assert [each["id"] for each in here("poda --dias 0")["lecciones"]] == [1]


def test_a_file_outside_a_sparse_checkout_is_not_gone(here, repo):
    teach(here, KEYS)
    repo.git("sparse-checkout", "set", "src")
    assert not (repo.path / "config").exists() and notes(here) == []
    assert here("leccion --como ana 'ops/drain is slow'")["vuelve_con"] == ["running `ops/drain`"]


@pytest.mark.parametrize(
    ("line", "stops"),
    [
        ("rm src/cart.py", True),
        ("sudo rm -rf src", True),
        ("git rm src/*.py", True),
        ("echo > src/cart.py", True),
        ("cp README.md src/cart.py", True),
        ("sed -i s/a/b/ src/cart.py", True),
        ("echo more >> src/cart.py", False),
        ("date | tee -a src/cart.py", False),
    ],
)
def test_only_a_line_that_deletes_or_overwrites_a_lessons_file_is_stopped(here, repo, line, stops):
    agent = conversation(here, "s1")
    here("leccion --como ana 'src/cart.py rounds twice'")
    assert bash(agent, "cp src/cart.py /tmp/copy; mv README.md src", cwd=str(repo.path)) == (0, "", "")
    run = bash(agent, line, cwd=str(repo.path))
    assert "rounds twice" in (run.err if stops else note(run))
    assert bash(agent, line, cwd=str(repo.path)) == (0, "", "")


def test_a_client_that_cannot_add_context_is_stopped_at_an_edit(here, repo):
    agent = conversation(here, "s1")
    here("leccion --como ana 'src/cart.py rounds twice'")
    runs = [edit(agent, repo.path / "src/cart.py", cursor_version="2") for _ in range(2)]
    assert [run.code for run in runs] == [2, 0] and "rounds twice" in runs[0].err


def test_anotar_reads_the_history_of_files_only_to_correct_a_lesson(here, repo, tmp_path):
    here("nuevo recurso web1 --acceso 'ssh web1'")
    here("anotar web1 leccion 'src/cart.py must stay sorted' --como ana")
    repo.git("mv", "src/cart.py", "src/basket.py")
    repo.commit("Tidy")
    trace = tmp_path / "git.log"
    traced = here.with_env(GIT_TRACE=trace)
    traced("anotar web1 acceso 'ssh -p 2222 web1' --reemplaza 1 --como ana")
    assert "git rev-parse" in trace.read_text() and "git log" not in trace.read_text()
    corrected = traced("anotar web1 lesson 'Sorting is no longer needed' --reemplaza 2 --como ana")
    assert corrected["leccion"]["vuelve_con"] == ["editing src/basket.py"]


@pytest.mark.parametrize("committed", [True, False])
def test_the_job_that_deletes_a_lessons_file_under_a_later_name_is_asked(here, repo, committed):
    teach(here.named("one"), "Keep src/cart.py sorted")
    two = here.named("two")
    two("reservar --nuevo Rename")
    repo.git("mv", "src/cart.py", "src/basket.py")
    repo.commit("Rename")
    assert two("cerrar --resultado done")["por_revisar"] == []
    two("reservar --nuevo Remove")
    repo.git("rm", "src/basket.py")
    if committed:
        repo.commit("Remove")
    [review] = two("cerrar --resultado done")["por_revisar"]
    assert review["por"] == "this job deleted src/basket.py, which was src/cart.py"
    assert [matter["id"] for matter in here("bandeja")["asuntos"]] == [1]
