"""A board's resolver, in virtual time, with its servers on loopback."""

import os
import sys

from perdure import ActorSystem
from perdure._io.address import to_native
from perdure._io.datagram import DatagramSocket
from perdure._io.link import link_of
from perdure._io.resolver import Resolver
from perdure.testkit import VirtualToolbox
from support.checks import raises
from support.dns import address, reply


class Server:
    def __init__(self):
        self._system = ActorSystem()
        while True:
            self.port = 20_000 + int.from_bytes(os.urandom(2), "big") % 10_000
            try:
                native = to_native("127.0.0.1", self.port)
                self.socket = DatagramSocket(self._system, native)
                return
            except OSError:
                pass

    def questions(self):
        """Those that have come since the last call, each with its source."""
        taken = []
        while received := self.socket.receive(512):
            taken.append(received)
        return taken

    def answer(self, *records, **fields):
        [(query, source)] = self.questions()
        self.socket.send(reply(query, *records, **fields), source)


class Network:
    """Stands in for the firmware's module."""

    hostname = staticmethod(lambda: "North")
    ipconfig = staticmethod(lambda key: Network.dns)


class Board:
    def __enter__(self):
        self.dns, self.mdns = Server(), Server()
        self.system = ActorSystem(VirtualToolbox(quiet=True))
        self.link = link = link_of(self.system)
        link.resolver = Resolver(link)
        link.resolver.dns_port = self.dns.port
        link.resolver.mdns_group = "127.0.0.1", self.mdns.port
        link.report_up("10.0.0.9", ("127.0.0.1",))
        sys.modules["network"] = Network
        return self

    def __exit__(self, *_):
        del sys.modules["network"]
        self.system.shutdown()
        self.dns.socket.close()
        self.mdns.socket.close()

    def has_no_socket(self):
        return not self.system.toolbox._streams and not self.system.sources()


def test_an_address_needs_no_resolver():
    link = link_of(ActorSystem())
    assert link.look_up("10.0.0.010").poll() == ["10.0.0.10"]
    assert link.look_up("::1").poll() == ["::1"]
    assert link.resolver is None


def test_an_answer_is_kept_for_its_life_and_the_socket_is_given_back():
    with Board() as board:
        lookup = board.link.look_up("hub.lan")
        assert board.link.look_up("hub.lan") is lookup and not lookup.done()
        board.dns.answer(address(1, ttl=60))
        board.system.run_for(1)
        assert lookup.poll() == ["10.0.0.1"] and board.has_no_socket()
        board.system.run_for(59_000)
        assert board.link.look_up("hub.lan").done() and not board.dns.questions()
        board.system.run_for(1000)
        assert not board.link.look_up("hub.lan").done()


def test_a_silent_server_is_asked_five_times_and_counts_as_one_silence():
    with Board() as board:
        lookup = board.link.look_up("hub.lan")
        board.system.run_for(4999)
        assert not lookup.done() and len(board.dns.questions()) == 5
        board.system.run_for(1)
        with raises(OSError, "cannot look up 'hub.lan': no answer"):
            lookup.poll()
        assert board.link.silences == 1 and board.has_no_socket()


def test_an_old_answer_is_used_while_dns_is_silent():
    with Board() as board:
        board.link.look_up("hub.lan")
        board.dns.answer(address(1, ttl=0))
        board.system.run_for(10_000)
        lookup = board.link.look_up("hub.lan")
        assert not lookup.done()
        board.system.run_for(5000)
        assert lookup.poll() == ["10.0.0.1"]


def test_a_missing_name_and_a_failing_server_are_told_apart_and_are_no_silence():
    for flags, why in (0x8183, "no such host"), (0x8182, "the DNS server fails"):
        with Board() as board:
            board.link.note_silence()
            lookup = board.link.look_up("hub.lan")
            board.dns.answer(flags=flags)
            board.system.run_for(5000)
            with raises(OSError, why):
                lookup.poll()
            assert board.link.silences == 0


def test_a_reply_from_another_source_or_an_empty_one_is_ignored():
    with Board() as board:
        lookup = board.link.look_up("hub.lan")
        [(query, source)] = board.dns.questions()
        board.mdns.socket.send(reply(query, address(66)), source)
        board.dns.socket.send(b"", source)
        board.dns.socket.send(reply(query, address(1)), source)
        board.system.run_for(3000)
        assert lookup.poll() == ["10.0.0.1"]


def test_a_local_name_is_found_while_dns_is_silent_about_another():
    with Board() as board:
        other, local = board.link.look_up("hub.lan"), board.link.look_up("Hub.LOCAL.")
        board.system.run_for(100)
        board.mdns.answer(address(2, family=0x8001), flags=0x8400)
        board.system.run_for(1)
        assert local.poll() == ["10.0.0.2"] and not other.done()
        assert len(board.dns.questions()) == 1


def test_dns_is_asked_for_a_local_name_only_after_three_unanswered_multicasts():
    with Board() as board:
        lookup = board.link.look_up("hub.office.local")
        board.system.run_for(3000)
        assert len(board.mdns.questions()) == 3
        board.dns.answer(address(3))
        board.system.run_for(1)
        assert lookup.poll() == ["10.0.0.3"]


def test_a_board_knows_its_own_local_name():
    with Board() as board:
        assert board.link.look_up("north.local").poll() == ["10.0.0.9"]
        assert not board.mdns.questions()


def test_without_boot_the_stacks_own_dns_server_is_asked():
    with Board() as board:
        board.link.dns_servers, Network.dns = (), "0.0.0.0"
        with raises(OSError, "no DNS server"):
            board.link.look_up("hub.lan").poll()
        Network.dns = "127.0.0.1"
        board.link.look_up("hub.lan")
        assert len(board.dns.questions()) == 1


def test_only_32_names_are_kept_and_a_shutdown_fails_those_under_way():
    with Board() as board:
        lookups = [board.link.look_up("hub%d.lan" % n) for n in range(33)]
        with raises(OSError, "too many names"):
            lookups.pop().poll()
        board.system.run_for(5000)
        assert not board.link.look_up("hub32.lan").done()
        assert len(board.link._lookups) == 32
    assert all(lookup.exception() for lookup in lookups) and board.has_no_socket()
