"""Jobs as other trackers export them, and how they stand once imported."""

import csv
import io

ROWS = [
    ["Título", "NOMBRE", "Encargo", " prioridad ", "Vence (dd/mm/aaaa)", "Bloqueado por", "Cliente"],
    ["Migrar facturación", "migrar", 'Línea 1; "con comillas", y coma\nLínea 2 €', "Alta", "02/03/2030", "", "Muñoz"],
    ["Avisar", "", "", "3", "", "migrar", ""],
]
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


def issue(key, *dependencies, **fields):
    links = [{"issue_id": key, "depends_on_id": target, "type": kind} for kind, target in dependencies]
    return {"id": key, "title": f"Title of {key}", "status": "open", **fields} | (
        {"dependencies": links} if links else {}
    )


def sheet(rows, delimiter=",", above="", **settings):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **settings).writerows(rows)
    return above + text.getvalue()


def standing(agent):
    """By its title, each job's state, priority, due day and links."""
    found = {}
    for node in agent("listar --limite 0")["nodos"]:
        state = "descartado" if node["descartado"] else "aparcado" if node["aparcado"] else node["estado"]
        relations = (each for each in agent("ver", node["id"])["relaciones"] if each["sentido"] == "sale")
        head = f"{state} P{node['prioridad']} {(node['vence'] or '')[:10]}".strip()
        found[node["titulo"]] = ", ".join([head, *sorted(f"{r['relacion']} {r['nodo']['titulo']}" for r in relations)])
    return found
