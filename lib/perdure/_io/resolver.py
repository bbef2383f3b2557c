"""Looks names up on a board, whose own `getaddrinfo` blocks for 7 s on a silent server."""

from perdure._io import dns
from perdure._io.address import from_native, to_native
from perdure._io.datagram import DatagramSocket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure._io.link import Link, Lookup

_TRIES = 5
_TRY_MS = 1000
_REPLY_BYTES = 512
_SHORTEST_TTL_S = 10
_LONGEST_TTL_S = 3600


class _Question:
    tries = 0
    alarm: "Any" = None
    problem = "no answer"

    def __init__(
        self, lookup: "Lookup", query: bytes, targets: "list[tuple[str, int]]"
    ) -> None:
        self.lookup = lookup
        self.query = query
        self.targets = targets  # Where each try goes.


class Resolver:
    """A source of the system, with one socket, for as long as a question is open."""

    is_interrupt = False
    dns_port = 53
    # Asked from any other port, a responder answers as a DNS server would (RFC 6762, 6.7).
    mdns_group = "224.0.0.251", 5353
    _socket: "Any" = None

    def __init__(self, link: "Link") -> None:
        self._link = link
        self._system = system = link.system
        self._questions: list[_Question] = []
        system.on_shutdown(self._close)

    def is_busy(self) -> object:
        return False

    def subscribers(self) -> "list[Any]":
        return []

    def start(self, lookup: "Lookup") -> None:
        name, link = lookup.host.rstrip(".").lower(), self._link
        is_local = name.endswith(".local")
        # A board does not hear its own question.
        if is_local and link.address and name[:-6] == _network().hostname().lower():
            return lookup.succeed([link.address], 1000 * _SHORTEST_TTL_S)
        try:
            query_id = self._system.toolbox.random_bytes(2)
            query = dns.query(query_id, lookup.host)
        except ValueError:
            return lookup.fail("not a name")
        servers = link.dns_servers or (_network().ipconfig("dns"),)
        targets = [(each, self.dns_port) for each in servers if each != "0.0.0.0"]
        # Some offices have .local names in their DNS, so that is asked last.
        targets = [self.mdns_group] * (3 * is_local) + targets * _TRIES
        if not targets:
            return lookup.fail("no DNS server")
        question = _Question(lookup, query, targets[:_TRIES])
        # Apart, since a Pico W drops a datagram that comes before the last is read.
        delay_ms = 50 * len(self._questions)
        question.alarm = self._system.scheduler.after(delay_ms, self._ask, question)
        self._questions.append(question)
        if not delay_ms:
            self._ask(question)

    def _ask(self, question: _Question) -> None:
        # If this side was stalled, the answer may be waiting.
        self.poll()
        if question.lookup.done():
            return self._end(question)
        system, tries = self._system, question.tries
        if tries == len(question.targets) or system.is_finished:
            if question.problem is _Question.problem:
                self._link.note_silence()
            question.lookup.fail(question.problem)
            return self._end(question)
        due = question.alarm
        question.alarm = system.scheduler.after(_TRY_MS, self._ask, question)
        system.scheduler.cancel(due)
        question.tries += 1
        try:
            if not self._socket:
                self._socket = DatagramSocket(system)
                system.add_source(self)
            self._socket.send(question.query, to_native(*question.targets[tries]))
        except OSError as error:
            question.problem = str(error)

    def poll(self) -> object:
        received = self._socket and self._socket.receive(_REPLY_BYTES)
        if not received:
            return False
        reply, source = received[0], from_native(received[1])
        for question in self._questions:
            asked = question.targets[: question.tries]
            is_responder = self.mdns_group in asked and source[1] == self.mdns_group[1]
            if reply[:2] == question.query[:2] and (source in asked or is_responder):
                self._link.note_heard()
                question.problem = "the DNS server fails"
                answer = dns.answer(question.query, reply)
                if answer:
                    addresses, seconds = answer
                    if addresses:
                        seconds = min(max(seconds, _SHORTEST_TTL_S), _LONGEST_TTL_S)
                        question.lookup.succeed(addresses, 1000 * seconds)
                    else:
                        question.lookup.fail("no such host")
                    self._end(question)
                    # The dispatcher skips the source after one that has removed itself.
                    return True
        return False

    def _end(self, question: _Question) -> None:
        self._system.scheduler.cancel(question.alarm)
        if question in self._questions:
            self._questions.remove(question)
        if not self._questions:
            self._close()

    def _close(self) -> None:
        if self._socket:
            self._system.remove_source(self)
            self._socket.close()
            self._socket = None


def _network() -> "Any":
    import network  # type: ignore[import-not-found,unused-ignore]

    return network
