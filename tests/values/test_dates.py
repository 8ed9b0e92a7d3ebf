from datetime import datetime

import pytest

import telar

NOW = datetime(2026, 12, 25, 9, 0)  # 10:00 in Madrid


@pytest.fixture(autouse=True)
def madrid(monkeypatch):
    monkeypatch.setenv("TELAR_ZONA", "Europe/Madrid")


@pytest.mark.parametrize(
    ("text", "utc"),
    [
        ("2027-01-02", "2027-01-02 22:59:59"),
        ("02/01/2027", "2027-01-02 22:59:59"),
        ("2/7/2027 9:30", "2027-07-02 07:30:00"),
        ("2027-01-02T10:00:00-05:00", "2027-01-02 15:00:00"),
        ("2027-01-02T10:00:00.123456789Z", "2027-01-02 10:00:00.123456"),
        ("20270102T100000Z", "2027-01-02 10:00:00"),
        ("hoy", "2026-12-25 22:59:59"),
        ("MAÑANA", "2026-12-26 22:59:59"),
        ("manana 5:00 pm", "2026-12-26 16:00:00"),
        ("17:00", "2026-12-25 16:00:00"),
        ("90s", "2026-12-25 09:01:30"),
        ("30m", "2026-12-25 09:30:00"),
        ("7d", "2027-01-01 09:00:00"),
    ],
)
def test_a_deadline(text, utc):
    assert str(telar.parse_moment(text, NOW)) == utc


@pytest.mark.parametrize(
    "text", ["", "12/25/2026", "31/02/2027", "1/2/27", "25:00", "soon", "-1d", "9" * 30 + "d", "5"]
)
def test_what_is_no_date_is_refused(text):
    with pytest.raises(telar.BadInput):
        telar.parse_moment(text, NOW)


@pytest.mark.parametrize(
    ("hour", "minute", "end"), [(9, 0, "16:00"), (15, 0, "16:00"), (15, 1, "19:01"), (18, 0, "22:00")]
)
def test_a_lease_runs_to_five_or_for_four_hours(hour, minute, end):
    assert f"{telar.lease_end(None, NOW.replace(hour=hour, minute=minute)):%H:%M}" == end


def test_repeats_keep_their_day_and_their_local_hour():
    anchor = datetime(2027, 1, 31, 8)  # 09:00 in winter
    february = telar.next_occurrence(anchor, "mes", anchor)
    assert (february, telar.next_occurrence(anchor, "mes", february)) == (
        datetime(2027, 2, 28, 8),
        datetime(2027, 3, 31, 7),
    )
    assert telar.next_occurrence(anchor, "dia", datetime(2027, 7, 1, 12)) == datetime(2027, 7, 2, 7)


def test_times_are_shown_in_the_users_zone(boss):
    boss("nuevo trabajo a --vence '2030-01-01 12:00'")
    assert boss.with_env(TELAR_ZONA="America/Bogota")("ver a")["vence"] == "2030-01-01T07:00:00-05:00"
    boss.with_env(TELAR_ZONA="Mars/Olympus").fails(2, "nuevo trabajo b")
    assert boss.queue() == ["a"]
