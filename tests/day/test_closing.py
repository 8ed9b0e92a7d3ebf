from harness import names


def test_closing_the_last_blocker_frees_and_reopening_blocks_again(boss, one):
    boss.jobs("a", "b", "waits --bloqueado-por a --bloqueado-por b", "part --parte-de waits")
    assert "blocked by a, b" in one.fails(4, "reservar part")
    assert one.do("a")["liberados"] == []
    assert names(one.do("b")["liberados"]) == ["waits", "part"]
    assert boss.log_of("waits")[-1] == "Unblocked (b was closed)"
    assert boss.queue() == ["part"]
    assert names(boss("reabrir b --motivo undone")["bloqueados"]) == ["waits", "part"]
    assert boss.queue() == ["b"]


def test_a_parent_blocked_by_its_own_part_does_not_block_its_parts(boss, one):
    boss.jobs("epic", "first --parte-de epic", "second --parte-de epic")
    boss("enlazar epic bloqueado_por first")
    assert (boss.state("epic"), boss.queue()) == ("bloqueado", ["first", "second"])
    one.do("first")
    assert names(one.do("second")["sin_partes"]) == ["epic"]


def test_a_cycle_is_refused_with_its_path(boss):
    boss.jobs("x", "epic --bloqueado-por x", "part --parte-de epic")
    refusal = boss.fails(4, "enlazar x bloqueado_por part")
    assert all(step in refusal for step in ("x bloqueado_por part", "part parte_de epic", "epic bloqueado_por x"))
    for line in ("part bloqueado_por epic", "epic parte_de part", "x bloqueado_por x"):
        boss.fails(4, f"enlazar {line}")


def test_a_refusal_lists_all_that_is_missing(shop, boss, one):
    boss.jobs("part --parte-de release", "blocker")
    one("reservar release")
    boss("enlazar release bloqueado_por blocker")
    refusal = one.fails(2, "cerrar --resultado ' '")
    assert all(each in refusal for each in ("no result", "blocked by blocker", "open parts: part", "answers 200"))
    one("descartar blocker --motivo x")
    one.fails(4, "cerrar --resultado ok")
    one("descartar part --motivo x")
    one.fails(3, "cerrar --resultado ok")
    one("log verificacion '200 OK'")
    assert "leaves no decision" in one.run("cerrar --resultado ok").err
    one.fails(4, "reservar release")


def test_a_decision_or_a_fact_spares_the_warning(shop, boss, one):
    boss.jobs("a", "b")
    for job, line in (("a", "log decision why"), ("b", "anotar web1 uso 'serves the shop'")):
        one("reservar", job)
        one(line)
        assert one.run("cerrar --resultado ok")[::2] == (0, "")


def test_a_lesson_is_kept_on_resources_and_procedures_or_else_on_the_job(shop, boss, one):
    closed = one.do("release", "log verificacion ok", close="--leccion 'Warm the cache'")
    assert [each["nodo"]["nombre"] for each in closed["lecciones"]] == ["deploy", "web1"]
    boss.jobs("bare")
    one.do("bare", close="--leccion 'Ask first'")
    assert [fact["valor"] for fact in boss("ver bare")["datos"]] == ["Ask first"]


def test_a_wait_on_a_person_ends_with_desbloquear_and_takes_its_reminder_along(shop, boss, one):
    one("reservar release")
    one("bloquear --por ana --motivo 'Which day?' --revisar hoy")
    one.fails(3, "guardia")
    assert (boss.state("release"), len(boss("cola")["avisos"])) == ("bloqueado", 1)
    boss("desbloquear release --motivo Tuesday")
    assert (boss.state("release"), boss("cola")["avisos"]) == ("abierto", [])
    boss.fails(4, "desbloquear release --motivo again")
    assert "Tuesday" in one.text("reservar release")


def test_a_discarded_job_is_marked_and_tells_what_waited_for_it(boss, one):
    boss.jobs("idea", "waits --bloqueado-por idea")
    one("reservar idea")
    assert names(one("descartar --motivo 'too dear'")["liberados"]) == ["waits"]
    assert boss.log_of("waits")[-1] == "Unblocked (idea was discarded, not done): too dear"
    assert "descartado" in boss.text("listar trabajo") and "idea [descartado]" in one.text("reservar waits")


def test_what_waited_for_a_duplicate_waits_for_the_original(boss, one, two):
    boss.jobs("copy", "original", "waits --bloqueado-por copy")
    one("reservar copy")
    two("reservar original")
    one.fails(4, "descartar original --motivo mine")
    assert one("descartar --motivo same --duplicado-de original")["liberados"] == []
    assert names(two("cerrar --resultado ok")["liberados"]) == ["waits"]


def test_a_conversation_is_told_only_once_that_it_leaves_nothing(boss, one, two):
    boss.jobs("a", "b", "c")
    warned = []
    for agent in (one, one, two):
        agent("reservar")
        warned.append("leaves no decision" in agent.run("cerrar --resultado ok").err)
    assert warned == [True, False, True]
    assert "write '#34'" in boss.fails(5, "ver 34")


def test_a_measure_that_passes_is_not_a_procedures_final_check(shop, boss, one):
    boss("nuevo regla 'Tests pass' --medida tests=true")
    one("reservar release")
    assert "answers 200" in one.fails(3, "cerrar --resultado done --verificar")
    one("log verificacion 'It answers 200'")
    one("cerrar --resultado done")


def test_a_reopened_job_needs_its_check_and_its_demands_anew(shop, boss, one):
    boss("nuevo regla 'Say why' --exige decision")
    one.do("release", "log verificacion 200", "log decision 'blue-green'")
    boss("reabrir release --motivo 'It answers 500'")
    one("reservar release")
    refusal = one.fails(3, "cerrar --resultado again")
    assert "answers 200" in refusal
    assert "demands a decision" in refusal
    one("log verificacion 200")
    one("log decision 'roll forward'")
    one("cerrar --resultado again")
