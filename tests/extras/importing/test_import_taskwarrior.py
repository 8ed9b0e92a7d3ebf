import json

from harness import names
from trackers import TASKS


def test_an_export_comes_along_with_all_that_it_says(boss, one):
    report = boss("importar -", stdin=json.dumps(TASKS, indent=1))
    assert (report["importados"], report["borrados"], report["enlaces"], len(report["colgantes"])) == (4, 1, 2, 1)
    assert '"Poda mensual" is a recurring template (monthly)' in report["notas"][0]
    task = boss("ver u-cert")
    assert (task["estado"], task["prioridad"], task["vence"], task["etiquetas"]) == (
        "abierto",
        1,
        "2030-01-01T23:00:00+00:00",
        ["ops", "web1"],
    )
    assert [(line["tipo"], line["fecha"][:10]) for line in task["bitacora"][:2]] == [
        ("accion", "2026-01-03"),
        ("decision", "2026-01-04"),
    ]
    assert task["autor"] == task["bitacora"][0]["sesion"] == "taskwarrior"
    assert "estimate: 3" in task["bitacora"][2]["texto"]
    assert (boss("ver u-old")["cerrado"], boss.queue()) == ("2026-01-05T00:00:00+00:00", ["u-cert"])
    assert names(one.do("u-cert")["liberados"]) == ["u-deploy"]
    boss("doctor")


def test_new_working_numbers_do_not_make_a_task_new_or_changed(boss):
    boss("importar -", stdin=json.dumps(TASKS))
    again = boss("importar -", stdin="\n".join(json.dumps(task | {"id": 9, "urgency": 1}) for task in TASKS))
    assert (again["importados"], again["existentes"], again["cambiados"]) == (0, 4, [])
