import os

import pytest

from telar_extras.upkeep.doctor import invariants

LEASE = (
    "INSERT INTO reserva SELECT 3, {}, '{}', agente, hasta, visto, reglas, avisado, alta, baja, 0 FROM reserva"
    " WHERE id = 2"
)
# Nodes: 1 web1, 2 ana, 3 deploy, 4 release (held), 5 done (closed), 6 waits (for release).
BREAKS = {
    "a node of no known type": "UPDATE nodo SET tipo = 'cosa' WHERE id = 2",
    "a name that is all digits": "UPDATE nodo SET nombre = '77' WHERE id = 2",
    "a node without its one present version": "UPDATE nodo SET version = 9 WHERE id = 2",
    "a version that is not a JSON object": "UPDATE version SET cuerpo = 'x' WHERE id = 4",
    "a merge that points nowhere, or was never made": "UPDATE nodo SET raiz = 99 WHERE id = 1",
    "a state that no change gave": "UPDATE nodo SET cerrado = NOW() WHERE id = 6",
    "a job closed without a result": "UPDATE linea SET tipo = 'accion' WHERE tipo = 'resultado'",
    "a job that was reserved and is still new": "UPDATE nodo SET sin_empezar = 1 WHERE id = 4",
    "a link that the design does not allow": "UPDATE enlace SET relacion = 'sigue' WHERE id = 1",
    "a link made twice": "INSERT INTO enlace SELECT 5, origen, de_trabajo, relacion, destino, legado, alta, baja FROM"
    " enlace WHERE id = 1",
    "a log line of no known type, or blank": "UPDATE linea SET tipo = 'nota' WHERE id = 1",
    "a lease on what is no open job": LEASE.format(5, "other"),
    "a job with two holders": LEASE.format(4, "other"),
    "a sesion with two jobs": "UPDATE nodo SET sin_empezar = 0 WHERE id = 6;" + LEASE.format(6, "one"),
    "a fact outside the vocabulary, or that ends before it begins": "UPDATE dato SET aspecto = 'ftp' WHERE id = 1",
    "a secret with two present versions": "UPDATE secreto SET baja = NULL",
    "a change by a job or person that does not exist": "UPDATE cambio SET persona = 99 WHERE id = 1",
    "a table with deleted rows": "DELETE FROM linea WHERE id = 1",
    "a row whose nodo does not exist": "SET foreign_key_checks = 0; UPDATE linea SET nodo = 99 WHERE id = 1",
    "a record that search cannot find": "DELETE FROM indice",
    "a cycle": "INSERT INTO enlace VALUES (5, 4, 1, 'bloqueado_por', 6, NULL, 1, NULL)",
    "a job whose state is not what its links give": "UPDATE nodo SET estado = 'pendiente', libre = 1 WHERE id = 6",
    "a node whose keys do not match its version": "UPDATE nodo SET clave = 'x' WHERE id = 1",
}


@pytest.fixture
def healthy(shop, boss, one):
    boss.jobs("done", "waits --bloqueado-por release")
    one.do("done")
    one("reservar release")
    boss("boveda guardar root", stdin="first value")
    boss("boveda guardar root --reemplaza --como ana", stdin="second value")
    assert boss("doctor")["problemas"] == []


def test_every_invariant_has_a_case_here():
    assert {rule.broken for rule in invariants()} <= set(BREAKS)


@pytest.mark.parametrize("problem", BREAKS)
def test_each_invariant_broken_by_hand_is_found(healthy, boss, problem):
    boss.sql(BREAKS[problem])
    remedies = {each["problema"]: each["remedio"] for each in boss.report(4, "doctor")["problemas"]}
    assert remedies[problem] in boss.run("doctor").out
    if remedies[problem].startswith("Run `telar doctor"):
        assert boss(remedies[problem].split("`")[1].removeprefix("telar"))["ok"]


def test_a_missing_or_exposed_key_is_found(healthy, boss, tmp_path):
    assert "no key for the vault" in boss.with_env(TELAR_HOME=tmp_path / "elsewhere").run("doctor").out
    os.chmod(boss.env["TELAR_HOME"] + "/clave", 0o644)
    assert "chmod 600" in boss.run("doctor").out


def test_a_changed_schema_is_found(blank):
    blank("init")
    blank.sql("ALTER TABLE aviso DROP COLUMN cada")
    assert blank.report(4, "doctor")["problemas"][0]["casos"] == ["aviso.cada"]
