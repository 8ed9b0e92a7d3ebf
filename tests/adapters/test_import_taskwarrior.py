import json

from harness import names

TASKS = [
    {
        "id": 1,
        "uuid": "u-deploy",
        "description": "Desplegar",
        "status": "pending",
        "depends": ["u-cert", "u-gone"],
        "priority": "L",
    },
    {
        "id": 2,
        "uuid": "u-cert",
        "description": "Renovar certificado",
        "status": "pending",
        "entry": "20260101T100000Z",
        "start": "20260102T100000Z",
        "due": "20300101T230000Z",
        "priority": "H",
        "project": "ops",
        "tags": ["web1"],
        "estimate": 3,
        "annotations": [
            {"entry": "20260103T100000Z", "description": "llamé a soporte"},
            {"entry": "20260104T100000Z", "description": "Decisión: certbot"},
        ],
    },
    {"uuid": "u-old", "description": "Hecho", "status": "completed", "end": "20260105T000000Z", "depends": "u-later"},
    {"uuid": "u-later", "description": "Esperar", "status": "waiting", "wait": "29990101T000000Z"},
    {"uuid": "u-gone", "description": "Borrado", "status": "deleted"},
    {"uuid": "u-template", "description": "Poda mensual", "status": "recurring", "recur": "monthly"},
]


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
