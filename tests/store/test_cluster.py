import contextlib
import os
import re
import time
import uuid

import pytest
from harness import ROOT, Agent, clean_environment, sql
from networks import cut_off, inside, network
from servers import Proxy, free_port, kill, own_server
from soak import soak, summary, violations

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
        for line in ("reservar", "log encargo --en 1 x", "migrar"):
            assert "More than one host" in user.fails(6, line)
        sql(first.url, "SET GLOBAL read_only = 1")
        assert user.queue() == ["on-second"]
        user("reservar")
        kill(second)
        assert "no listed host takes writes" in user.fails(6, "cola")


def test_a_host_that_only_innodb_keeps_from_writing_is_a_reader(tmp_path):
    ports = [free_port() for _ in range(2)]
    with own_server(on_port(ports[0])) as reader, own_server(on_port(ports[1])) as writer:
        user = Agent(clean_environment(tmp_path, TELAR_SESION="me", TELAR_ESPERA="1"))
        for server in (reader, writer):
            user.with_env(TELAR_URL=server.url)("init")
        reader.stop()
        reader.start([*on_port(ports[0]), "--innodb-read-only"])
        assert sql(reader.url, "SELECT @@innodb_read_only, @@read_only") == [(1, 0)]
        user.with_env(TELAR_URL=f"mysql://root@127.0.0.1:{ports[0]},127.0.0.1:{ports[1]}/telar").jobs("a")
        assert user.with_env(TELAR_URL=writer.url).queue() == ["a"]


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
        for line, most in (("reservar", 50), ("log decision d", 10)):
            proxy.round_trips = 0
            one.with_env(TELAR_URL=proxy.url)(line)
            assert 0 < proxy.round_trips <= most, line
            boss("log encargo more --en release")


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.3)


class Group:
    """Three members, each on its own machine, with the settings and the statements that the manual gives."""

    def __init__(self, stack):
        self.machines, self.members, self.flags = stack.enter_context(network(3)), {}, {}
        settings = re.search(r"\[mysqld\]\n(.*?)```", MANUAL, re.DOTALL)[1]
        shared = dict(re.findall(r"^(\w+) = (\S+)", settings, re.MULTILINE))
        shared["group_replication_group_name"] = uuid.uuid4()
        shared["group_replication_group_seeds"] = ",".join(f"{each}:33061" for each in self.machines)
        first_time = re.search(r"```sql\n(SET GLOBAL super_read_only.*?)```", MANUAL, re.DOTALL)[1]
        for number, (host, namespace) in enumerate(self.machines.items(), 1):
            own = {"server_id": number, "report_host": host, "group_replication_local_address": f"{host}:33061"}
            self.flags[host] = [f"--{name}={value}" for name, value in (shared | own).items()]
            self.flags[host] += ["--log-bin=binlog", "--performance-schema=ON", "--skip-name-resolve"]
            with inside(namespace):
                self.members[host] = stack.enter_context(own_server(self.flags[host]))
            self.ask(host, first_time if number == 1 else re.sub(".*bootstrap_group.*\n", "", first_time))
        self.wait_for_all()
        self.ask(self.primary(), "CREATE USER admin; GRANT ALL ON *.* TO admin WITH GRANT OPTION")

    def ask(self, host, statement):
        return sql(self.members[host].url, statement.strip(), select=False)

    def view(self, host):
        members = "SELECT member_host, member_role FROM performance_schema.replication_group_members"
        return dict(self.ask(host, f"{members} WHERE member_state = 'ONLINE'"))

    def wait_for_all(self):
        wait_until(lambda: all(len(self.view(host)) == 3 for host in self.members))

    def primary(self):
        return next(host for host in self.members if self.view(host).get(host) == "PRIMARY")

    def restart(self, host):
        kill(self.members[host])
        with inside(self.machines[host]):
            self.members[host].start(self.flags[host])

    def rejoin(self, host):
        self.ask(host, re.search(r"```sql\n(STOP GROUP_REPLICATION.*?)```", MANUAL, re.DOTALL)[1])
        self.wait_for_all()


@pytest.mark.skipif(not SECONDS or os.getuid(), reason="three servers in network namespaces: `make soak`, as root")
def test_a_primary_that_is_killed_or_cut_off_loses_nothing_and_gives_no_job_two_holders(tmp_path):
    with contextlib.ExitStack() as stack:
        group = Group(stack)
        hosts, pauses = ",".join(group.members), []
        boss = Agent(
            clean_environment(tmp_path / "home", TELAR_URL=f"mysql://admin@{hosts}/telar", TELAR_SESION="boss")
        )
        boss("init")
        grant_as_documented(boss.env["TELAR_URL"])
        boss = boss.with_env(TELAR_URL=f"mysql://telar_agent:pw@{hosts}/telar")
        side = boss.with_env(TELAR_URL=f"mysql://admin@{hosts}/side", TELAR_ESPERA=90)
        side("init")
        side.jobs("a", "b")

        def has_one_holder(job, old):
            start = time.monotonic()
            side.named(f"first-{job}")("reservar", job)
            pauses.append(round(time.monotonic() - start, 1))
            side.named("second").fails(4, "reservar", job)
            alone = boss.with_env(TELAR_URL=f"mysql://telar_agent:pw@{old}/telar")
            assert "outside its replication group" in alone.fails(6, "nuevo trabajo stray")

        def kill_primary():
            group.restart(old := group.primary())
            assert group.ask(old, "SELECT @@super_read_only") == [(1,)]
            group.ask(old, "SET GLOBAL read_only = 0")  # as it comes up without that setting
            has_one_holder("a", old)
            assert "outside" in boss.with_env(TELAR_URL=group.members[old].url).fails(6, "nuevo trabajo stray")
            group.rejoin(old)

        def cut_primary_off():
            with cut_off(group.machines, old := group.primary()):
                time.sleep(7)  # until it knows: before, a commit there would only hang
                has_one_holder("b", old)
            group.rejoin(old)

        disasters = iter((kill_primary, cut_primary_off))
        journal = soak(boss, tmp_path, SECONDS, lambda: next(disasters)(), disasters=2, agents=16)
        print(summary(journal), f"a write then waited {pauses} seconds")
        assert violations(boss, journal) == [] and summary(journal)["ack"] > 100
