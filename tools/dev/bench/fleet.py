"""A fleet on one machine: its scale, its clients, a failover and a member's heap.

One nats-server syncs every write. The CPython nodes all share this process, each with
an actor system and a connection of its own. Boards are 32-bit MicroPython processes.
"""

import argparse
import contextlib
import json
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from dev import loopback
from dev.crowd import KEY, SERVER_CONFIG, Crowd, Node
from dev.servers import NatsServer
from perdure.actor.actor import Actor
from perdure.cluster import ClusterError
from perdure.cluster.identity_lookup import rendezvous
from perdure.future import Future
from perdure.persistence import PersistentActor
from perdure_tools.toolchain.interpreters import find_builds

_APP = Path(__file__).with_name("member_app.py")
_WAYS = [
    ("from boot(), with its code in ROM", _APP, True),
    ("from boot(), with its code on the heap", _APP, False),
    ("built by hand, with its code on the heap", _APP.with_name("fleet_app.py"), False),
]
_HOMES = {"meter": lambda _: "board", "valve": lambda name: name}
_IN_FLIGHT = 100
_IDLE_S = 20
_FAILOVER_S = 25
_TARGET_KIB = 160


class Failed(Exception):
    pass


class _Tank(PersistentActor):
    litres = 0

    def __init__(self, identity: str) -> None:
        self.persistence_id = identity

    def receive_command(self, litres: int) -> None:
        if litres:
            self.persist(litres, self._on_stored)
        else:
            self.reply(self.litres)

    def _on_stored(self, litres: int) -> None:
        self.receive_recover(litres)
        self.reply(self.litres)

    def receive_recover(self, litres: int) -> None:
        self.litres += litres


class _Echo(Actor):
    def __init__(self, identity: str) -> None:
        pass

    def receive(self, message: object) -> None:
        self.reply(message)


class _Site:
    """A server of its own, the nodes in this process, and one board."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack = stack
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.server = NatsServer(self._folder / "nats", config=SERVER_CONFIG)
        stack.enter_context(self.server)
        self.crowd = Crowd([self.server.url], homes=_HOMES, join_timeout_ms=60_000)
        stack.enter_context(self.crowd)

    def start_board(
        self, board: loopback.MicroPython, main: Path = _APP, client: bool = False
    ) -> None:
        app = self._folder / "board"
        loopback.write_nats_app(app, main, "board", KEY, [self.server.url])
        settings = json.loads((app / "perdure.json").read_text())
        settings["cluster"]["client"] = client
        (app / "perdure.json").write_text(json.dumps(settings))
        self.board = self._stack.enter_context(loopback.Process(app, board))

    def check_board(self) -> None:
        if self.board.child.poll() is not None or "MemoryError" in self.board.log:
            raise Failed(self.board.log.strip().rpartition("\n")[2])

    def insist(self, ask: Callable[[], Future[Any]]) -> Any:
        """Retries for up to a minute. Use it only for requests that change nothing."""
        deadline = time.monotonic() + 60
        while True:
            try:
                return self.crowd.result(ask())
            except ClusterError as error:
                self.check_board()
                if time.monotonic() > deadline:
                    raise Failed(str(error))

    def free_heap(self, asker: Node) -> int:
        return int(self.insist(lambda: asker.cluster.status("board"))["free_heap"])

    def ask_all(
        self,
        askers: list[Node],
        requests: list[tuple[str, str, Any]],
        timeout_ms: int | None = 30_000,
    ) -> list[Any]:
        replies = []
        for start in range(0, len(requests), _IN_FLIGHT):
            replies += self.crowd.results(
                [
                    askers[at % len(askers)].cluster.request(*request, timeout_ms)
                    for at, request in enumerate(requests[start:][:_IN_FLIGHT], start)
                ]
            )
        return replies


@contextlib.contextmanager
def _site() -> Iterator[_Site]:
    with contextlib.ExitStack() as stack:
        site = _Site(stack)
        try:
            yield site
        except Exception:
            lines = [f"{n.name}: {line}" for n in site.crowd.nodes for line in n.log]
            print(*lines[-40:], site.server.log[-2000:], sep="\n", file=sys.stderr)
            raise


@contextlib.contextmanager
def _timed(what: str) -> Iterator[None]:
    began, used = time.monotonic(), time.process_time()
    yield
    seconds, used = time.monotonic() - began, time.process_time() - used
    print(f"  {what}: {seconds:.1f} s, with {used:.1f} s of CPU here", flush=True)


def _expect(what: str, replies: list[Any], expected: list[Any]) -> None:
    if replies != expected:
        wrong = sum(one != other for one, other in zip(replies, expected))
        raise Failed(f"{wrong} of {len(expected)} {what} are wrong")


def _scale(board: loopback.MicroPython, count: int, tank_count: int) -> bool:
    print(f"{count} members, one of them a board, and {tank_count:,} persistent actors")
    names = [f"member-{number}" for number in range(count - 1)]
    tanks = {f"tank-{number}": number + 1 for number in range(tank_count)}
    with _site() as site:
        crowd = site.crowd
        members = crowd.members(names[:1], kinds={"tank": _Tank})
        site.start_board(board)
        alone = site.free_heap(members[0])
        with _timed("the rest start at once, and all know all"):
            members += crowd.members(names[1:], kinds={"tank": _Tank})
            crowd.run_until(
                lambda: all(len(m.cluster.members()) == count for m in members)
            )
        before = site.server.monitor("varz")
        with _timed("idle"):
            crowd.run_for(10)
        beats = (site.server.monitor("varz")["out_msgs"] - before["out_msgs"]) / 10
        print(f"  an idle member receives {beats / count:.1f} messages a second")
        each = (alone - site.free_heap(members[0])) / (count - 2)
        print(f"  each further member takes {each:.0f} bytes of the board's heap")
        with _timed("every actor is locked, recovers and stores an event"):
            replies = site.ask_all(members, [("tank", *t) for t in tanks.items()])
        _expect("replies", replies, list(tanks.values()))
        running = sum(member.cluster.virtual_actor_count() for member in members)
        _expect("counts of activations", [running], [tank_count])
        with _timed("every actor stores another"):
            replies = site.ask_all(members, [("tank", name, 1) for name in tanks])
        _expect("replies", replies, [litres + 1 for litres in tanks.values()])

        victim = members.pop()
        lost = [t for t in tanks if rendezvous("tank", t, names) == victim.name]
        lease = victim.provider._session.lease  # type: ignore[attr-defined]
        expires_ms = lease.expires_ms
        # Pause it just after a renewal, when its lease takes longest to expire.
        crowd.run_until(lambda: lease.expires_ms != expires_ms)
        crowd.pause(victim)
        began, request = time.monotonic(), members[0].cluster.request
        site.insist(lambda: request("tank", lost[0], 0, 500, 1))
        # Use the default timeout: a request that a member with an outdated view
        # forwards to the dead member is retried only after a third of the timeout.
        replies = site.ask_all(members, [("tank", name, 0) for name in lost], None)
        seconds = time.monotonic() - began
        _expect("recovered actors", replies, [tanks[name] + 1 for name in lost])
        print(f"  a dead member's {len(lost)} actors all answer after {seconds:.1f} s")
        site.check_board()
        return seconds <= _FAILOVER_S


def _bytes_moved(process: loopback.Process) -> int:
    """The bytes that the process has read and written. Idle, it uses only its
    socket."""
    lines = Path(f"/proc/{process.child.pid}/io").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines[:2])


def _among_clients(board: loopback.MicroPython, count: int) -> tuple[int, float]:
    with _site() as site:
        crowd = site.crowd
        members = crowd.members("abc", kinds={"echo": _Echo})
        site.start_board(board, client=True)
        names = [f"client-{number}" for number in range(count - 1)]
        with _timed(f"{count:,} clients join, and each asks a member and is asked"):
            clients = crowd.clients(names, kinds={"valve": _Echo})
            for kind, askers in ("echo", clients), ("valve", clients[::-1]):
                replies = site.ask_all(askers, [(kind, n, n) for n in names])
                _expect("replies", replies, names)
        site.free_heap(members[0])
        _expect("totals", site.ask_all(members[:1], [("meter", "main", 7)]), [7])
        crowd.run_for(1)
        before = _bytes_moved(site.board)
        crowd.run_for(_IDLE_S)
        traffic = (_bytes_moved(site.board) - before) / _IDLE_S
        used = board.heap_kib * 1024 - site.free_heap(members[0])
        print(f"  a board among them uses {used:,} bytes, and {traffic:.1f} B/s idle")
        return used, traffic


def _clients(board: loopback.MicroPython, count: int) -> bool:
    print("Clients of three members")
    few, many = _among_clients(board, 10), _among_clients(board, count)
    # A difference of a few heap blocks, or of one ping, is noise.
    return abs(many[0] - few[0]) <= 512 and abs(many[1] - few[1]) <= 1


def _works(board: loopback.MicroPython, main: Path, rounds: int = 10) -> bool:
    """The rounds of `make bench-member`: 100 requests, and then a peer's restart."""
    with _site() as site:
        crowd = site.crowd
        peers = crowd.members(
            [f"peer-{n}" for n in range(7)], kinds={"peer-echo": _Echo}
        )
        site.start_board(board, main)

        def is_known() -> bool:
            site.check_board()
            return all(peer.cluster.member("board") for peer in peers)

        try:
            for batch in range(20 * rounds):
                crowd.run_until(is_known, 20)
                asker, field = peers[batch % 7], f"field-{batch}"
                asked = [("meter", "main", 1), ("relay", "relay", field)]
                asked += [("echo", str(n), [batch, field]) for n in range(3)]
                expected = [batch + 1, field] + 3 * [[batch, field]]
                replies = [asker.cluster.request(*each, 6000) for each in asked]
                _expect("replies", crowd.results(replies), expected)
                if batch % 20 == 19:
                    crowd.kill(asker)
                    kinds = {"peer-echo": _Echo}
                    (peers[batch % 7],) = crowd.members([asker.name], kinds=kinds)
                    # A request to the peer that was killed would fail as in doubt.
                    crowd.run_for(1.2)
            site.check_board()
        except (Failed, ClusterError, TimeoutError) as error:
            print(f"  {board.heap_kib} KiB: {error}", flush=True)
            return False
        return True


def _smallest_kib(board: loopback.MicroPython, main: Path) -> int:
    too_small, enough = 96, 224
    if not _works(replace(board, heap_kib=enough), main):
        raise Failed("no heap was enough")
    while enough - too_small > 4:
        middle = (too_small + enough) // 2
        if _works(replace(board, heap_kib=middle), main):
            enough = middle
        else:
            too_small = middle
    return enough


def main() -> int | str:
    parts = ["scale", "clients", "heap"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--members", type=int, default=100, help="3 or more")
    parser.add_argument("--actors", type=int, default=10_000)
    parser.add_argument("--clients", type=int, default=1000)
    args, build = parser.parse_args(), find_builds().get(32)
    if build is None:
        sys.exit("This benchmark needs 32-bit MicroPython.")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    chosen, missed = [args.only] if args.only else parts, []
    with tempfile.TemporaryDirectory() as folder:
        library = loopback.compile_library(Path(folder))
        board = loopback.MicroPython(build, library, 192, in_rom=True)
        try:
            if "scale" in chosen and not _scale(board, args.members, args.actors):
                missed.append(f"a failover within {_FAILOVER_S} s")
            if "clients" in chosen and not _clients(board, args.clients):
                missed.append("the same cost of a client among few and many")
            for way, main, in_rom in _WAYS if "heap" in chosen else []:
                print(f"A member with persistence, among 8, {way}")
                app = Path(folder, main.stem)
                loopback.write_nats_app(app, main, "board", KEY, ["nats://127.0.0.1"])
                deployed = loopback.compile_library(Path(f"{app}-lib"), app)
                as_deployed = replace(board, library=deployed, in_rom=in_rom)
                kib = _smallest_kib(as_deployed, main)
                print(f"  the smallest heap that works: {kib} KiB", flush=True)
                if kib > _TARGET_KIB:
                    missed.append(f"a member in {_TARGET_KIB} KiB {way}")
        except (Failed, ClusterError, TimeoutError) as error:
            sys.exit(f"The fleet failed: {error}")
    return f"Missed: {'; '.join(missed)}." if missed else 0


if __name__ == "__main__":
    sys.exit(main())
