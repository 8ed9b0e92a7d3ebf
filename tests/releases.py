"""A telar as an earlier release left it, or as the next one will find it."""

import json

from harness import ROOT, sql

import telar

KEY = "dGVsYXIgdGVzdCBrZXksIG5vdCBhIHNlY3JldCEhISE="


def fill_at_schema_4(agent, url):
    """The released export, put row by row into the tables that its release had."""
    sql(url, ";".join(step for number in range(1, 5) for step in telar.migrations()[number]))
    sql(url, "UPDATE telar SET esquema = 4")
    for record in map(json.loads, (ROOT / "tests/exports/schema-4.jsonl").read_bytes().splitlines()[1:-1]):
        row, kinds = record["fila"], telar.schema()[record["tabla"]]
        marks = ["FROM_BASE64(%s)" if kinds[name] == "MEDIUMBLOB" else "%s" for name in row]
        values = [value[:26] if value and kinds[name] == "DATETIME" else value for name, value in row.items()]
        sql(url, f"INSERT INTO {record['tabla']} ({', '.join(row)}) VALUES ({', '.join(marks)})", *values)
    return agent.with_env(TELAR_CLAVE=KEY)


def next_release(monkeypatch, *steps):
    """Make telar believe that it has one more migration."""
    known = telar.migrations() | {telar.SCHEMA_VERSION + 1: list(steps)}
    monkeypatch.setattr(telar, "migrations", lambda: known)
    monkeypatch.setattr(telar, "SCHEMA_VERSION", max(known))
