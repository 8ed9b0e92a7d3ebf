import pytest
from harness import race, scratch_database, sql

import telar


def tables(url):
    return {name: sql(url, f"SHOW CREATE TABLE {name}")[0][1] for (name,) in sql(url, "SHOW TABLES")}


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
