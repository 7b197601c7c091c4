"""What holds for a client of one server holds through the proxy."""

import socket

import grpc
import numpy as np
import pytest

import opkiln
from tests.deploy.support.fleet import Fleet, Proxy, host_of, needs_haproxy_3_2
from tests.e2e.support.certificates import Authority
from tests.e2e.support.server import PATIENCE_SECONDS, Server, wait_until
from tests.e2e.support.wire import MIB, Wire, outer_sum

TOKEN = "0123456789abcdef0123456789abcdef"


@pytest.fixture
def fleet(binary):
    """One replica, so that all clients meet on it."""
    with Fleet(binary) as started:
        started.add_replica()
        yield started


def test_tensors_far_larger_than_the_buffers_pass_each_way(proxy, connect):
    kiln, x = connect(proxy), np.arange(8 * MIB, dtype=np.int32)
    assert np.array_equal(kiln.upload(x).numpy(), x)


EMPTY_SETTINGS = bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])


def http2_request(headers):
    """The start of a connection whose first request has these headers, which are all short."""
    block = b"".join(
        b"\0" + bytes([len(name)]) + name.encode() + bytes([len(value)]) + value.encode()
        for name, value in headers.items()
    )
    frame = len(block).to_bytes(3) + bytes([1, 5, 0, 0, 0, 1]) + block
    return b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + EMPTY_SETTINGS + frame


def test_a_replica_gets_no_header_that_it_does_not_read(binary, cleanup):
    # A socket stands in for the replica's gRPC port, and HAProxy sends it headers as plain text.
    fleet = cleanup(Fleet(binary))
    host = fleet.new_host()
    port = cleanup(socket.create_server((host, 50051)))
    port.settimeout(PATIENCE_SECONDS)
    cleanup(Server(binary, "--metrics", f"{host}:9464"))
    fleet.dns.records["opkiln"].append(host)
    proxy = cleanup(Proxy(fleet.new_host(), fleet.dns))
    wait_until(lambda: proxy.hosts_in_service("least_busy"))

    request = {":method": "POST", ":scheme": "http", ":path": "/a/b", ":authority": "kiln"}
    dropped = {"grpclb_client_stats": "dropped-1", "x-grpc-timeout": "dropped-2"}
    kept = {"grpc-timeout": "77S", "authorization": "Bearer kept", "x-request-id": "last"}
    kept |= {"triton_grpc_error": "triton's"}
    client = cleanup(socket.create_connection((host_of(proxy), 50051)))
    client.sendall(http2_request(request | dropped | kept))
    replica, seen = cleanup(port.accept()[0]), b""
    replica.settimeout(PATIENCE_SECONDS)
    replica.sendall(EMPTY_SETTINGS)
    while b"opkiln-half-duplex" not in seen:
        seen += replica.recv(1 << 16) or pytest.fail(f"the proxy hung up after {seen}")
    assert [value for value in (dropped | kept).values() if value.encode() in seen] == [
        *kept.values()
    ]


def test_errors_keep_their_code_and_message(proxy, connect, cleanup):
    for call in (connect(proxy).run, cleanup(Wire(proxy)).execute):
        with pytest.raises(opkiln.Error, match="did you mean") as failure:
            call("Sofmax")
        assert failure.value.code == grpc.StatusCode.NOT_FOUND


@needs_haproxy_3_2
def test_a_stream_that_the_replica_ends_keeps_its_status(proxy, cleanup):
    stream = cleanup(Wire(proxy)).stream()
    stream.send_bytes(b"\xff")
    assert stream.read_to_end().code == grpc.StatusCode.INVALID_ARGUMENT


@pytest.fixture
def guarded(binary, cleanup, tmp_path):
    """A proxy whose replica demands TOKEN."""
    (tmp_path / "tokens").write_text(TOKEN)
    fleet = cleanup(Fleet(binary))
    fleet.add_replica("--token-file", tmp_path / "tokens")
    return fleet.add_proxy()


def test_a_token_reaches_the_replica(guarded, connect, cleanup):
    assert connect(guarded, token=TOKEN).run("Neg", np.int32([1])).tolist() == [-1]
    with pytest.raises(opkiln.Error) as failure:
        cleanup(Wire(guarded)).status()
    assert failure.value.code == grpc.StatusCode.UNAUTHENTICATED


@needs_haproxy_3_2
def test_a_stream_with_a_wrong_token_is_told_so(guarded, connect):
    with pytest.raises(opkiln.Error, match="token is unknown"):
        connect(guarded, token=TOKEN[::-1], retry_seconds=0).run("Neg", np.int32([1]))


@pytest.mark.parametrize("leave", [lambda _, s: s.rpc.cancel(), lambda w, _: w.channel.close()])
def test_a_client_that_leaves_frees_its_memory(binary, cleanup, leave):
    fleet = cleanup(Fleet(binary))
    fleet.add_replica("--stall-timeout", "1h")
    wire = cleanup(Wire(fleet.add_proxy()))
    stream = wire.stream()
    stream.open(1, "Neg", np.zeros(MIB, np.int32))
    wait_until(lambda: fleet.total("opkiln_device_memory_bytes", state="used") > 0)
    leave(wire, stream)
    wait_until(lambda: fleet.total("opkiln_device_memory_bytes", state="used") == 0)


def test_a_client_that_never_reads_holds_up_no_other(fleet, proxy, cleanup):
    request, expected = outer_sum(64 * MIB)
    deaf = cleanup(Wire(proxy)).stream()
    deaf.assert_usable()
    deaf.send(1, header=request)
    deaf.read()
    other = cleanup(Wire(proxy)).stream()
    other.send(1, header=request)
    assert np.array_equal(other.finish(1).array(), expected)
    wait_until(lambda: fleet.total("opkiln_requests_in_flight") == 1)
    assert np.array_equal(deaf.finish(1).array(), expected)


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


def add_tls_proxy(fleet, authority, **variables):
    host = fleet.new_host()
    identity = authority.issue("proxy", f"IP:{host}")
    both = identity.cert.with_name("both.pem")
    both.write_bytes(identity.cert.read_bytes() + identity.key.read_bytes())
    return fleet.add_proxy(host, PROXY_TLS_PEM=both, **variables)


def is_served(proxy, **options):
    with opkiln.connect(proxy.address, retry_seconds=0, **options) as kiln:
        try:
            return kiln.run("Neg", np.int32([1])).tolist() == [-1]
        except opkiln.Error as error:
            if error.code != grpc.StatusCode.UNAVAILABLE:
                raise
            return False


def test_the_proxy_ends_tls_when_it_has_a_certificate(fleet, authority):
    proxy = add_tls_proxy(fleet, authority)
    assert is_served(proxy, root_cert=authority.cert)
    assert not is_served(proxy)


def test_the_proxy_demands_a_certificate_when_it_has_an_authority(fleet, authority, tmp_path):
    proxy = add_tls_proxy(fleet, authority, PROXY_TLS_CLIENT_CA=authority.cert)
    known, unknown = authority.issue("client"), Authority(tmp_path, "other").issue("client")
    assert is_served(proxy, root_cert=authority.cert, **known.client_options)
    assert not is_served(proxy, root_cert=authority.cert, **unknown.client_options)
    assert not is_served(proxy, root_cert=authority.cert)
