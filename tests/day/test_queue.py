from datetime import datetime, timedelta

from harness import names


def test_order_is_priority_then_due_date_then_started_then_oldest(boss, one):
    boss.jobs("old", "new", "started", "late --vence 2030-01-02", "soon --vence 01/01/2030", "low --prioridad 4")
    boss("nuevo trabajo fire --urgente")
    one("reservar started")
    one("soltar")
    assert boss.queue() == ["fire", "soon", "late", "started", "old", "new", "low"]
    assert one("reservar")["trabajo"]["nombre"] == "fire"


def test_what_cannot_be_taken_is_left_out_and_accounted_for(boss, one, two):
    boss("nuevo persona Ana")
    boss.jobs("held", "epic", "part --parte-de epic", "waits --bloqueado-por held", "later --no-antes 7d", "asks")
    one("reservar held --hasta 2h")
    two("reservar asks")
    two("bloquear --por ana --motivo 'Which domain?' --revisar hoy")
    queue = boss("cola")
    assert (names(queue["trabajos"]), queue["total"], queue["bloqueados"], queue["aplazados"]) == (["part"], 1, 2, 1)
    assert [(job["nombre"], job["sesion"]) for job in queue["reservados"]] == [("held", "one")]
    assert [reminder["texto"] for reminder in queue["avisos"]] == ["Chase ana: Which domain?"]
    assert "asks waits for ana since" in boss.text("cola")
    assert names(two("reservar epic")["partes_abiertas"]) == ["part"]
    boss.age(days=8)
    assert boss.queue() == ["held", "part", "later"]


def test_lists_say_what_they_left_out(boss):
    boss.jobs("a", "b", "c")
    assert (len(boss("cola --limite 2")["trabajos"]), boss("cola --limite 2")["total"]) == (2, 3)
    assert "and 1 more" in boss.text("cola --limite 2")
    assert "and 2 more" in boss.text("listar trabajos --limite 1")


def test_nothing_to_reserve_is_exit_5(one):
    assert "nothing to reserve" in one.fails(5, "reservar")


def test_a_part_follows_its_parents_urgency_unless_it_has_its_own(boss):
    boss.jobs("epic --prioridad 1 --vence 2030-05-01", "plain --parte-de epic", "own --parte-de epic --prioridad 3")
    assert (boss("ver plain")["prioridad"], boss("ver plain")["vence"]) == (1, "2030-05-01T23:59:59+00:00")
    boss("editar epic --urgente --vence ''")
    assert [(boss("ver", job)["prioridad"], boss("ver", job)["vence"]) for job in ("plain", "own")] == [
        (0, None),
        (3, None),
    ]


def test_a_repeating_reminder_becomes_one_job_per_occurrence(shop, boss, one, two):
    first = boss("aviso nuevo web1 hoy 'Check the disk' --cada semana")
    boss("aviso nuevo web1 mañana 'Not yet'")
    assert [reminder["id"] for reminder in boss("cola")["avisos"]] == [first["id"]]
    briefing = one("reservar --aviso", first["id"])
    assert (briefing["trabajo"]["titulo"], names(briefing["recursos"])) == ("Check the disk", ["web1"])
    assert "made it into the job check-the-disk" in two.fails(4, "reservar --aviso", first["id"])
    assert boss("cola")["avisos"] == []
    following = boss("aviso listar")["avisos"][1]
    assert datetime.fromisoformat(following["fecha"]) - datetime.fromisoformat(first["fecha"]) == timedelta(days=7)
    assert boss("aviso hecho --fin", following["id"])["siguiente"] is None
    boss.fails(5, "aviso hecho 999")


def test_listing_filters_by_state_and_tag(boss, one):
    boss.jobs("done --etiqueta Ops", "dropped", "open --etiqueta ops --etiqueta web")
    one.do("done")
    one("reservar dropped")
    one("descartar --motivo no")
    assert names(boss("listar trabajo")["nodos"]) == ["open", "dropped", "done"]
    assert names(boss("listar trabajo --estado descartado")["nodos"]) == ["dropped"]
    assert names(boss("listar trabajo --etiqueta ops")["nodos"]) == ["open", "done"]
    assert names(boss("listar trabajo --etiqueta ops --etiqueta web")["nodos"]) == ["open"]
