"""What telar does to start quickly, and what that relies on in other libraries."""

import subprocess
import sys

import pymysql
import pytest

import telar


def python_prints(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()


def test_a_postponed_module_is_loaded_when_it_is_first_used():
    script = """if True:
        import sys, telar
        telar.postpone_import("ssl")
        import ssl
        print("_ssl" in sys.modules)
        print(ssl.CERT_NONE.name, "_ssl" in sys.modules)
        import ssl as again
        print(again is not ssl, again.SSLError is ssl.SSLError)"""
    assert python_prints(script) == ["False", "CERT_NONE", "True", "True", "True"]


def test_a_module_that_is_already_loaded_is_left_alone():
    script = "import ssl, sys, telar; telar.postpone_import('ssl'); print(sys.modules['ssl'] is ssl)"
    assert python_prints(script) == ["True"]


def test_no_library_wakes_what_was_postponed():
    script = """if True:
        import sys, telar
        for name in telar.POSTPONED:
            telar.postpone_import(name)
        import pymysql, urllib.parse
        assert telar.git(".", "--version")
        print(*(name for name in telar.POSTPONED if "__file__" in vars(sys.modules[name])))"""
    assert python_prints(script) == []


@pytest.mark.parametrize("attribute", ["_read_timeout", "_ssl_required", "client_flag"])
def test_a_private_attribute_of_pymysql_that_is_gone_fails_loudly(attribute):
    connection = pymysql.connect(defer_connect=True, ssl={"check_hostname": False})
    telar.set_inside(connection, attribute, 7)
    assert getattr(connection, attribute) == 7
    delattr(connection, attribute)
    with pytest.raises(telar.TelarError, match=attribute):
        telar.set_inside(connection, attribute, 7)


@pytest.mark.parametrize("switch", ["enable", "disable"])
def test_importing_telar_leaves_its_hosts_collector_alone(switch):
    script = f"import gc; gc.{switch}(); import telar; print(gc.isenabled(), gc.get_freeze_count())"
    assert python_prints(script) == [str(switch == "enable"), "0"]
