"""Whatever characters a password has, it is found where the syntax says that it is one."""

import json
import random
import string

import pytest

import telar

ALPHABETS = [
    string.ascii_letters + string.digits + string.punctuation,
    string.ascii_letters + string.digits + "!@#$%^&*",
    string.ascii_letters,
]
PLACES = {
    "single quotes": "X_PASSWORD='{}' ./run".format,
    "double quotes": 'export DB_PASSWORD="{}"'.format,
    "bare": "DB_PASSWORD={}".format,
    "code": "connect(user='app', password = '{}')".format,
    "URL": "postgres://app:{}@db.example.com:5432/shop".format,
    "JSON": lambda password: json.dumps({"user": "app", "password": password}),
    "YAML": "db:\n  password: {}\n  user: app".format,
    "quoted YAML": "db:\n  password: '{}'\n  user: app".format,
    "XML": "<server><password>{}</password></server>".format,
    "XML attribute": '<add key="DbPassword" value="{}"/>'.format,
    "SQL": "CREATE USER app IDENTIFIED BY '{}';".format,
    "handover": '__Password__: "{}"'.format,
}


def pieces_of(password):
    return [password[at : at + 5] for at in range(len(password) - 4)]


@pytest.mark.parametrize("alphabet", ALPHABETS, ids=["punctuation", "symbols", "letters"])
@pytest.mark.parametrize("place", PLACES)
def test_at_least_99_in_100_are_blanked(place, alphabet):
    chance = random.Random(7)
    missed = []
    for _ in range(1000):
        password = "".join(chance.choices(alphabet, k=chance.randint(8, 24)))
        text = PLACES[place](password)
        left = telar.with_blanks(text, [found for found in telar.credentials_in(text) if found.is_sure])
        if any(piece in left for piece in pieces_of(password)):
            missed.append(left)
    assert len(missed) <= 10, missed
