import json
import re
from urllib.parse import quote, quote_plus

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker_runtime.system.secrets import Mask, masked, secrets_in, without_secrets

SPELLINGS = [
    quote,
    quote_plus,
    lambda text: quote(text, safe=""),
    lambda text: re.sub("%..", lambda escape: escape[0].lower(), quote_plus(text)),
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1].replace("/", "\\/"),
    lambda text: repr(text)[1:-1],
    lambda text: repr(text.encode())[2:-1],
]


@given(st.text("aZ0 +%41/\\\"'&=\n\tüß€😀", min_size=2), st.lists(st.sampled_from(SPELLINGS), max_size=3))
def test_a_secret_is_hidden_in_any_spelling_and_the_rest_stays(tail, spellings):
    spelled = secret = f"s3{tail}t"
    for spell in spellings:
        spelled = spell(spelled)
    text = "é%20\\u00e9 <{0}> a+b <{0}>"
    assert masked(text.format(spelled), [Mask.of("TOKEN", secret)]) == text.format("${TOKEN}")


def test_a_whole_url_goes_before_its_password_and_no_mask_holds_its_value():
    masks = [Mask.of("DB", "hunter22"), Mask.of("DB", "pg://u:hunter22@db")]
    assert masked("pg://u:hunter22@db: hunter22 is wrong", masks) == "${DB}: ${DB} is wrong"
    assert b"hunter22" not in msgspec.msgpack.encode(masks)


@pytest.mark.parametrize(
    ("settings", "value", "secrets"),
    [
        ({"token": "${V}"}, "abcd", {"abcd"}),
        ({"headers": {"Authorization": "Bearer ${V}"}}, "abcd", {"abcd"}),
        ({"config": {"sasl.password": "${V}"}}, "abcd", {"abcd"}),
        ({"url": "mysql://me:${V}@${HOST}/shop"}, "abcd", {"abcd"}),
        ({"url": "https://shop.example/?api_key=${V}"}, "abcd", {"abcd"}),
        ({"url": "${V}"}, "postgresql://me:p%40ss/w@rd@db:5432/shop", {"p%40ss/w@rd", "p@ss/w@rd"}),
        ({"url": "${V}"}, "jdbc:mysql://db:3306/shop?user=me&password=abcd", {"abcd"}),
        ({"table": "${V}", "author": "${V}"}, "orders", set()),
    ],
)
def test_which_values_are_secrets(settings, value, secrets):
    assert {secret for _, secret in secrets_in(settings, {"V": value, "HOST": "db"})} == secrets


def test_settings_without_their_secrets():
    settings = {"url": "https://me:pw@shop.example:8/a?day=1&token=x", "headers": {"X-Api-Key": "k", "Accept": "*"}}
    assert without_secrets(settings) == {"url": "https://shop.example:8/a?day=1", "headers": {"Accept": "*"}}


def test_no_log_or_cause_of_a_run_shows_a_secret_and_the_payload_stays_exact(project):
    project.write(
        "bricks.py",
        """
        import json
        from urllib.parse import urlencode, urlsplit

        def cases():
            yield from range(4)

        def call(case, token, url):
            texts = [urlencode({"key": token}), json.dumps(token), urlsplit(url).password]
            if case < 3:
                raise ValueError(texts[case])
            return {"token": token, "url": url}

        def later(request, mended=False):
            if not mended:
                raise ValueError(f"cannot send {request}")
            return request
        """,
    )
    components = {name: {"brick": f"bricks.py:{name}"} for name in ("cases", "call", "later")}
    components["call"]["options"] = {"token": "${TOKEN}", "url": "${DB}"}
    components["out"] = {"sink": "jsonl", "path": "out.jsonl"}
    project.solution(components, ["cases -> call -> later -> out"])
    env = {"TOKEN": "S3CRET pä", "DB": "postgresql://u:S3CRETpw@db.invalid/shop"}

    assert "S3CRET" not in project.compose("run", "solution.json", env=env, expect=3).stderr
    letters = [*project.jsonl("dead-letters/call.jsonl"), *project.jsonl("dead-letters/later.jsonl")]
    assert [letter["cause"].removeprefix("ValueError: ") for letter in letters] == [
        "key=${TOKEN}",
        '"${TOKEN}"',
        "${DB}",
        "cannot send {'token': '${TOKEN}', 'url': 'postgresql://u:${DB}@db.invalid/shop'}",
    ]
    assert not [letter for letter in letters if "S3CRET" in letter["traceback"]]

    components["later"]["options"] = {"mended": True}
    project.solution(components, ["cases -> call -> later -> out"])
    assert "S3CRET" not in project.compose("replay", "solution.json", env=env, expect=3).stderr
    assert project.jsonl("out.jsonl") == [{"token": env["TOKEN"], "url": env["DB"]}]
