"""Who may call the server: tokens, TLS and mutual TLS, and their files changing under it."""

import itertools
import queue
import socket
import ssl
import subprocess

import grpc
import numpy as np
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_reflection.v1alpha import reflection_pb2
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import opkiln
from opkiln.v1 import kiln_pb2 as pb
from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.certificates import Authority, openssl
from tests.e2e.support.reflection import list_services
from tests.e2e.support.samples import ramp
from tests.e2e.support.server import PATIENCE_SECONDS, wait_until
from tests.e2e.support.wire import MIB, header, inline

HEALTH_CHECKS = {
    "/grpc.health.v1.Health/Check",
    "/grpc.health.v1.Health/Watch",
    "/inference.GRPCInferenceService/ServerLive",
    "/inference.GRPCInferenceService/ServerReady",
}
STATUS = "/opkiln.v1.Kiln/GetStatus"
# For streams, a message that gets one answer.
STREAM_REQUESTS = {
    "/opkiln.v1.Kiln/ExecuteStream": lambda number: pb.StreamRequest(
        call_id=number, header=header("Neg", inline(np.int8([1])))
    ).SerializeToString(),
    "/inference.GRPCInferenceService/ModelStreamInfer": lambda _: b"",
    **{
        f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo": lambda _: (
            reflection_pb2.ServerReflectionRequest(list_services="*").SerializeToString()
        )
        for version in ("v1", "v1alpha")
    },
}


def every_rpc(channel):
    pool = DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
    services = map(pool.FindServiceByName, list_services(channel))
    return {f"/{s.full_name}/{method.name}" for s in services for method in s.methods}


def is_refused(server, authorization, rpc=STATUS):
    """Sends an empty message, which every RPC can parse."""
    metadata = [("authorization", authorization)] if authorization else []
    with grpc.insecure_channel(server.address) as channel:
        try:
            next(channel.stream_stream(rpc)(iter([b""]), PATIENCE_SECONDS, metadata))
        except grpc.RpcError as error:
            assert error.code().name not in {"UNAVAILABLE", "UNIMPLEMENTED"}, error  # noqa: PT017
            return error.code().name == "UNAUTHENTICATED"
    return False


def accepted(server, *tokens):
    return [token for token in tokens if not is_refused(server, f"Bearer {token}")]


def answers(server, **options):
    with opkiln.connect(server.address, **options) as kiln:
        try:
            return kiln.run("Neg", 1) == -1
        except opkiln.Error as error:
            assert "failed to connect" in error.message  # noqa: PT017
            return False


def name_on_certificate(server, authority):
    """Asks with Python's own TLS, not gRPC's."""
    context = ssl.create_default_context(cafile=authority.cert)
    context.verify_flags = ssl.VERIFY_DEFAULT
    context.set_alpn_protocols(["h2"])
    host, port = server.address.split(":")
    with (
        socket.create_connection((host, port), PATIENCE_SECONDS) as plain,
        context.wrap_socket(plain, server_hostname=host) as secure,
    ):
        return secure.getpeercert()["subject"][0][0][1]


class Secrets:
    """A folder of files, and the ways in which people and tools replace them."""

    WAYS = ("overwrite", "rename", "swap_links")

    def __init__(self, folder, way):
        self.folder = folder
        self.write = getattr(self, way)
        self._versions = itertools.count()

    def overwrite(self, **texts):
        for name, text in texts.items():
            (self.folder / name).write_text(text)

    def rename(self, **texts):
        for name, text in texts.items():
            (self.folder / "new").write_text(text)
            (self.folder / "new").replace(self.folder / name)

    def swap_links(self, **texts):
        """As Kubernetes updates a mounted Secret."""
        version = self.folder / f"..{next(self._versions)}"
        version.mkdir()
        for name, text in texts.items():
            (version / name).write_text(text)
            if not (self.folder / name).is_symlink():
                (self.folder / name).symlink_to(f"..data/{name}")
        (self.folder / "..new").symlink_to(version.name)
        (self.folder / "..new").replace(self.folder / "..data")


@pytest.fixture
def tokens(tmp_path):
    (tmp_path / "tokens").write_text("alice\nbob\n")
    return tmp_path / "tokens"


@pytest.fixture
def guarded(start_server, tokens):
    return start_server("--token-file", tokens)


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


def test_every_rpc_but_health_needs_a_token(guarded, wire):
    rpcs = every_rpc(wire.channel)
    assert {STATUS, *STREAM_REQUESTS} < rpcs
    for authorization in (None, "Bearer carol"):
        assert {
            r for r in rpcs if not is_refused(guarded, authorization, r)
        } == HEALTH_CHECKS & rpcs
    assert [rpc for rpc in rpcs if is_refused(guarded, "Bearer bob", rpc)] == []


def test_only_a_whole_token_in_the_bearer_scheme_passes(guarded):
    assert accepted(guarded, "", "alic", "alicee", "Alice", "alice bob", "alice") == ["alice"]
    assert not is_refused(guarded, "bearer  alice")
    for authorization in ("alice", "Bearer", "Beareralice", "Basic alice"):
        assert is_refused(guarded, authorization)


def test_a_server_without_tokens_ignores_one(server):
    assert accepted(server, "any") == ["any"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_token_file_is_taken_as_people_save_it(start_server, tokens, encoding, newline):
    tokens.write_text("first\n\n# Für CI\n#old\n  a#b=\t# mine \nlast", encoding, newline=newline)
    server = start_server("--token-file", tokens)
    offered = accepted(server, "first", "a#b=", "last", "#old", "old", "#", "mine", "a", "")
    assert offered == ["first", "a#b=", "last"]


def test_a_handle_belongs_to_the_token_that_made_it(guarded, connect):
    alice, bob = (connect(guarded, token=token) for token in ("alice", "bob"))
    for handle in (alice.upload([1, 2]), alice.run("Abs", [-1, 2], keep=True)):
        for use in (bob.run, bob.compile):
            with fails("NOT_FOUND", "another token"):
                use("Neg", handle)
        with grpc.insecure_channel(guarded.address) as channel:
            request = pb.ReleaseRequest(handles=[handle.id]).SerializeToString()
            release = channel.unary_unary("/opkiln.v1.Kiln/Release")
            release(request, PATIENCE_SECONDS, [("authorization", "Bearer bob")])
        assert connect(guarded, token="alice").run("Neg", handle).tolist() == [-1, -2]
        handle.free()
    assert guarded.metrics().total("opkiln_device_memory_bytes", state="resident") == 0


@pytest.mark.parametrize("way", Secrets.WAYS)
def test_tokens_reload_and_handles_stay_with_theirs(start_server, connect, tmp_path, way):
    secrets = Secrets(tmp_path, way)
    secrets.write(tokens="alice\nbobby")
    server = start_server("--token-file", tmp_path / "tokens")
    handle = connect(server, token="bobby").upload(7)
    secrets.write(tokens="bobby\ncarol")
    wait_until(lambda: accepted(server, "alice", "bobby", "carol") == ["bobby", "carol"])
    assert handle.numpy() == 7
    with fails("NOT_FOUND"):
        connect(server, token="carol").run("Neg", handle)
    wait_until(lambda: "event=reloaded" in server.log())


@pytest.mark.parametrize("rpc", STREAM_REQUESTS, ids=lambda rpc: rpc.rpartition("/")[2])
def test_revoking_a_token_ends_its_open_stream(guarded, tokens, open_wire, rpc):
    outbox, method = queue.Queue(), open_wire(guarded).channel.stream_stream(rpc)
    stream = method(iter(outbox.get, None), PATIENCE_SECONDS, [("authorization", "Bearer alice")])
    outbox.put(STREAM_REQUESTS[rpc](1))
    next(stream)
    tokens.write_text("bob")
    wait_until(lambda: accepted(guarded, "alice", "bob") == ["bob"])
    outbox.put(STREAM_REQUESTS[rpc](2))
    outbox.put(None)
    with pytest.raises(grpc.RpcError, match="revoked"):
        next(stream)
    assert stream.code() == grpc.StatusCode.UNAUTHENTICATED


def test_even_the_last_token_can_be_revoked(guarded, tokens, connect):
    alice = connect(guarded, token="alice")
    assert alice.run("Neg", 1) == -1
    tokens.write_text("# alice\n")
    wait_until(lambda: not accepted(guarded, "alice", "bob", ""))
    assert is_refused(guarded, None)
    with fails("UNAUTHENTICATED", "revoked"):
        alice.run("Neg", 1)


@pytest.mark.parametrize("text", ["carol\ns3cret word\n", None], ids=["malformed", "missing"])
def test_a_bad_new_token_file_keeps_the_old_tokens_until_it_is_mended(guarded, tokens, text):
    tokens.unlink()
    if text:
        Secrets(tokens.parent, "rename").write(tokens=text)
    wait_until(lambda: ("line 2" if text else "No such file") in guarded.log())
    assert accepted(guarded, "alice", "carol") == ["alice"]
    assert "level=warning event=reload_failed" in guarded.log()
    assert "s3cret" not in guarded.log()
    tokens.write_text("carol")
    wait_until(lambda: accepted(guarded, "alice", "carol") == ["carol"])


def test_tls_carries_large_tensors_and_lets_no_plaintext_in(start_server, connect, authority):
    server, x = start_server(*authority.issue("server").server_flags), ramp(16 * MIB)
    assert not answers(server)
    kiln = connect(server, root_cert=authority.cert, shared_memory=False)
    assert_same(kiln.run("Add", x, x), x + x)
    assert name_on_certificate(server, authority) == "server"


def test_mutual_tls_admits_only_valid_certificates_of_its_authority(
    start_server, authority, tmp_path
):
    clients = Authority(tmp_path, "clients")
    server = start_server(*authority.issue("server").server_flags, "--tls-client-ca", clients.cert)
    assert not answers(server, root_cert=authority.cert)
    for identity, admitted in [
        (authority.issue("stranger"), False),
        (clients.issue("expired", expired=True), False),
        (clients.issue("client"), True),
    ]:
        assert answers(server, root_cert=authority.cert, **identity.client_options) == admitted


def test_a_client_certificate_does_not_stand_in_for_a_token(
    start_server, connect, authority, tokens
):
    identity = authority.issue("both")
    flags = "--tls-client-ca", authority.cert, "--token-file", tokens
    server = start_server(*identity.server_flags, *flags)
    options = {"root_cert": authority.cert, **identity.client_options}
    with fails("UNAUTHENTICATED"):
        connect(server, token="", **options).run("Neg", 1)
    assert answers(server, token="bob", **options)


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\r\n"), ("utf-8-sig", "\n"), ("utf-16", "\r\n")]
)
def test_pem_files_are_taken_as_people_save_them(start_server, authority, encoding, newline):
    identity, path = authority.issue("both"), authority.cert.with_name("saved")
    texts = [file.read_text() for file in (identity.key, identity.cert, authority.cert)]
    path.write_text("".join(texts).strip(), encoding, newline=newline)
    server = start_server("--tls-cert", path, "--tls-key", path, "--tls-client-ca", path)
    assert answers(server, root_cert=authority.cert, **identity.client_options)


def texts_of(identity):
    return {"cert": identity.cert.read_text(), "key": identity.key.read_text()}


@pytest.mark.parametrize("way", Secrets.WAYS)
def test_certificates_reload_and_open_connections_go_on(
    start_server, connect, authority, tmp_path, way
):
    secrets = Secrets(tmp_path, way)
    secrets.write(**texts_of(authority.issue("first")))
    server = start_server("--tls-cert", tmp_path / "cert", "--tls-key", tmp_path / "key")
    handle = connect(server, root_cert=authority.cert, shared_memory=False).upload(7)
    successor = Authority(tmp_path, "successor")
    secrets.write(**texts_of(successor.issue("second")))
    wait_until(lambda: answers(server, root_cert=successor.cert))
    assert name_on_certificate(server, successor) == "second"
    # Its client does not trust the new certificate, so it cannot have connected again.
    assert not answers(server, root_cert=authority.cert)
    assert handle.numpy() == 7


def test_the_authorities_of_clients_reload(start_server, authority, tmp_path):
    old, new = Authority(tmp_path, "old"), Authority(tmp_path, "new")
    was, now = ({"root_cert": authority.cert, **a.issue("me").client_options} for a in (old, new))
    server = start_server(*authority.issue("server").server_flags, "--tls-client-ca", old.cert)
    assert (answers(server, **was), answers(server, **now)) == (True, False)
    new.cert.replace(old.cert)
    wait_until(lambda: answers(server, **now))
    assert not answers(server, **was)


def cut_short(pem):
    return pem[: len(pem) // 2]


# The change to good files, given their texts and another identity's; and the server's complaint.
DAMAGE = {
    "another's key": (lambda _, other: {"key": other["key"]}, "--tls-key is not the key"),
    "a cut certificate": (lambda own, _: {"cert": cut_short(own["cert"])}, "--tls-cert"),
    "a cut chain": (
        lambda own, other: {"cert": own["cert"] + cut_short(other["cert"])},
        "--tls-cert",
    ),
    "a certificate for a key": (lambda own, _: {"key": own["cert"]}, "--tls-key"),
    "no authority": (lambda *_: {"ca": ""}, "--tls-client-ca"),
    "a cut list of authorities": (
        lambda own, other: {"ca": other["cert"] + cut_short(own["cert"])},
        "--tls-client-ca",
    ),
}


def failed_start(binary, *flags):
    command = [binary, "serve", "--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0", *flags]
    command += ["--cache-dir", "off"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        if ready := process.stdout.readline():
            process.kill()
        assert not ready
        assert process.wait() in {1, 2}
        return process.stderr.read().decode()


@pytest.mark.parametrize("damage", DAMAGE)
def test_bad_certificates_keep_the_old_ones_and_stop_a_start(
    binary, start_server, authority, tmp_path, damage
):
    secrets, identity = Secrets(tmp_path, "rename"), authority.issue("good")
    secrets.write(**texts_of(identity), ca=authority.cert.read_text())
    flags = ["--tls-cert", tmp_path / "cert", "--tls-key", tmp_path / "key"]
    flags += ["--tls-client-ca", tmp_path / "ca"]
    server, (change, cause) = start_server(*flags), DAMAGE[damage]

    secrets.write(**change(texts_of(identity), texts_of(authority.issue("other"))))

    wait_until(lambda: "event=reload" in server.log())
    assert "level=warning event=reload_failed" in server.log()
    assert cause in server.log()
    assert answers(server, root_cert=authority.cert, **identity.client_options)
    assert not answers(server, root_cert=authority.cert)
    assert cause in failed_start(binary, *flags)


def test_a_certificate_that_no_client_could_accept_stops_a_start(binary, authority, tmp_path):
    expired = authority.issue("expired", expired=True)
    assert "--tls-cert has expired" in failed_start(binary, *expired.server_flags)
    openssl(tmp_path, "req -x509 -newkey rsa:512 -nodes -subj /CN=weak -keyout key -out cert")
    weak = "--tls-cert", tmp_path / "cert", "--tls-key", tmp_path / "key"
    assert "key too small" in failed_start(binary, *weak)


def test_incomplete_settings_stop_a_start_by_name(binary, authority, tmp_path):
    identity = authority.issue("server")
    openssl(tmp_path, f"pkey -in {identity.key} -aes128 -passout pass:x -out locked")
    Secrets(tmp_path, "overwrite").write(empty="# nobody\n", spaced="Bearer s3cret\n")
    for flags, cause in [
        (["--tls-cert", identity.cert], "--tls-key"),
        (["--tls-key", identity.key], "--tls-cert"),
        (["--tls-client-ca", authority.cert], "--tls-cert"),
        (["--tls-cert", identity.cert, "--tls-key", tmp_path / "locked"], "password"),
        (["--tls-cert", tmp_path / "absent", "--tls-key", identity.key], "absent"),
        (["--token-file", tmp_path / "absent"], "absent"),
        (["--token-file", tmp_path], "directory"),
        (["--token-file", tmp_path / "empty"], "holds no token"),
        (["--token-file", tmp_path / "spaced"], "line 1"),
    ]:
        message = failed_start(binary, *flags)
        assert cause in message
        assert "s3cret" not in message


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "0"])
def test_it_refuses_to_serve_anyone_beyond_loopback(binary, authority, host):
    # A certificate of its own says nothing of who calls.
    for flags in ([], authority.issue("server").server_flags):
        message = failed_start(binary, "--listen", f"{host}:0", "--metrics", "off", *flags)
        for remedy in ("--token-file", "--tls-client-ca", "--allow-anonymous"):
            assert remedy in message


@pytest.mark.parametrize("value", ["false", "0", "maybe"])
def test_a_variable_that_does_not_say_yes_allows_no_anonymous_callers(binary, monkeypatch, value):
    monkeypatch.setenv("OPKILN_ALLOW_ANONYMOUS", value)
    assert "anonymous" in failed_start(binary, "--listen", "0.0.0.0:0").lower()


@pytest.mark.parametrize("way", ["tokens", "certificates", "flag", "variable", "loopback"])
def test_it_listens_widely_once_access_is_settled(start_server, tokens, authority, way):
    flags = {
        "tokens": ["--token-file", tokens],
        "certificates": [*authority.issue("it").server_flags, "--tls-client-ca", authority.cert],
        "flag": ["--allow-anonymous"],
    }
    server = start_server(
        *("--listen", "127.0.0.2:0" if way == "loopback" else "0.0.0.0:0", *flags.get(way, [])),
        variables={"OPKILN_ALLOW_ANONYMOUS": "true"} if way == "variable" else {},
    )
    server.stop()
    assert ("level=warning event=no_tokens" in server.log()) == (way in {"flag", "variable"})


def test_the_token_is_checked_before_any_message_has_come(guarded, wire, open_wire):
    channel, never = open_wire(guarded).channel, queue.Queue()
    for rpc in every_rpc(wire.channel) - HEALTH_CHECKS:
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            next(channel.stream_stream(rpc)(iter(never.get, None), PATIENCE_SECONDS))
        never.put(None)
