import datetime
import os
import stat
from urllib.parse import quote

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from harness import Agent, clean_environment, sql
from servers import free_port, own_server

PASSWORD = "p@ss:w/o?r#d&ñ +%"
ESCAPED = quote(PASSWORD, safe="")


def certificate(folder, name):
    """A self-signed certificate for localhost, and its key."""
    key = rsa.generate_private_key(65537, 2048)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    start = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=1)
    made = x509.CertificateBuilder(subject, subject, key.public_key(), 1, start, start + datetime.timedelta(days=9))
    made = made.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
    made = made.add_extension(x509.BasicConstraints(True, None), True).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    (folder / f"{name}.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    (folder / f"{name}.pem").write_bytes(made.public_bytes(pem))
    return folder / f"{name}.pem", folder / f"{name}.key"


def test_tcp_with_verified_tls_and_an_awkward_password(tmp_path):
    (ours, key), (foreign, _), port = certificate(tmp_path, "ours"), certificate(tmp_path, "foreign"), free_port()
    with own_server([f"--port={port}", "--bind-address=127.0.0.1", f"--ssl-cert={ours}", f"--ssl-key={key}"]) as server:
        account = "CREATE USER agent IDENTIFIED BY %s REQUIRE SSL; GRANT ALL ON team.* TO agent"
        sql(server.url, account, PASSWORD, select=False)
        user = Agent(clean_environment(tmp_path / "home", TELAR_SESION="me"))

        def url(options="", host="localhost", password=ESCAPED):
            return f"mysql://agent:{password}@{host}:{port}/team?{options}"

        for refused in (
            url(f"ssl_ca={foreign}"),
            url(f"ssl_ca={ours}", host="127.0.0.1"),
            url("ssl_mode=disabled"),
            url(password="wrong-one"),
        ):
            message = user.fails(6, "init --url", refused)
            assert "wrong-one" not in message and "p%40ss" not in message
        assert "not valid for '127.0.0.1'" in user.fails(6, "init --url", url(f"ssl_ca={ours}", host="127.0.0.1"))
        assert not (tmp_path / "home" / "ajustes.json").exists()

        assert "p%40ss" not in user.text("init --url", url(f"ssl_ca={ours}"))
        assert stat.S_IMODE(os.stat(tmp_path / "home" / "ajustes.json").st_mode) == 0o600
        user.jobs("a")
        for accepted in (url(password=PASSWORD), url(f"ssl-ca={ours}&ssl-mode=VERIFY_CA", host="127.0.0.1")):
            assert user.with_env(TELAR_URL=accepted).queue() == ["a"]

        # Without TLS, MySQL wants a password that it has not seen yet under RSA, whose import the program postpones.
        sql(server.url, "CREATE USER plain IDENTIFIED BY 'secret'; GRANT ALL ON team.* TO plain", select=False)
        plain = user.with_env(TELAR_URL=f"mysql://plain:secret@127.0.0.1:{port}/team?ssl_mode=disabled")
        assert plain.process("cola").code == 0


def test_demanding_tls_of_a_server_without_it_is_refused(tmp_path):
    port = free_port()
    mariadb = "maria" in os.environ.get("TELAR_MYSQLD", "")
    with own_server([f"--port={port}", "--bind-address=127.0.0.1", "--skip-ssl" if mariadb else "--tls-version="]):
        user = Agent(clean_environment(tmp_path, TELAR_SESION="me"))
        assert "TLS" in user.fails(6, "init --url", f"mysql://root@127.0.0.1:{port}/team?ssl_mode=required")
        user("init --url", f"mysql://root@127.0.0.1:{port}/team")


@pytest.mark.parametrize(
    "rest", ["127.0.0.1", "127.0.0.1:port/db", "127.0.0.1/db?sslmod=required", "127.0.0.1/db?ssl_mode=on"]
)
def test_a_malformed_url_is_exit_2_and_not_echoed(boss, rest):
    assert "hunter2" not in boss.with_env(TELAR_URL=f"mysql://me:hunter2@{rest}").fails(2, "cola")


def test_a_stopped_server_is_exit_6_with_nothing_on_stdout(boss):
    run = boss.with_env(TELAR_URL=f"mysql://me:hunter2@127.0.0.1:{free_port()}/db").process("cola")
    assert (run.code, run.out) == (6, "") and "hunter2" not in run.err and "Traceback" not in run.err
