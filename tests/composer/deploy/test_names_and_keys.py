import re
import ssl
import time

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from composer.deploy.keys import DAY, ensure_keys
from composer.deploy.names import legal_names, solution_name
from composer.folders import home_of

ACCEPTED = st.from_regex(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}(\.[0-9]{1,3})?", fullmatch=True)
ALIKE = st.from_regex(r"[aA0]{1,2}[_.-]{0,2}[0]?", fullmatch=True)


@given(st.sets(ACCEPTED | ALIKE, max_size=12), st.from_regex(r"[A-Za-z0-9][A-Za-z0-9_. -]{0,62}", fullmatch=True))
@example({"grade.0", "grade-0", "grade_0", "localhost", "x" * 63, "x" * 62, "1", "c-1"}, "a" * 63)
def test_every_accepted_name_becomes_a_legal_and_distinct_one(members, solution):
    names = legal_names(members)

    assert len(set(names.values())) == len(members)
    assert "localhost" not in names.values()
    for name in names.values():
        assert re.fullmatch(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", f"{solution_name(solution)}-{name}-12345678")
        assert re.fullmatch(r"[a-z]([a-z0-9-]*[a-z0-9])?", name)


def test_plain_names_stay_plain():
    assert legal_names(["days", "Hot_Days", "grade.1"]) == {
        "days": "days",
        "Hot_Days": "hot-days",
        "grade.1": "grade-1",
    }


def shake_hands(server_keys, client_keys, host="member.composer"):
    ends, pipes = [], (ssl.MemoryBIO(), ssl.MemoryBIO())
    for folder, protocol in ((client_keys, ssl.PROTOCOL_TLS_CLIENT), (server_keys, ssl.PROTOCOL_TLS_SERVER)):
        context = ssl.SSLContext(protocol)
        context.verify_mode, context.verify_flags = ssl.CERT_REQUIRED, ssl.VERIFY_X509_STRICT
        context.load_verify_locations(server_keys / "ca.pem")
        context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
        serves = protocol == ssl.PROTOCOL_TLS_SERVER
        ends.append(context.wrap_bio(*(pipes[::-1] if serves else pipes), serves, None if serves else host))
    for end in ends:
        with pytest.raises(ssl.SSLWantReadError):
            end.do_handshake()
    for end in ends:
        end.do_handshake()


def test_members_and_clients_are_accepted_and_strangers_are_not(tmp_path):
    ours, theirs = ensure_keys(tmp_path / "ours", ["grade"]), ensure_keys(tmp_path / "theirs")

    shake_hands(ours.member, ours.member)
    for host in ("localhost", "127.0.0.1", "grade"):
        shake_hands(ours.member, ours.client, host)
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(ours.member, theirs.client)
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(ours.client, ours.member)
    assert sorted(path.name for path in ours.member.iterdir()) == ["ca.pem", "cert.pem", "key.pem"]
    assert not [path for path in (ours.folder, *ours.folder.rglob("*key*")) if path.stat().st_mode & 0o077]


def test_certificates_are_renewed_long_before_they_expire_under_the_same_authority(tmp_path):
    def contents(keys):
        return (keys.member / "ca.pem").read_bytes(), (keys.member / "cert.pem").read_bytes()

    authority, old = contents(ensure_keys(tmp_path, now=time.time() - 400 * DAY))
    same_authority, new = contents(ensure_keys(tmp_path))

    assert (same_authority, new != old) == (authority, True)
    assert contents(ensure_keys(tmp_path)) == (authority, new)


def test_renewing_replaces_the_authority(project):
    keys = ensure_keys(home_of(project.write("solution.json", "{}")), ["grade"])
    authority = (keys.client / "ca.pem").read_bytes()

    assert project.compose("keys", "solution.json").stdout.strip() == str(keys.client)
    assert (keys.client / "ca.pem").read_bytes() == authority
    project.compose("keys", "solution.json", "--renew")

    assert (keys.client / "ca.pem").read_bytes() != authority
    shake_hands(keys.member, keys.client, "grade")
