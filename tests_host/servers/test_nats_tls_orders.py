"""A server starts TLS after its INFO or, with `handshake_first`, before it."""

import time

import pytest
from on_nats.nats_support import Member

from dev.servers import NatsServer

FIRST = "handshake_first: true\ntimeout: 20"


@pytest.fixture
def server(tmp_path, certificates):
    with NatsServer(tmp_path, tls=certificates, token="s3cret") as server:
        yield server


@pytest.fixture
def member(server, certificates):
    trusted = certificates.ca.read_bytes()
    with Member(url=server.url, tls=trusted, token="s3cret") as member:
        yield member


def switch(server, options):
    server.tls_options = options
    server.restart()


def connect(member):
    member.until(lambda: member.client.connected)


@pytest.mark.parametrize(
    "options", ["", FIRST, 'handshake_first: "auto"', 'handshake_first: "3s"']
)
def test_each_order_connects_at_the_first_attempt(server, member, options):
    switch(server, options)
    connect(member)
    assert member.logged == [] and server.monitor("varz")["total_connections"] == 1
    assert server.monitor("connz")["connections"][0]["tls_version"]


def test_a_client_follows_a_server_that_changes_its_order(server, member):
    for options in "", FIRST, "", FIRST:
        connect(member)
        switch(server, options)
        member.until(lambda: not member.client.connected)
    connect(member)


def test_a_reconnection_to_a_server_that_wants_tls_first_does_not_wait(
    server, member, monkeypatch
):
    switch(server, FIRST)
    connect(member)
    monkeypatch.setattr("perdure.nats.client._INFO_MS", 3_600_000)
    member.client.reconnect(OSError("a test"))
    connect(member)
    assert server.monitor("varz")["total_connections"] == 2


def test_an_info_that_always_comes_late_is_waited_for(server, member):
    """As on a slow link. The server is paused for the first second of each attempt."""
    client = member.client
    for _ in range(2):
        server.pause()
        member.until(client.is_reached)
        member.system.run_for(1000)
        server.resume()
        member.until(lambda: client.connected or not client.is_reached())
    assert client.connected


def test_a_client_that_was_busy_reads_the_info_that_waits_for_it(member):
    client = member.client
    client._buffer = client._buffer[:100]  # A board's takes only part of it, too.
    client.poll()
    client.read_some, read_some = bool, client.read_some
    member.until(client.is_reached)
    time.sleep(0.6)
    client.read_some = read_some
    connect(member)
    assert member.logged == []


def test_a_client_without_tls_is_told_of_handshake_first(server):
    switch(server, "handshake_first: true\ntimeout: 0.2")
    with Member(url=server.url.replace("tls:", "nats:")) as member:
        member.until(lambda: member.logged)
        assert member.logged[0].endswith("If it has handshake_first, use tls://")
