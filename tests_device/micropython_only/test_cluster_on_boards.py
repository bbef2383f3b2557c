"""`boot()` with a cluster on simulated chips, whose radio takes three seconds to join."""

import perdure
from perdure import PENDING, Actor
from perdure._io.link import link_of
from perdure.device import current_settings, startup
from perdure.remote import RemoteError
from perdure.testkit import SimulatedNetwork
from support.checks import raises
from support.simulated_machine import RunningBoard
from support.simulated_ports import PORTS, write_file

KEY = "a key of 16 bytes"
WIFI = {"ssid": "Café", "password": "hunter22"}
# On loopback, so that nothing leaves this machine if a real socket is opened after all.
CLUSTER = {"name": "farm", "host": "127.0.0.1", "seeds": ["127.0.0.1:4002"]}


class Echo(Actor):
    def __init__(self, identity):
        pass

    def receive(self, message):
        if message == "leak":
            raise ValueError(current_settings().cluster.key)
        self.reply(message)


def wireless_transport(_):
    """Like `UdpTransport`, it has the system's link."""
    transport = SimulatedNetwork().transport("192.0.2.7:4001")
    transport.link = link_of(startup._system)
    return transport


def boot(on_a_wire=False):
    """Boots with a simulated network in place of UDP. No seed answers on it."""
    write_file("/perdure.secrets.json", '{"cluster": {"key": "%s"}}' % KEY)
    from perdure.device import network  # Import it again, since each boot unloads it.

    real = network._udp_transport
    if not on_a_wire:
        network._udp_transport = wireless_transport
    try:
        return perdure.boot({"echo": Echo, "valve": Echo}, {"valve": lambda at: at})
    finally:
        network._udp_transport = real


def ask(system, kind, message="hello"):
    return system.cluster.request(kind, "north", message, 60_000)


def test_the_join_waits_for_wifi_while_the_boards_own_actors_run():
    for port in PORTS:
        with RunningBoard(port, node_name="north", wifi=WIFI, cluster=CLUSTER) as board:
            board.radio.router = "Café", "hunter22"
            system = boot()
            assert board.uptime_ms < 250
            here, anywhere = ask(system, "valve"), ask(system, "echo")
            system.run_for(1000)
            assert here.poll() == "hello"
            system.run_for(4500)  # The seeds' three seconds begin once Wi-Fi is up.
            assert anywhere.poll() is PENDING and "no answer" not in str(board.printed)
            system.run_for(2000)
            assert anywhere.poll() == "hello"
            assert "no answer from the seeds" in str(board.printed)


def test_a_member_starts_alone_when_wifi_fails():
    with RunningBoard("esp32", node_name="north", wifi=WIFI, cluster=CLUSTER):
        system = boot()
        anywhere = ask(system, "echo")
        system.run_for(19_000)
        assert anywhere.poll() is PENDING
        system.run_for(6000)
        assert anywhere.poll() == "hello"


def test_the_clusters_key_reaches_no_log():
    with RunningBoard("rp2", node_name="north", cluster=CLUSTER) as board:
        system = boot()
        ask(system, "valve", "leak")
        system.run_for(2000)
        assert "ValueError: ***" in str(board.printed) and KEY not in str(board.printed)


def test_a_uart_that_the_board_lacks_is_named():
    with RunningBoard("rp2", node_name="north", cluster={"name": "farm", "uart": 1}):
        with raises(
            RemoteError, "cannot open the cluster's uart, 1: this board has no"
        ):
            boot(on_a_wire=True)
