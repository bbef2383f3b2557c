"""The servers that the other tests rely on do what they are asked."""

import asyncio
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import nats
import pytest

from dev.servers import NatsServer
from dev.servers.process import wait_until
from dev.servers.programs import OLD, STABLE


def test_a_server_keeps_its_port_and_refuses_connections_while_down(nats_server):
    address = ("127.0.0.1", nats_server.port)
    nats_server.kill()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)
    nats_server.start()
    nats_server.pause()
    with socket.create_connection(address, timeout=0.1) as client:
        with pytest.raises(TimeoutError):
            client.recv(4)
        nats_server.resume()
        client.settimeout(60)
        assert client.recv(4) == b"INFO"


@pytest.mark.parametrize("suite, version", [(STABLE, "2.10."), (OLD, "2.9.")])
def test_a_server_takes_a_token_over_tls(tmp_path, certificates, suite, version):
    async def connect(url):
        context = ssl.create_default_context(cafile=certificates.ca)
        client = await nats.connect(url, token='a "b', tls=context)
        await client.close()

    with NatsServer(
        tmp_path / "a b", token='a "b', tls=certificates, suite=suite
    ) as server:
        asyncio.run(connect(server.url))
        state = server.monitor("varz")
    assert state["version"].startswith(version)
    assert state["auth_required"] and state["tls_required"]


def test_a_new_cluster_can_replicate_and_names_the_leader(nats_cluster):
    async def add_stream():
        client = await nats.connect(nats_cluster.urls)
        info = await client.jetstream(timeout=60).add_stream(name="S", num_replicas=3)
        await client.close()
        return info.cluster.leader

    assert asyncio.run(add_stream()) == nats_cluster.leader("S").name


def test_an_observer_misses_nothing_over_a_restart(mosquitto):
    observer = mosquitto.observe("a/#")
    mosquitto.restart()
    mosquitto.publish("a/b c", b"\0\n")
    wait_until(observer.messages, lambda: mosquitto.log)
    assert observer.messages() == [("a/b c", b"\0\n", 1, False)]


@pytest.mark.parametrize("kind", ["Mosquitto", "NatsServer"])
def test_a_server_dies_with_the_process_that_started_it(tmp_path, kind):
    script = f"""
import os, pathlib, dev.servers
server = dev.servers.{kind}(pathlib.Path())
server.start()
print(server.pid, flush=True)
os._exit(0)
"""
    pid = int(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))

    def gone():
        try:
            return ") Z " in Path(f"/proc/{pid}/stat").read_text()
        except OSError:
            return True

    wait_until(gone, lambda: "the server lives on")


def test_a_given_server_configuration_keeps_its_settings_but_not_its_store_folder(
    tmp_path,
):
    given = tmp_path / "given.conf"
    store = tmp_path / "elsewhere"
    given.write_text(f'jetstream {{ store_dir: "{store}", sync_interval: always }}')
    with NatsServer(tmp_path / "nats", config=given) as server:
        assert server.monitor("jsz")["config"]["sync_always"]
    assert not store.exists()
