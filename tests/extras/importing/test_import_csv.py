import csv
import os

import pytest
from harness import names
from trackers import ROWS, sheet


@pytest.mark.parametrize(
    "data",
    [
        sheet(ROWS).encode(),
        (sheet(ROWS, above="```csv\n") + "```\n").encode(),
        sheet(ROWS, ";").encode("cp1252"),
        sheet(ROWS, ";", "sep=;\r\n").encode("utf-8-sig"),
        sheet(ROWS, "\t").encode("utf-16"),
        sheet(ROWS, lineterminator="\r", quoting=csv.QUOTE_ALL).encode(),
        sheet(
            [["Tarea", *[""] * 6], [""] * 7, ROWS[0], [], ROWS[1], [""] * 7, ROWS[0], ROWS[2], ["Total", 2]], ";"
        ).encode(),
        sheet([["", *row, ""] for row in ROWS], above="[Q1] Trabajos, por hacer\r\n").encode(),
        sheet([["title", "name", "description", "priority", "due date", "blocked-by", "Cliente"], *ROWS[1:]]).encode(),
    ],
    ids=[
        "plain",
        "fenced",
        "windows",
        "sep line",
        "utf-16 tabs",
        "old mac",
        "title and gaps",
        "empty columns",
        "english",
    ],
)
def test_a_sheet_reads_the_same_however_it_was_saved(boss, data):
    assert boss("importar -", stdin=data)["por_tipo"] == {"trabajo": 2}
    job = boss("ver migrar")
    assert (job["titulo"], job["prioridad"], job["vence"]) == ("Migrar facturación", 1, "2030-03-02T23:59:59+00:00")
    assert job["bitacora"][0]["texto"] == ROWS[1][2] and "Cliente: Muñoz" in job["bitacora"][1]["texto"]
    assert (boss.state("avisar"), boss("ver avisar")["prioridad"]) == ("bloqueado", 3)
    assert boss("importar -", stdin=sheet(ROWS))["importados"] == 0


@pytest.mark.parametrize(
    "text",
    ["2/3/2030", "02.03.2030", "02/03/30", "2030-03-02", "2-mar-30", "2 de marzo de 2030", "March 2, 2030", "47544"],
)
def test_dates_as_spreadsheets_write_them(boss, text):
    boss("importar -", stdin=f"titulo;vence\na;{text}\n")
    assert boss("ver a")["vence"][:10] == "2030-03-02"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("titulo,vence\na,01/02/2030\nb,12/25/2030", "line 3: its vence, '12/25/2030' is not a date"),
        ("titulo,encargo\na,one, two", "line 2: it has more cells"),
        ('titulo,encargo\na,"open\nb,c', "line 2: a quote is not closed"),
        ("titulo,encargo\n,no title", "line 2: The title is blank"),
        ("nombre,encargo\na,x\nA,y", "line 3: an earlier row has the name"),
        ("titulo,title,encargo\na,b,c", "line 1: 2 columns would be the titulo"),
        ("titulo,estado\na,ok", "--tipo"),
        ("titulo,bloqueado_por\na,\na,\nb,a", "line 4: 'a' could be more than one row"),
        ("one,two\n1,2", "header"),
        ("PK\x03\x04", "Save the sheet as CSV"),
    ],
)
def test_what_is_ambiguous_gets_its_row_and_cause(boss, text, message):
    assert message in boss.fails(2, "importar -", stdin=text)
    assert boss.sql("SELECT COUNT(*) FROM cambio") == [(0,)]


def test_resources_and_people_join_what_is_already_here(shop, boss):
    report = boss("importar -", stdin="nombre;acceso;uso;estado;parte de\nweb1;other;;;\ndb1;ssh db1;orders;up;web1\n")
    assert (report["por_tipo"], report["cambiados"]) == ({"recurso": 1}, ["web1"])
    assert [fact["valor"] for fact in boss("ver db1")["datos"]] == ["ssh db1", "orders", "up"]
    boss("importar -", stdin="Nombre,Email,Teléfono,Opera\nLuis Pérez,luis@example.com,0034 600,db1\n")
    person = boss("ver luis-perez")
    assert [fact["valor"] for fact in person["datos"]] == ["luis@example.com", "0034 600"]
    assert names(link["nodo"] for link in person["relaciones"]) == ["db1"]
    boss("doctor")


@pytest.mark.parametrize("header", ["Contraseña", "password", "Clave root", "API key", "PWD"])
def test_a_column_of_passwords_is_never_stored_as_text(shop, boss, header):
    text = f"nombre;acceso;{header}\ndb1;ssh db1;tr0ub4dor\n"
    boss("importar - --simular", stdin=text)
    assert not os.path.exists(boss.env["TELAR_HOME"] + "/clave")
    (secret,) = boss("importar -", stdin=text)["secretos"]
    assert boss("ver db1")["secretos"] == [secret] and boss.text("boveda leer --como ana", secret) == "tr0ub4dor"
    assert "was not imported" in boss.text("importar -", stdin=f"nombre;contacto;{header}\nluis;phone;hunter2222\n")
    assert "also in another cell" in boss.fails(
        2, "importar -", stdin=f"nombre;acceso;{header}\ndb2;-p hunter2222;hunter2222"
    )
    assert "tr0ub4dor" not in str(boss.dump()) and "hunter2222" not in str(boss.dump())
