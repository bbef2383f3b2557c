"""A 32-bit member in 160 KiB keeps within the heap that is free."""

import contextlib
from pathlib import Path

import pytest

from dev import loopback
from dev.crowd import KEY, SERVER_CONFIG
from dev.servers import NatsServer
from perdure_tools.errors import CommandError
from support.fleets import client_of, wait_for_members

MAIN = Path(__file__).parents[1] / "fleet/crowded_member.py"
PATIENCE_MS = 60_000


@pytest.fixture(params=["nats", "gossip"])
def member(request, tmp_path, micropython32):
    """The board's process and a client of it. Its code, as deployed, is in a ROMFS."""
    folder = tmp_path / "board"
    with contextlib.ExitStack() as stack:
        if request.param == "nats":
            server = NatsServer(tmp_path / "nats", config=SERVER_CONFIG)
            stack.enter_context(server)
            loopback.write_nats_app(folder, MAIN, "board", KEY, [server.url])
        else:
            ports = loopback.free_ports(1)
            udp = loopback.over_udp(ports[0], ports)
            loopback.write_app(folder, MAIN, "board", KEY, udp)
        library = loopback.compile_library(tmp_path / "mpy", folder)
        build = loopback.MicroPython(micropython32, library, 160, in_rom=True)
        board = stack.enter_context(loopback.Process(folder, build))
        client = stack.enter_context(client_of(folder))
        wait_for_members(client, ["board"])
        yield board, client
        assert "MemoryError" not in board.log and board.child.poll() is None, board.log


def test_idle_persistent_actors_are_evicted_for_others(member):
    _, client = member
    for total in 1, 2, 3:
        futures = [
            client.cluster.request("meter", f"m{number}", 1, PATIENCE_MS)
            for number in range(40)
        ]
        assert [client.wait(future) for future in futures] == [total] * 40
    status = client.wait(client.cluster.status("board", PATIENCE_MS))
    assert 3 <= status["activations"] < 40 and status["free_heap"] > 10_000


def test_if_no_actor_can_be_evicted_new_ones_are_refused_before_the_heap_runs_out(
    member,
):
    _, client = member
    with pytest.raises(CommandError, match="its heap has no room") as refusal:
        for number in range(79):
            client.wait(client.cluster.request("hoard", str(number), 1, PATIENCE_MS))
    assert number > 16 and not refusal.value.__context__.may_have_run
    assert client.wait(client.cluster.request("hoard", "0", 7, PATIENCE_MS)) == 7
