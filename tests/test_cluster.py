import contextlib
import os
import re
import time
import uuid

import pytest
from harness import ROOT, Agent, clean_environment, sql
from servers import Proxy, free_port, kill, own_server
from soak import soak, summary, violations
from throughput import commands_a_second

SECONDS = int(os.environ.get("SOAK_SECONDS", "0"))
MANUAL = (ROOT / "docs/shared-server.md").read_text()


def on_port(port):
    return [f"--port={port}", "--bind-address=127.0.0.1"]


def grant_as_documented(url):
    sql(url, re.search(r"```sql\n(CREATE USER telar_agent.*?)```", MANUAL, re.DOTALL)[1].replace("choose one", "pw"))
    sql(url, "DROP USER IF EXISTS ''@localhost")  # MariaDB's anonymous user would be matched first


def test_of_several_hosts_the_one_that_takes_writes_is_used(tmp_path):
    ports = [free_port() for _ in range(3)]
    with own_server(on_port(ports[1])) as first, own_server(on_port(ports[2])) as second:
        user = Agent(clean_environment(tmp_path, TELAR_SESION="me", TELAR_ESPERA="1"))
        for server, job in ((first, "on-first"), (second, "on-second")):
            user.with_env(TELAR_URL=server.url)("init")
            user.with_env(TELAR_URL=server.url).jobs(job)
        user = user.with_env(TELAR_URL=f"mysql://root@{','.join(f'127.0.0.1:{port}' for port in ports)}/telar")
        assert user.queue() == ["on-first"]
        sql(first.url, "SET GLOBAL read_only = 1")
        assert user.queue() == ["on-second"]
        kill(second)
        assert "no listed host takes writes" in user.fails(6, "cola")


def test_the_documented_grants_let_an_agent_work_and_not_rewrite_history(tmp_path):
    with own_server() as server:
        admin = Agent(clean_environment(tmp_path, TELAR_URL=server.url, TELAR_SESION="boss"))
        admin("init")
        grant_as_documented(server.url)
        agent = admin.with_env(TELAR_URL=server.url.replace("root@", "telar_agent:pw@"), TELAR_SESION="agent")
        for line in (
            "init",
            "nuevo persona Ana",
            "nuevo recurso web1 --estado up --alias site",
            "nuevo regla r --medida m=true --aprueba ana",
            "nuevo trabajo a --usa web1",
            "boveda guardar s --recurso web1",
            "fuente f --fichero - --autoridad web",
            "reservar a",
            "pedir go",
            "aprobar a --como ana --sesion ana",
            "reservar a",
            "log decision d",
            "editar web1 --estado down --resumen x",
            "retractar 2 --motivo x",
            "alias web1 site --quitar",
            "vocabulario tarifa",
            "boveda guardar s --reemplaza",
            "boveda leer s",
            "foto tomar web1 -- true",
            "aviso nuevo web1 hoy x",
            "aviso hecho 1",
            "renovar",
            "cerrar --verificar --resultado r --leccion l",
            "reabrir a --motivo again",
            "buscar web1",
            "doctor",
        ):
            agent(line, stdin=f"input of {line}")
        assert "denied a permission" in agent.fails(6, "tachar 1 --motivo x --como ana")
        for statement in (
            "UPDATE linea SET texto = ''",
            "DELETE FROM linea",
            "UPDATE dato SET valor = ''",
            "DROP TABLE foto",
        ):
            with pytest.raises(Exception, match="denied"):
                agent.sql(statement)


@pytest.mark.parametrize("crowd", [1, 12])
def test_round_trips_do_not_grow_with_resources_and_rules(shop, boss, one, two, crowd):
    for n in range(crowd):
        boss(f"nuevo recurso r{n} --acceso ssh --parte-de {f'r{n - 1}' if n else 'web1'}")
        boss(f"nuevo regla rule{n} --rige r{n} --aprueba ana")
        boss(f"boveda guardar s{n} --recurso r{n}", stdin=f"secret number {n}")
        boss(f"enlazar release usa r{n}")
    boss.jobs("before --usa web1", "beside --usa web1")
    two.do("before", "log decision d", close="--leccion l")
    two("reservar beside")
    one("reservar release")
    one("soltar --motivo later")
    with Proxy(boss.env["TELAR_URL"]) as proxy:
        for line, most in (("reservar", 25), ("log decision d", 10)):
            proxy.round_trips = 0
            one.with_env(TELAR_URL=proxy.url)(line)
            assert 0 < proxy.round_trips <= most, line
            boss("log encargo more --en release")


@contextlib.contextmanager
def group_replication():
    """Three members on loopback, with the settings that the manual gives."""
    ports, peers = [free_port() for _ in range(3)], [f"127.0.0.1:{free_port()}" for _ in range(3)]
    documented = dict(
        re.findall(r"^(\w+) = (\S+)", re.search(r"\[mysqld\]\n(.*?)```", MANUAL, re.DOTALL)[1], re.MULTILINE)
    )
    shared = {"group_replication_group_name": uuid.uuid4(), "group_replication_group_seeds": ",".join(peers)}
    with contextlib.ExitStack() as stack:
        members = []
        for number, (port, peer) in enumerate(zip(ports, peers, strict=True), 1):
            own = {"server_id": number, "report_host": "127.0.0.1", "group_replication_local_address": peer}
            flags = [f"--{name}={value}" for name, value in (documented | shared | own).items()]
            members.append(
                stack.enter_context(own_server([*on_port(port), "--log-bin=binlog", "--performance-schema=ON", *flags]))
            )
            for statement in (
                "SET sql_log_bin = 0; CREATE USER recovery IDENTIFIED BY 'pw';"
                " GRANT REPLICATION SLAVE, CONNECTION_ADMIN, BACKUP_ADMIN ON *.* TO recovery",
                f"SET GLOBAL group_replication_bootstrap_group = {number == 1:d}",
                "START GROUP_REPLICATION USER = 'recovery', PASSWORD = 'pw'",
                "SET GLOBAL group_replication_bootstrap_group = 0",
            ):
                sql(members[-1].url, statement, select=False)
        online = "SELECT COUNT(*) FROM performance_schema.replication_group_members WHERE member_state = 'ONLINE'"
        deadline = time.monotonic() + 120
        while sql(members[0].url, online, select=False) != [(3,)]:
            assert time.monotonic() < deadline
            time.sleep(0.5)
        yield members, ",".join(f"127.0.0.1:{port}" for port in ports)


@pytest.mark.skipif(not SECONDS, reason="starts three servers: `make soak`")
def test_killing_the_primary_of_three_loses_nothing_acknowledged(tmp_path):
    with group_replication() as (members, hosts):
        boss = Agent(clean_environment(tmp_path / "home", TELAR_URL=f"mysql://root@{hosts}/telar", TELAR_SESION="boss"))
        boss("init")
        grant_as_documented(boss.env["TELAR_URL"])
        boss = boss.with_env(TELAR_URL=f"mysql://telar_agent:pw@{hosts}/telar")
        load = boss.with_env(TELAR_URL=f"mysql://root@{hosts}/load")
        load("init")
        print(f"{commands_a_second(load, 32)} commands a second on three members")
        killed = []

        def kill_primary():
            killed.append(boss.sql("SELECT NOW(6)")[0][0])
            kill(members[0])

        journal = soak(boss, tmp_path, max(SECONDS, 90), kill_primary, disasters=1)
        ((after, resumed),) = boss.sql(
            "SELECT COUNT(*), MIN(fecha) FROM cambio WHERE fecha > %s + INTERVAL 2 SECOND", killed[0]
        )
        print(summary(journal), f"writes resumed after {resumed - killed[0]}")
        assert violations(boss, journal) == [] and after > 100
