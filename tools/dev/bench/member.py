"""The heap of a member with persistence, in a cluster of 8 on loopback, in real time.

The member is a 32-bit MicroPython process. Its seven peers share this CPython process,
each with an actor system and a UDP socket of its own.
"""

import argparse
import contextlib
import secrets
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from dev import loopback
from dev.bench.peers import Echo, Peer
from perdure import PENDING, Future
from perdure.cluster import ClusterError, ClusterExtensionConfig
from perdure_tools.toolchain.interpreters import find_builds

_APP = Path(__file__).with_name("member_app.py")
_KEY = secrets.token_hex(16)
# Twenty times the default pace, so that a thousand restarts take minutes.
_GOSSIP: dict[str, Any] = {"gossip_interval_ms": 50, "heartbeat_expiry_ms": 30_000}
_PATIENCE_S = 20
_AT_ONCE = 5
_TARGET_KIB = 160
# A leak of one heap block per restart would be 12.8 KB between the first and last fifth.
_MOST_GROWTH_BYTES = 4096


class Failed(Exception):
    pass


def _start_peer(name: str, port: int, seed_port: int) -> Peer:
    homes = {"meter": lambda _: "board"}
    config = ClusterExtensionConfig("farm", name, {"peer-echo": Echo}, homes, **_GOSSIP)
    return Peer(config, _KEY, port, seed_port)


class _Cluster:
    def __init__(self, member: loopback.Process, peers: list[Peer]) -> None:
        self._member, self._peers = member, peers
        self._litres = 0

    def _run_until(self, done: Callable[[], object]) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while not done():
            if self._member.child.poll() is not None or "Error" in self._member.log:
                raise Failed(self._member.log.strip().rpartition("\n")[2])
            if time.monotonic() > deadline:
                raise Failed("the cluster did not settle")
            for peer in self._peers:
                peer.system.run_until_idle()
            if not done():
                time.sleep(0.0005)

    def _results(self, futures: list[Future[Any]]) -> list[Any]:
        try:
            self._run_until(lambda: all(f.poll() is not PENDING for f in futures))
        except ClusterError as error:
            raise Failed(str(error))
        return [future.poll() for future in futures]

    def settle(self) -> None:
        """Until every peer has heard that all 8, the member too, have one view."""
        self._run_until(
            lambda: all(len(p.cluster.members()) == 8 for p in self._peers)
            and len({p.cluster.consensus() for p in self._peers} - {None}) == 1
            and all(p.cluster.consensus() for p in self._peers)
        )

    def round(self, number: int) -> None:
        """A hundred requests to the member, and then a peer's restart."""
        for batch in range(100 // _AT_ONCE):
            request = self._peers[(number + batch) % 7].cluster.request
            field = f"field-{number}-{batch}"
            asked = [request("meter", "main", 1), request("relay", "relay", field)]
            asked += [request("echo", str(n), [number, field]) for n in range(3)]
            self._litres += 1
            expected = [self._litres, field] + 3 * [[number, field]]
            if (replies := self._results(asked)) != expected:
                raise Failed(f"the replies are {replies}, not {expected}")
        self._peers[number % 7].crash()
        self._peers[number % 7].start()
        self.settle()

    def free_heap(self) -> int:
        return int(
            self._results([self._peers[0].cluster.status("board")])[0]["free_heap"]
        )


@contextlib.contextmanager
def _cluster_of_8(board: loopback.MicroPython, retention: bool) -> Iterator[_Cluster]:
    own, *others = loopback.free_ports(8)
    with contextlib.ExitStack() as stack:
        app = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        loopback.write_app(
            app, _APP, "board", _KEY, loopback.over_udp(own, [], **_GOSSIP)
        )
        if not retention:
            (app / "no-retention").touch()
        member = stack.enter_context(loopback.Process(app, board))
        peers = [_start_peer(f"peer-{n}", port, own) for n, port in enumerate(others)]
        for peer in peers:
            stack.callback(peer.crash)
        cluster = _Cluster(member, peers)
        cluster.settle()
        yield cluster


def _free_heap_by_round(
    board: loopback.MicroPython, rounds: int, retention: bool = True
) -> list[int]:
    with _cluster_of_8(board, retention) as cluster:
        free = []
        for number in range(rounds):
            cluster.round(number)
            free.append(cluster.free_heap())
        return free


def _smallest_kib(board: loopback.MicroPython, retention: bool) -> int:
    """Tries heaps upwards in steps of 4 KiB, until 6,000 requests and 60 restarts pass."""
    for kib in range(board.heap_kib, 400, 4):
        try:
            _free_heap_by_round(replace(board, heap_kib=kib), 60, retention)
            return kib
        except Failed as error:
            print(f"  {kib} KiB: {error}", flush=True)
    raise Failed("no heap was enough")


def _is_flat(board: loopback.MicroPython, rounds: int) -> bool:
    free = _free_heap_by_round(board, rounds)
    fifths = [free[n * rounds // 5 : (n + 1) * rounds // 5] for n in range(5)]
    # Minima are compared, because the cache of replies fills and empties in cycles.
    least = [min(fifth) for fifth in fifths]
    print(
        f"  in {board.heap_kib} KiB, over {100 * rounds:,} requests and {rounds:,} "
        f"restarts, the least free heap in each fifth: {least}; the most: {max(free)}",
        flush=True,
    )
    return least[0] - least[-1] <= _MOST_GROWTH_BYTES


def main() -> int | str:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1000, help="5 or more")
    args, build = parser.parse_args(), find_builds().get(32)
    if build is None:
        sys.exit("This benchmark needs 32-bit MicroPython.")
    print(build)
    with tempfile.TemporaryDirectory() as folder:
        library = loopback.compile_library(Path(folder))
        on_heap = loopback.MicroPython(build, library, 180)
        in_rom = loopback.MicroPython(build, library, 100, in_rom=True)
        try:
            for way, board, retention in (
                ("Code on the heap, from .mpy, with retention", on_heap, True),
                ("Code on the heap, from .mpy, with no snapshots", on_heap, False),
                ("Code in ROM, with retention", in_rom, True),
            ):
                print(way, flush=True)
                kib = _smallest_kib(board, retention)
                print(f"  the smallest heap that works: {kib} KiB", flush=True)
            flat = _is_flat(replace(in_rom, heap_kib=_TARGET_KIB), args.rounds)
        except Failed as error:
            sys.exit(f"The member failed: {error}")
    return 0 if flat else "The heap grew."


if __name__ == "__main__":
    sys.exit(main())
