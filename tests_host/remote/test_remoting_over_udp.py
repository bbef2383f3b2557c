"""Real processes and sockets. Every frame goes to a loopback port that a test opened."""

import contextlib
import os
import random
import socket
import subprocess
import threading

import pytest

from dev.loopback import free_ports
from perdure import ActorSystem, Future
from perdure._io.link import link_of
from perdure.remote import RemoteError, RemoteExtensionId, UdpTransport, udp
from perdure.testkit import Probe, VirtualToolbox
from perdure_tools.toolchain.interpreters import CPYTHON
from support.board_scripts import ROOT
from support.remote_nodes import KEY, Laptop, Node, check_driver


@pytest.fixture
def laptop():
    with Laptop(UdpTransport("127.0.0.1", 0)) as laptop:
        yield laptop


def run(interpreter, code):
    done = subprocess.run(
        [interpreter.path, "-c", code],
        cwd=ROOT,
        env={**os.environ, "MICROPYPATH": ".frozen:lib", "PYTHONPATH": "lib"},
        capture_output=True,
        text=True,
        timeout=60,
    )
    return done.stdout + done.stderr


@pytest.mark.parametrize("driver", ["run_until_idle", "run_for", "run_forever", "run"])
def test_every_driver_serves_the_socket_and_sleeps(interpreter, driver, laptop):
    with Node(interpreter, 0, driver) as node:
        check_driver(node, laptop, node.address, driver)


@pytest.mark.parametrize("server", ["cpython", "micropython"])
@pytest.mark.parametrize("client", ["cpython", "micropython"])
def test_a_client_outlives_a_server_that_is_killed(client, server, micropython32):
    programs = {"cpython": CPYTHON, "micropython": micropython32}
    with contextlib.ExitStack() as nodes:
        first = nodes.enter_context(Node(programs[server], 0, "run_forever"))
        user = nodes.enter_context(Node(programs[client], 0, "survivor", first.address))
        assert user.line() == "exercised"
        first.process.kill()
        first.process.wait()
        nodes.enter_context(Node(programs[server], first.port, "run_forever"))
        assert user.line() == "survived"


def test_a_server_outlives_a_client_that_is_killed(micropython32, laptop):
    with Node(micropython32, 0, "run_forever") as node:
        address = node.address
        assert laptop.ask(address, "echo", 1) == 1
        laptop.system.run_for(5)
        laptop.remote.transport.close()  # It tells no peer, as in a power cut.
        port = int(laptop.remote.address.partition(":")[2])
        with Laptop(UdpTransport("127.0.0.1", port)) as reborn:
            assert reborn.ask(address, "echo", 2) == 2


def test_a_flood_of_bad_frames_costs_no_heap_and_starves_no_actor(
    micropython32, laptop
):
    recorded = []
    send = laptop.remote.transport.send
    laptop.remote.transport.send = lambda *sent: (recorded.append(sent[1]), send(*sent))
    with Node(micropython32, 0, "run_forever") as node, contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            for _ in range(50)
        ]
        laptop.remote.ref(node.address, "clerk").tell("start ticking")
        laptop.remote.ref(node.address, "clerk").tell(1)
        before = laptop.ask(node.address, "clerk", "report")
        chance = random.Random(1)
        bad = recorded[:] + [chance.randbytes(n) for n in (0, 9, 60, 1200, 1201, 9000)]
        for _ in range(40):
            for _ in range(400):
                frame = chance.choice(bad)
                chance.choice(sockets).sendto(frame, ("127.0.0.1", int(node.port)))
            laptop.system.run_for(5)
        after = laptop.ask(node.address, "clerk", "report")
    assert set(after["dropped"]) >= {"garbage", "stale", "wrong key or cluster name"}
    assert sum(after["dropped"].values()) > 200
    assert after["numbers"] == [1] and after["ticks"] > before["ticks"]
    # Only the table of at most 32 offered link tokens may have grown.
    assert after["heap"] - before["heap"] < 4096


def test_a_port_in_use_is_named(interpreter, laptop):
    port = laptop.remote.address.partition(":")[2]
    code = (
        "from perdure import ActorSystem\n"
        "from perdure.remote import RemoteExtensionId, UdpTransport\n"
        f"transport = UdpTransport('127.0.0.1', {port})\n"
        "ActorSystem().register_extension(RemoteExtensionId(transport, b'k' * 16))"
    )
    expected = f"RemoteError: cannot listen at 127.0.0.1:{port}: the port is in use"
    assert expected in run(interpreter, code)


def test_a_shutdown_frees_the_port():
    with Laptop(UdpTransport("127.0.0.1", 0)) as first:
        first.system.run_for(1)
    with Laptop(UdpTransport("127.0.0.1", int(first.remote.address[10:]))) as second:
        assert second.remote.address == first.remote.address


def test_a_wrong_key_is_named_in_the_log(laptop, capsys):
    with Laptop(UdpTransport("127.0.0.1", 0), key=b"x" * 16) as stranger:
        stranger.remote.ref(laptop.remote.address, "valve").tell("open")
        stranger.system.run_until_idle()
        laptop.run_until(lambda: laptop.remote.dropped)
    line = f"({stranger.remote.address}; 1 so far): wrong key or cluster name"
    assert line in capsys.readouterr().err


def test_bad_addresses_are_named(interpreter):
    bad = ["", "10.0.0.7", ":1", "a:b", "a:0", "a:65536", "1.2.3:4", "1.2.3.256:4"]
    bad += ["1.2.3.4.5:6", "1..3.4:5", "::1:4001"]
    code = (
        "from perdure.remote import RemoteError, UdpTransport\n"
        "transport = UdpTransport('127.0.0.1', 4001)\n"
        "print(transport.resolve('127.000.0.01:04001'))\n"
        f"for address in {bad!r}:\n"
        "    try: print(transport.resolve(address))\n"
        "    except RemoteError as error: print(error)\n"
        "UdpTransport('127.0.0.1', '4001')"
    )
    lines = run(interpreter, code).splitlines()
    errors = [f"{each!r} is not an address like '10.0.0.7:4001'" for each in bad]
    assert lines[: len(bad) + 1] == ["127.0.0.1:4001", *errors]
    assert lines[-1] == "ValueError: a port is a number from 1 to 65535, not '4001'"


def test_a_peer_can_be_named_by_its_host(interpreter):
    with Node(CPYTHON, 0, "run_forever") as server:
        with Node(interpreter, 0, "client", "localhost:" + server.port) as client:
            assert client.line() == "exercised"


class NameServer:
    """Stands in for the resolver, so that no question leaves the machine."""

    knows = answers = True

    def __init__(self, system):
        self.questions = []
        link_of(system).resolver = self

    def start(self, lookup):
        self.questions.append(lookup)

    def poll(self):
        for lookup in self.questions if self.answers else ():
            if self.knows:
                lookup.succeed(["::1", "127.0.0.1"], 0)
            else:
                lookup.fail("no such host")


def test_a_name_is_looked_up_only_while_the_link_is_up_and_then_kept(laptop):
    link, toolbox = [], VirtualToolbox(quiet=True)
    probe = Probe(laptop.system)
    laptop.remote.expose("probe", probe.ref)
    with Laptop(UdpTransport("127.0.0.1", 0, lambda: link), toolbox) as board:
        name_server = NameServer(board.system)
        ref = board.remote.ref("pump.test:" + laptop.remote.address[10:], "probe")
        with pytest.raises(RemoteError, match="has not been looked up") as caught:
            ref.ask(1).poll()
        assert caught.value.transient and not name_server.questions
        link.append("up")
        assert ref.tell(2)
        laptop.run_until(lambda: board.system.run_until_idle() or probe.messages)
        toolbox.advance(50_000)
        assert ref.tell(3) and len(name_server.questions) == 1


def test_a_failed_look_up_is_logged_once_and_repeated_ever_more_rarely():
    toolbox = VirtualToolbox(quiet=True)
    with Laptop(UdpTransport("127.0.0.1", 0), toolbox) as board:
        name_server, asked_s = NameServer(board.system), {}
        name_server.knows = False
        for second in range(300):
            assert board.remote.transport.resolve("pump.test:4001") is None
            asked_s.setdefault(len(name_server.questions), second)
            name_server.poll()
            toolbox.advance(1000)
    assert list(asked_s.values()) == [0, 2, 7, 16, 33, 66, 131, 196, 261]
    assert toolbox.logged == ["cannot look up 'pump.test': no such host"]


def test_no_name_is_looked_up_while_the_network_is_down(laptop):
    name_server, link = NameServer(laptop.system), link_of(laptop.system)
    link.report_down()
    assert laptop.remote.transport.resolve("pump.test:1") is None
    link.report_up("127.0.0.1")
    assert laptop.remote.transport.resolve("pump.test:1") == "127.0.0.1:1"
    assert len(name_server.questions) == 1


def test_silent_dns_is_waited_for_only_briefly_however_many_names_there_are(
    monkeypatch,
):
    slept_s = []
    monkeypatch.setattr(udp.time, "sleep", slept_s.append)
    with Laptop(UdpTransport("127.0.0.1", 0), VirtualToolbox(quiet=True)) as board:
        name_server, transport = NameServer(board.system), board.remote.transport
        name_server.answers = False
        assert not any(transport.resolve(f"pump{n}.test:1") for n in range(16))
        assert sum(slept_s) == pytest.approx(0.08)
        name_server.answers = True
        name_server.poll()
        assert transport.resolve("pump15.test:1") == "127.0.0.1:1"


def test_a_stack_without_loopback_still_learns_its_own_address(monkeypatch):
    monkeypatch.setattr(udp, "_HAS_LOOPBACK", False)
    toolbox = VirtualToolbox(quiet=True)
    with Laptop(UdpTransport("127.0.0.1", 0), toolbox) as board:
        link_of(board.system).report_up("127.0.0.9")
        own = board.remote.address.replace("127.0.0.1", "127.0.0.9")
        board.remote.transport._socket.send = pytest.fail
        assert not board.remote.is_own_address(own)
        board.remote.send_datagram(own, b"hello")
        board.system.run_until_idle()
        assert board.remote.is_own_address(own) and toolbox.logged == []


def test_sending_without_hearing_counts_as_silence_until_a_datagram_comes(laptop):
    with Laptop(UdpTransport("127.0.0.1", 0), VirtualToolbox(quiet=True)) as board:
        link = link_of(board.system)
        for _ in range(2):
            board.remote.transport.send(laptop.remote.address, b"?")
            board.system.run_for(5000)
        board.system.run_for(20_000)
        assert link.silences == 2
        for datagram in b"", b"!":
            laptop.remote.transport.send(board.remote.address, datagram)
        laptop.run_until(lambda: board.system.run_until_idle() or not link.silences)


def test_another_thread_can_wake_a_system_that_sleeps_on_a_socket():
    system = ActorSystem()
    system.run_for(1)  # So that it has slept without the socket before.
    system.register_extension(RemoteExtensionId(UdpTransport("127.0.0.1", 0), KEY))
    done = Future()
    system.on_shutdown(lambda: done.set_result(True))
    threading.Timer(0.02, system.stop, [system.user_guardian]).start()
    system.run_forever()
    assert done.poll() is True


def test_an_interrupt_ends_a_sleep_on_a_socket(micropython):
    code = """
import socket, time
from perdure._io.sleep import Sleeper
stream = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
sleeper = Sleeper(interrupts=True, streams=((stream, 1),))
sleeper.sleep(600_000, sleeper.wake)
print("woken")
"""
    assert run(micropython, code) == "woken\n"


def test_a_system_without_remoting_loads_none_of_it(interpreter):
    code = (
        "import sys\n"
        "at_start = set(sys.modules)\n"
        "import perdure\n"
        "perdure.ActorSystem().run_for(1)\n"
        "print(*set(sys.modules) - at_start)"
    )
    loaded = run(interpreter, code).split()
    assert "perdure._io.sleep" in loaded
    assert not {"hashlib", "perdure.remote"} & {*loaded}
    # CPython sleeps on a socket pair in any case, for the sake of signal handlers.
    if interpreter.is_micropython:
        assert "socket" not in loaded


def test_a_heap_without_room_for_a_large_frame_still_takes_small_ones(micropython32):
    code = """
import gc, os
from perdure import ActorSystem
from perdure.remote import UdpTransport
transport = UdpTransport("127.0.0.1", 30_000 + int.from_bytes(os.urandom(1), "big"))
transport.open(ActorSystem())
for size in 1000, 100:
    transport.send(transport.address, bytes(size))
assert transport._socket._poller.poll(60_000)
pieces, outcomes = [None] * 8000, [None, None]
try:
    for at in range(8000):
        pieces[at] = bytearray(400)
except MemoryError:
    pieces[100] = pieces[200] = pieces[300] = pieces[400] = None
for at in 0, 1:
    try:
        outcomes[at] = len(transport.receive()[0])
    except MemoryError:
        outcomes[at] = "lost"
pieces = None
print(outcomes)
"""
    assert run(micropython32, code) == "['lost', 100]\n"


FRAGMENTED = """
from perdure import ActorSystem
from perdure.remote import UdpTransport
system = ActorSystem()
system.shortage.restock()
transport = UdpTransport("127.0.0.1", %d)
transport.open(system)
def receive(size):
    transport.send(transport.address, bytes(size))
    small_holes, chain = [bytes(700) for _ in range(20)], None
    try:
        while True:
            chain = chain, bytearray(200)
    except MemoryError:
        for at in range(0, 20, 2):
            small_holes[at] = None
    return len(transport.receive()[0])
print(receive(500))
"""


def test_a_frame_is_read_although_only_the_reserve_is_a_large_enough_block(
    micropython32,
):
    (port,) = free_ports(1)
    assert run(micropython32, FRAGMENTED % port).strip() == "500"
