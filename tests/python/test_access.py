"""Tokens and TLS in both clients, against the real server."""

import os
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.certificates import Authority, openssl
from tests.e2e.support.samples import ramp
from tests.e2e.support.server import PATIENCE_SECONDS, Server
from tests.e2e.support.wire import MIB

pytestmark = pytest.mark.parametrize("transport", ["shared", "grpc"])

TOKEN = "s3cret+/#=="


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pems")
    ours, theirs = Authority(folder, "ours"), Authority(folder, "theirs")
    client, stranger = ours.issue("client"), theirs.issue("stranger")
    return SimpleNamespace(folder=folder, ours=ours, theirs=theirs, me=client, stranger=stranger)


@pytest.fixture(scope="module")
def servers(binary, pems):
    (pems.folder / "tokens").write_text(TOKEN)
    tls = pems.ours.issue("server").server_flags
    flags = {
        "plain": (),
        "tokens": ("--token-file", pems.folder / "tokens"),
        "tls": tls,
        "mutual": (*tls, "--tls-client-ca", pems.ours.cert),
        "elsewhere": pems.ours.issue("elsewhere", "DNS:elsewhere.invalid").server_flags,
    }
    with ExitStack() as stack:
        yield {name: stack.enter_context(Server(binary, *each)) for name, each in flags.items()}


@pytest.fixture(autouse=True)
def no_token_variable(monkeypatch):
    monkeypatch.delenv("OPKILN_TOKEN", raising=False)


def each_kind_of_call(client):
    return [lambda: client.run("Neg", 1), lambda: client.run("Neg", ramp(8 * MIB)), client.status]


FORMS = {
    "path": lambda path: path,
    "path as text": str,
    "bytes": lambda path: path.read_bytes(),
    "text": lambda path: path.read_text(),
    "CRLF": lambda path: path.read_text().replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda path: path.read_text().encode("utf-16"),
    "indented": lambda path: f"# Für CI\n{path.read_text()}".replace("\n", "\n\n  ").encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_mutual_tls_takes_pem_in_every_form(servers, pems, open_client, wait, form):
    files = {"root_cert": pems.ours.cert, **pems.me.client_options}
    client = open_client(servers["mutual"], **{k: FORMS[form](v) for k, v in files.items()})
    assert wait(client.run("Neg", 1)) == -1


def test_one_file_may_hold_several_authorities_or_a_key_too(servers, pems, open_client, wait):
    roots = pems.theirs.cert.read_bytes() + pems.ours.cert.read_bytes()
    both = pems.me.key.read_bytes() + pems.me.cert.read_bytes()
    client, x = open_client(servers["mutual"], root_cert=roots, client_cert=both), ramp(8 * MIB)
    assert_same(wait(client.run("Neg", x)), -x)


@pytest.mark.usefixtures("transport")
def test_tls_alone_trusts_the_default_authorities(servers, pems):
    script = (
        f"import opkiln; print(opkiln.connect('{servers['tls'].address}', tls=True).run('Neg', 1))"
    )
    variables = os.environ | {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": str(pems.ours.cert)}
    command = [sys.executable, "-c", script]
    assert subprocess.check_output(command, env=variables, timeout=PATIENCE_SECONDS) == b"-1\n"


MISMATCHES = {
    "no TLS": ("tls", lambda _: {}, "if it uses TLS, give root_cert"),
    "needless TLS": ("plain", lambda _: {"tls": True}, "not (seem to )?use TLS"),
    "public roots": ("tls", lambda _: {"tls": True}, "not trusted; give the authority"),
    "another root": ("tls", lambda p: {"root_cert": p.theirs.cert}, "not trusted"),
    "another host": ("elsewhere", lambda p: {"root_cert": p.ours.cert}, "another host name"),
    "no client_cert": ("mutual", lambda p: {"root_cert": p.ours.cert}, "may want client_cert"),
    "a stranger": (
        "mutual",
        lambda p: {"root_cert": p.ours.cert, **p.stranger.client_options},
        "may not trust client_cert",
    ),
    "another's key": (
        "mutual",
        lambda p: {"client_cert": p.me.cert, "client_key": p.stranger.key},
        "client_key is not the key of client_cert",
    ),
}


@pytest.mark.parametrize("mismatch", MISMATCHES)
def test_a_failed_handshake_names_its_likely_cause(servers, pems, open_client, wait, mismatch):
    server, options, cause = MISMATCHES[mismatch]
    # A retry would hang the test.
    client = open_client(servers[server], retry_seconds=float("inf"), **options(pems))
    for call in each_kind_of_call(client):
        with fails("UNAVAILABLE") as caught:
            wait(call())
        caught.match(cause)


def test_unusable_options_are_refused_by_name_and_show_no_secret(servers, pems, open_client):
    cert, key = pems.me.cert, pems.me.key
    for old_style in ("", "-traditional"):
        openssl(pems.folder, f"pkey -in {key} -aes128 -passout pass:x {old_style} -out locked")
        with fails("INVALID_ARGUMENT", "client_key holds no PEM private key without a password"):
            open_client(servers["mutual"], client_cert=cert, client_key=pems.folder / "locked")
    for options, message in [
        ({"root_cert": pems.folder / "absent"}, "cannot read root_cert"),
        ({"root_cert": b""}, "root_cert holds no PEM certificate"),
        ({"client_cert": key.read_text(), "client_key": cert}, "client_cert holds no PEM cert"),
        ({"client_cert": cert}, "client_key is missing"),
        ({"client_key": key}, "client_key needs client_cert"),
        ({"token": "s3cret\nmore"}, "token is not"),
        ({"token": "Bearer s3cret"}, "token is not"),
        ({"token": "s3creté"}, "token is not"),
        ({"retry_seconds": -1}, "retry_seconds"),
    ]:
        with fails("INVALID_ARGUMENT", message) as caught:
            open_client(servers["mutual"], **options)
        assert "s3cret" not in caught.value.message
        assert key.read_text().splitlines()[1] not in caught.value.message


def test_a_port_too_high_does_not_wrap_around(servers, open_client):
    host, port = servers["plain"].address.split(":")
    with fails("INVALID_ARGUMENT", "over 65535"):
        open_client(SimpleNamespace(address=f"{host}:{int(port) + 65536}"))


@pytest.mark.parametrize(
    ("token", "variable"), [(TOKEN, "old"), (f"\ufeff{TOKEN}\r\n", ""), (None, f"{TOKEN}\n")]
)
def test_the_token_is_the_arguments_or_else_the_variables(  # noqa: PLR0913, PLR0917
    servers, open_client, wait, monkeypatch, token, variable
):
    monkeypatch.setenv("OPKILN_TOKEN", variable)
    client = open_client(servers["tokens"], token=token)
    handle = wait(client.upload(1))
    assert wait(client.compile("Neg", handle)).outputs
    assert wait(handle.numpy()) == 1
    wait(handle.free())


@pytest.mark.parametrize(("token", "cause"), [(None, "needs a token"), ("old", "is unknown")])
def test_a_refused_token_is_never_mistaken_for_a_broken_stream(
    servers, open_client, wait, token, cause
):
    # The refusal races with the client's writes.
    client = open_client(servers["tokens"], token=token, retry_seconds=0)
    for call in 20 * each_kind_of_call(client):
        with fails("UNAUTHENTICATED", cause):
            wait(call())
