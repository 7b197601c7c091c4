"""Connections that say nothing, or too many of them, do not stop the server."""

import http.client
import socket
import subprocess

import numpy as np
import pytest

import opkiln
from tests.e2e.support.process import descriptors, is_sanitized
from tests.e2e.support.server import PATIENCE_SECONDS, wait_until

OPEN_FILES = 128
HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
EMPTY_SETTINGS = bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])


@pytest.fixture
def cramped(start_server):
    server = start_server(wrapper=["prlimit", f"--nofile={OPEN_FILES}"])
    if is_sanitized(server.process):
        pytest.skip("the sanitizer's own checks need descriptors")
    return server


@pytest.fixture
def crowd(cleanup):
    """`crowd(address, first_bytes)` opens more connections than the server may have files."""

    def open_all(address, first_bytes=b""):
        host, port = address.split(":")
        connections = []
        for _ in range(3 * OPEN_FILES):
            connections.append(cleanup(socket.create_connection((host, port), PATIENCE_SECONDS)))
            connections[-1].send(first_bytes)
        return connections

    return open_all


def assert_serves(address):
    with opkiln.connect(address) as kiln:
        assert kiln.run("Neg", np.int32([1, -2]), timeout=PATIENCE_SECONDS).tolist() == [-1, 2]


def health_of(server):
    connection = http.client.HTTPConnection(server.metrics_address, timeout=PATIENCE_SECONDS)
    try:
        connection.request("GET", "/healthz")
        return connection.getresponse().status
    finally:
        connection.close()


def is_closed(connection):
    connection.setblocking(False)
    try:
        return connection.recv(1) == b""
    except BlockingIOError:
        return False
    except ConnectionResetError:
        return True


@pytest.mark.parametrize(
    ("port", "first_bytes"),
    [
        ("address", b""),
        ("address", HTTP2_PREFACE[:10]),
        ("metrics_address", b""),
        ("metrics_address", b"GET /healthz HTTP/1.1\r\nHost: slow\r\n"),
        ("metrics_address", b"\r\n" * 4),
        pytest.param("metrics_address", b"GET /healthz HTTP/1.1\r\nX: " + b"x" * 20_000, id="long"),
    ],
)
def test_silent_connections_give_way_to_those_that_speak(
    cramped, crowd, connect, port, first_bytes
):
    earlier = connect(cramped)
    handle = earlier.upload(np.int32([7]))
    silent = crowd(getattr(cramped, port), first_bytes)
    assert_serves(cramped.address)
    assert health_of(cramped) == 200
    assert earlier.run("Neg", handle).tolist() == [-7]
    # So neither answer waited for the silent ones to time out.
    assert not is_closed(silent[-1])
    assert is_closed(silent[0])


def test_past_the_cap_connections_are_refused_until_others_close(cramped, crowd, connect):
    earlier = connect(cramped)
    assert earlier.run("Neg", 1) == -1
    connections = crowd(cramped.address, HTTP2_PREFACE + EMPTY_SETTINGS)
    wait_until(lambda: "event=connections_refused" in cramped.log())
    assert health_of(cramped) == 200
    assert earlier.run("Abs", -1) == 1
    assert len(descriptors(cramped.process)) < OPEN_FILES
    for connection in connections:
        connection.close()
    wait_until(lambda: len(descriptors(cramped.process)) < OPEN_FILES // 2)
    assert_serves(cramped.address)


def test_a_name_is_served_at_each_of_its_addresses(start_server):
    port = start_server("--listen", "localhost:0").address.removeprefix("localhost:")
    hosts = {found[4][0] for found in socket.getaddrinfo("localhost", port, socket.AF_INET)}
    for host in ["localhost", *hosts]:
        assert_serves(f"{host}:{port}")


def test_a_dead_server_s_socket_is_taken_over_and_removed_at_the_end(start_server, tmp_path):
    path = tmp_path / "kiln.sock"
    start_server("--listen", f"unix:{path}").kill()
    assert path.is_socket()
    server = start_server("--listen", f"unix:{path}")
    assert_serves(server.address)
    server.stop()
    assert not path.exists()


def test_a_file_in_the_socket_s_place_is_left_alone(binary, tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("mine")
    command = [binary, "serve", "--listen", f"unix:{path}", "--metrics", "off"]
    run = subprocess.run(command, capture_output=True, timeout=PATIENCE_SECONDS, check=False)
    assert run.returncode == 1
    assert path.read_text() == "mine"
