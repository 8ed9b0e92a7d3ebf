import re

import pytest
from harness import names, race, scratch_database, sql
from releases import fill_at_schema_4, next_release

import telar


def definition(url, table):
    """Its columns in their order, and its keys in any."""
    text = re.sub(r" AUTO_INCREMENT=\d+", "", sql(url, f"SHOW CREATE TABLE {table}")[0][1])
    lines = [line.strip(" ,") for line in text.splitlines()]
    return [line for line in lines if line.startswith("`")], sorted(lines)


def tables(url):
    return {name: definition(url, name) for (name,) in sql(url, "SHOW TABLES")}


def create(url):
    sql(url, f"CREATE DATABASE {telar.parse_url(url).database}", select=False)


def test_schema_sql_equals_the_sum_of_the_migrations(server_url, database):
    with scratch_database(server_url) as url:
        create(url)
        sql(url, ";".join(telar.sql_statements("schema.sql")))
        assert tables(url) == tables(database)


def test_the_code_knows_every_migration_table_and_column(database):
    assert list(telar.migrations()) == list(range(1, telar.SCHEMA_VERSION + 1))
    assert list(telar.TABLES) == [table for table, columns in telar.schema().items() if columns.get("id") == "BIGINT"]
    for table, columns in telar.schema().items():
        assert list(columns) == [row[0] for row in sql(database, f"SHOW COLUMNS FROM {table}")]


@pytest.mark.parametrize("line", ["cola", "reservar", "nuevo trabajo x", "guardia"])
def test_a_missing_or_empty_database_is_exit_6(blank, line):
    assert "telar init" in blank.fails(6, line)
    create(blank.env["TELAR_URL"])
    assert "telar init" in blank.fails(6, line)


def test_another_schema_version_is_exit_6(blank):
    blank("init")
    blank.sql("UPDATE telar SET esquema = esquema + 1")
    for line in ("cola", "nuevo trabajo x", "migrar", "init"):
        assert "newer telar" in blank.fails(6, line)
    blank.sql("UPDATE telar SET esquema = esquema - 2")
    assert "telar migrar" in blank.fails(6, "cola")
    assert blank("migrar")["aplicadas"] == [telar.SCHEMA_VERSION]
    assert blank("migrar")["aplicadas"] == []


def test_a_migration_stopped_after_any_step_resumes(blank, database):
    url = blank.env["TELAR_URL"]
    steps = [
        step for number, each in telar.migrations().items() for step in [*each, f"UPDATE telar SET esquema = {number}"]
    ]
    for done in range(1, len(steps)):
        create(url)
        sql(url, ";".join(steps[:done]))
        blank.fails(6, "cola")
        blank("migrar")
        assert blank.queue() == [] and tables(url) == tables(database)
        sql(url, f"DROP DATABASE {telar.parse_url(url).database}")


def test_migrations_at_once_apply_each_step_once(blank):
    runs = race([(blank, "migrar --json")] * 4)
    assert [run.code for run in runs] == [0] * 4
    assert sum('"aplicadas": []' in run.out for run in runs) == 3


def test_tables_of_another_program_are_left_alone(blank):
    create(blank.env["TELAR_URL"])
    blank.sql("CREATE TABLE nodo (x INT)")
    assert "not telar's: nodo" in blank.fails(4, "init")
    assert blank.sql("SHOW TABLES") == [("nodo",)]


def test_every_text_column_is_screened_for_leaks_or_declared_exempt():
    for table, declared in telar.TABLES.items():
        text = [column for column, kind in telar.schema()[table].items() if re.search("CHAR|TEXT", kind)]
        assert sorted([*declared.screened, *declared.exempt.split()]) == sorted(text), table
    assert telar.schema().keys() == {"telar", *telar.BOOKKEEPING, *telar.TABLES, *telar.DERIVED}


@pytest.fixture
def populated(blank):
    create(blank.env["TELAR_URL"])
    return fill_at_schema_4(blank, blank.env["TELAR_URL"])


def test_a_step_that_the_data_refuses_is_never_taken_as_done(populated, monkeypatch):
    next_release(monkeypatch, "ALTER TABLE linea ADD COLUMN serie INT NOT NULL DEFAULT 0, ADD UNIQUE KEY una (serie)")
    for _ in range(2):
        assert "1062" in populated.fails(1, "migrar")
        assert "telar migrar" in populated.fails(6, "cola")


def test_an_upgrade_alters_full_tables_resumes_and_fills_the_index_again(populated, monkeypatch):
    steps = [
        "ALTER TABLE linea ADD COLUMN serie BIGINT NULL",
        "UPDATE linea SET serie = id",
        "ALTER TABLE linea ADD UNIQUE KEY una (serie)",
        "ALTER TABLE linea DROP KEY una, ADD UNIQUE KEY una (serie, nodo)",
        "DELETE FROM indice",
    ]
    next_release(monkeypatch, *steps)
    populated.sql(";".join(steps[:3]))  # as a run that was killed left it
    assert populated("migrar")["aplicadas"][-1] == telar.SCHEMA_VERSION
    assert populated.sql("SELECT COUNT(*) FROM linea WHERE serie <> id") == [(0,)]
    assert [row[4] for row in populated.sql("SHOW KEYS FROM linea WHERE Key_name = 'una'")] == ["serie", "nodo"]
    assert names(hit["nodo"] for hit in populated("buscar señal")["resultados"]) == ["web1"]
    assert populated("boveda leer root --como ana")["base64"] == "AP9iaW5hcnk="


def test_migrations_that_leave_a_column_missing_are_no_success(populated, monkeypatch):
    next_release(monkeypatch, "ALTER TABLE aviso DROP COLUMN cada")
    assert "aviso.cada" in populated.fails(4, "migrar")
    populated.fails(6, "cola")


def test_an_upgrade_that_was_killed_while_old_clients_wrote_still_rebuilds_search_and_lessons(populated):
    populated.sql(";".join([*telar.migrations()[5], "UPDATE telar SET esquema = 5"]))
    populated.sql("INSERT INTO indice VALUES (1, 0, 0, X'01000000')")  # so the table is no longer empty
    populated("migrar")
    assert names(hit["nodo"] for hit in populated("buscar señal")["resultados"]) == ["web1"]
    populated("nuevo trabajo 'What was learned' --nombre next")
    assert "learned" in [entry["texto"] for entry in populated("contexto next")["antecedentes"]]
