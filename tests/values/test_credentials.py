"""What is a credential by its look, and what only speaks of one."""

import pytest

import telar

X = "a1B2c3D4e5"
BODY = "MIIEowIBAAKCAQEA7bq2MIIEowIBAAKCAQEA7bq2"
SHAPES = [
    *(f"ghp_{X * 4}", f"github_pat_{X * 3}", f"glpat-{X * 2}", f"sk_live_{X * 3}", f"AIza{X * 4}", f"npm_{X * 4}"),
    *("ASIA" + "AB12" * 4, f"pypi-AgE{X * 4}", f"hf_{X * 4}", f"eyJ{X}.eyJ{X}.{X}", f"sk-ant-api03-{X * 4}"),
    f"-----BEGIN RSA PRIVATE KEY-----\n{BODY}\nabc=\n-----END RSA PRIVATE KEY-----",
    f"-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\n\n{BODY}",
    f"-----BEGIN PRIVATE KEY-----\\n{BODY}\\nabc\\n-----END PRIVATE KEY-----",
]
PLACES = [
    *("DB_PASS={}", "PGPASSWORD={} psql", "--password {}", '{{"password": "{}"}}', "postgres://app:{}@db/shop"),
    *("mysql -u app -p{} shop", "curl -su app:{} localhost", "sshpass -p {} ssh a"),
    *("**Password:** {}", "Password: **{}**", "**password**: `{}`", "password `{}`", "| password | {} |"),
    "| User | Password |\n|---|---|\n| admin | `{}` |",
    *("the password is {}.", "The password for the staging admin is **{}**, I think", "I set the password to {}"),
    "la contraseña es {}",
]
INNOCENT = [
    *("Parse token: identifier followed by a colon", "Password: must be 12 characters", "reset the password policy"),
    *("the password is expired.", "the password is sha256-hashed", "password: required", "token is invalid_grant2"),
    *("password=$DB_PASSWORD", "password: <password>", "token: ${{ secrets.GITHUB_TOKEN }}", "password: DB_PASSWORD_2"),
    *("password = os.environ['PW1']", "password: self.password", "password: str | None", "max_tokens: 409600"),
    *("postgres://user:password@host/db", "amqp://guest:guest@mq", "PWD=/home/a1/b", "--- PASS: TestFoo123Bar (0s)"),
    *("mysql -u app -p shop", "mysql -h db -P3306", 'mysql -p"$PW"', "curl -u app:$TOKEN x", "sshpass -p $PW ssh a"),
    *("npm_config_cache is set", "Bearer tokens expire", "bypass=always", "ghp_" + "x" * 36),
    *("Pass the password to psycopg2", "The password is wrong!", "CI pass: ubuntu22", "Pass: python311 and node20"),
    *(
        "connect(password=pw, host=db)",
        "password = getpass()",
        'password: "{{ vault_db_password }}"',
        "password: !vault |",
    ),
    *("Password=$PW;Database=shop", "(with `password=${PW}`)", 'PASSWORD="$(pass show db)"', "PASSWORD=$(cat /run/pw)"),
    *("http://localhost:8080/@scope/pkg", "postgres://app:${DB_PASSWORD}@db", "<password>${env.PW}</password>"),
    *("IDENTIFIED BY '<password>'", '"password": "Enter your password"', 'password=""', "if password==given:"),
    *("the password psycopg2 expects", "password: userPassword", "DB_PASSWORD=[tachado]"),
    "-----BEGIN RSA PRIVATE KEY-----\n[...]\n-----END RSA PRIVATE KEY-----",
]


def without_the_sure_ones(text):
    return telar.with_blanks(text, [found for found in telar.credentials_in(text) if found.is_sure])


@pytest.mark.parametrize("token", SHAPES)
def test_a_known_shape_goes_whole_and_the_text_round_it_stays(token):
    assert without_the_sure_ones(f"Use ({token}), then go") == "Use ([tachado]), then go"


@pytest.mark.parametrize("place", PLACES)
def test_a_password_goes_wherever_a_model_puts_it(place):
    for password in ("hunter22", "Tr0ub4dor&3", "P@ssword!", "correct-horse-battery-staple"):
        assert without_the_sure_ones(place.format(password)) == place.format("[tachado]")


@pytest.mark.parametrize(
    "text",
    ["AWS_SECRET_ACCESS_KEY: {}", "export GITHUB_TOKEN={}", "api_key = '{}'", "Authorization: Bearer {}"],
)
def test_a_key_goes_after_its_name(text):
    assert without_the_sure_ones(text.format("wJalrXUtnFEMI/K7MDENG/bPxRfiCYzKEY")) == text.format("[tachado]")


@pytest.mark.parametrize("text", INNOCENT)
def test_talk_of_passwords_is_none(text):
    assert telar.credentials_in(text) == []


@pytest.mark.parametrize("text", ["the password is sunshine.", "Password: sunshine", "password = sunshine"])
def test_a_plain_word_in_a_passwords_place_is_only_suspected(text):
    assert [(text[found.start : found.end], found.is_sure) for found in telar.credentials_in(text)] == [
        ("sunshine", False)
    ]


@pytest.mark.parametrize(
    "place",
    [
        "password={}",
        "password: {}",
        "password: `{}` for now",
        "mysqldump '-p{}' shop",
        "redis-cli -a {} ping",
        "docker login -u ana -p {}",
    ],
)
def test_a_plain_word_is_a_password_where_the_syntax_says_so(place):
    assert without_the_sure_ones(place.format("sunshine")) == place.format("[tachado]")
