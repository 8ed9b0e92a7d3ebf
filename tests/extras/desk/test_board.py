"""`telar tablero`, through plain requests: who gets in, and what a page can and cannot hold."""

import re
import socket
import time
from urllib.parse import urlencode

import pytest
from boards import PAGES, ServedBoard
from checkouts import Checkout
from hook_events import bash
from servers import Proxy

APPROVE = {"command": "telar aprobar drop --peticion 1"}


def test_it_lets_no_one_else_in(board, boss):
    before, port = boss.dump(), board.host.split(":")[1]
    refused = [
        board.request(root="/"),
        board.request(root="/board.css"),
        board.request(root=board.root[:-2] + "/"),
        board.request(form=APPROVE, root="/"),
        board.request(Host=f"rebound.example:{port}"),
        board.request(Origin="http://other.example"),
        *(board.request(form=APPROVE, Origin=each) for each in ("http://127.0.0.1:1", "null", None)),
        board.press("boveda leer root"),
        board.press("nuevo regla x --medida ok=true"),
    ]
    assert [each.status for each in refused] == [403] * 11 and boss.dump() == before
    assert not any(board.root in each.text for each in refused)
    assert board.request("../schema.sql").status == board.request("base.html").status == 404
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", int(port)))
    policy = board.request().headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy


def test_no_form_runs_a_measure_or_gives_a_rule_one(board, boss, tmp_path):
    measure = f"ran=touch {tmp_path}/ran"
    boss("nuevo regla Built --medida", measure)
    assert board.press("cerrar release --resultado done --verificar").status == 403
    assert board.press("cerrar release --resultado done", verificar="1").status == 403
    assert board.press("nuevo regla …", text="Tested", medida=measure).status == 200
    assert "medidas" not in boss("ver tested") and not (tmp_path / "ran").exists()


def test_a_form_that_does_not_say_what_it_is_about_is_refused(board, boss):
    before = boss.dump()
    vague = ["aprobar drop", "rechazar drop", "desbloquear colour", "soltar paint", "aprobar 'drop"]
    assert [board.press(line, text="Why").status for line in vague] == [403] * 5
    assert boss.dump() == before


@pytest.mark.parametrize("text", ["", " \u200b\n", "-"])
def test_a_blank_box_is_refused_in_the_pages_words(board, text):
    answer = board.press("log encargo … --en paint", text=text)
    assert answer.status == 400 and "Write your message" in answer.text


def test_a_get_changes_nothing_even_for_a_holder(morning, two):
    with ServedBoard(two, "--como ana") as board:
        two.age(minutes=5)
        before = two.dump(), two.sql("SELECT * FROM mostrado")
        assert {board.request(page).status for page in [*PAGES, f"?{urlencode(APPROVE)}"]} == {200}
    assert (two.dump(), two.sql("SELECT * FROM mostrado")) == before and board.process.returncode == 0


def test_without_pygraphviz_the_graph_is_a_tree_and_says_how_to_get_the_picture(boss, tmp_path):
    (tmp_path / "pygraphviz.py").write_text("raise ModuleNotFoundError")
    boss.jobs("shop", "'<b>Cart</b>' --nombre cart --parte-de shop", "till --bloqueado-por cart")
    with ServedBoard(boss.with_env(PYTHONPATH=tmp_path)) as board:
        whole, around = board.request("graph"), board.request("graph?nodo=till")
    assert whole.status == around.status == 200
    assert "└─ cart" in whole.text and "waits for cart" in whole.text and "&lt;b&gt;Cart" in whole.text
    assert "blocked-by → cart" in around.text and ".[graph]" in around.text


def test_without_a_person_it_only_reads(morning, boss):
    with ServedBoard(boss) as board:
        assert not any('method="post"' in board.request(page).text for page in PAGES)
        assert "telar approve drop --as ana" in board.request().text
        for page, command in {
            "": "telar release",
            "board": "telar create job",
            "lessons": "telar withdraw",
            "list?tipo=regla": "telar create rule",
            "node?nodo=release": "telar discard",
            "node?nodo=paint": "telar edit",
            "node?nodo=colour": "telar unblock colour",
            "node?nodo=web1": "telar resolve ",
        }.items():
            assert command in board.request(page).text, page
        assert board.request(form=APPROVE).status == 403 and boss.state("drop") == "bloqueado"
    boss.fails(5, "tablero --como nobody")


def test_an_agent_cannot_start_one_that_acts(shop, agent):
    agent("reservar release")
    assert [bash(agent, line).code for line in ("telar tablero --como ana", "telar board --as ana &")] == [2, 2]


def test_a_secret_is_never_shown_even_if_it_was_written_down_first(board, boss, two):
    two("log decision", "padding " * 24 + "tr0ub4dor&3 and on")
    two("nuevo trabajo 'Rotate tr0ub4dor&3'")
    two("log accion 'Signed in with tr0ub4dor&3 just now'")
    two("editar paint --titulo 'Try tr0ub4dor&3'")
    boss("boveda guardar root --recurso web1", stdin="tr0ub4dor&3")
    pages = [*(board.request(page).text for page in [*PAGES, "search?q=signed"]), boss.text("tablero --html -")]
    pages += [boss.text("informe"), board.request("search?q=padding").text]
    assert not any("tr0ub" in each for each in pages) and "Signed in with [root]" in pages[0]


def test_what_is_wrong_is_said_in_the_page(morning, boss):
    with Proxy(boss.env["TELAR_URL"]) as proxy:
        board = ServedBoard(boss.with_env(TELAR_URL=proxy.url))
        unknown = board.request("board?usa=web2")
        assert unknown.status == 404 and "Near names: web1" in unknown.text
        assert board.request("board?prioridad=9&limite=x").status == 400
    with board:
        down = board.request()
    assert down.status == 503 and 'role="alert"' in down.text


def test_the_browser_is_given_a_ticket_that_works_once(shop, boss, tmp_path):
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$1" > {tmp_path}/given\n')
    browser.chmod(0o700)
    board = ServedBoard.__new__(ServedBoard)
    board.process = boss.with_env(BROWSER=browser).spawn("tablero")
    with board:
        board.host, board.root = re.match(r"http://(.*?)(/.*)", board.process.stdout.readline().decode()).groups()
        while not (tmp_path / "given").exists() or not (given := (tmp_path / "given").read_text().strip()):
            time.sleep(0.05)
        ticket = given.partition(board.host)[2]
        assert ticket != board.root and board.request(root=ticket).headers["Location"] == board.root
        assert board.request(root=ticket).status == 403


def test_one_file_has_the_inbox_and_the_board_and_nothing_that_leads_out(morning, boss, tmp_path):
    assert boss("tablero --como ana --html", tmp_path / "page.html") == {"fichero": str(tmp_path / "page.html")}
    page = (tmp_path / "page.html").read_text()
    assert all(each in page for each in ("Drop orders_old", "First coat done", "waits for drop"))
    assert re.findall(r"<form|<script|href=|src=|url\(", page) == []
    boss.fails(2, "tablero --html", tmp_path / "no/page.html")


def test_work_in_review_is_marked_until_it_is_merged_and_then_if_it_is_reverted(board, boss, tmp_path):
    def chips(page):
        time.sleep(1)
        return set(re.findall(r'chip \w+">(in review|reverted)<', board.request(page).text))

    repo = Checkout.new(tmp_path / "shop")
    repo.git("checkout", "-b", "topic")
    boss.at(repo.path)("reservar --nuevo Tax")
    repo.commit("Work", "tax.py")
    boss.at(repo.path)("cerrar --resultado 'Added rates'")
    assert chips("board") == chips("node?nodo=tax") == {"in review"}
    repo.git("checkout", "main")
    repo.git("merge", "topic")
    assert chips("board") == set()
    repo.git("revert", "--no-edit", "HEAD")
    assert chips("board") == chips("search?q=rates") == {"reverted"}
