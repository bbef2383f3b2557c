"""Soaks the frozen water meter on the emulated Wi-Fi board, in the heap of a Pico W.

It fails on a reset, a lost reading, a long pause or a heap that grows.
"""

import argparse
import contextlib
import random
import tempfile
from collections import Counter
from pathlib import Path

from dev.wifi import Lab, faults
from dev.wifi.apps import LONGEST_PAUSE_MS, Meter
from dev.wifi.board import Heap

# A snapshot, or a table that has grown, may hold this much more.
_MOST_GROWTH_BYTES = 1024
_EVENTS_PER_CONNECTION = 1000


def _random_faults(meter: Meter, rounds: int, seed: int) -> list[Heap]:
    """Each round has one fault, or two at once, for 1 to 100 s."""
    chance, heaps = random.Random(seed), []
    met: Counter[str] = Counter()
    for _ in range(rounds):
        chosen = {chance.choice(faults.ALL)}
        if chance.random() < 0.3:
            chosen.add(chance.choice(faults.OF_THE_LINK))
        with contextlib.ExitStack() as stack:
            for fault in sorted(chosen, key=faults.ALL.index):
                stack.enter_context(fault(meter.lab, meter.board, meter.server))
                met[fault.__name__] += 1
            meter.flow(100 ** chance.random(), chance.choice([0.5, 1, 2]))
        heaps.append(_check(meter))
        if len(heaps) % 20 == 0:
            print(f"Round {len(heaps)}: {heaps[-1]}", flush=True)
    print(", ".join(f"{count} of {name}" for name, count in met.most_common()))
    return heaps


def _many_events(meter: Meter, events: int) -> list[Heap]:
    heaps = []
    while len(set(meter.readings())) < events:
        meter.flow(_EVENTS_PER_CONNECTION / 10, 10)
        connections = meter.server.log.count(" as north ")
        with faults.server_restart(meter.lab, meter.board, meter.server):
            meter.flow(3)
        heaps.append(_check(meter))
        assert meter.server.log.count(" as north ") > connections
        print(f"Connected again after {meter.board.pulses}: {heaps[-1]}", flush=True)
    return heaps


def _check(meter: Meter) -> Heap:
    meter.catch_up()
    meter.lab.run(1)
    return meter.board.heap()


def _report(meter: Meter, heaps: list[Heap]) -> None:
    lab, quarter = meter.lab, max(1, len(heaps) // 4)
    pause_ms = meter.board.longest_pause_ms(lab.is_in_handshake)
    early, late = (
        [h.used for h in part] for part in (heaps[:quarter], heaps[-quarter:])
    )
    print(
        f"In {lab.seconds / 60:.0f} minutes, {len(set(meter.readings())):,} readings of"
        f" {meter.board.pulses:,} litres arrived, with no reset.\n"
        f"Heap in use: {min(early):,} to {max(early):,} bytes in the first quarter,"
        f" {min(late):,} to {max(late):,} in the last.\n"
        f"Longest gap of a {meter.board.tick_ms} ms timer: {pause_ms:.0f} ms."
    )
    assert max(late) <= max(early) + _MOST_GROWTH_BYTES, "the heap grew"
    assert pause_ms < LONGEST_PAUSE_MS, "actors were held up"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200, help="of faults")
    parser.add_argument("--events", type=int, default=10_000, help="over TLS")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    for tls in [False] * bool(args.rounds) + [True] * bool(args.events):
        with tempfile.TemporaryDirectory() as at, Lab(Path(at), args.seed) as lab:
            meter = Meter(lab, tls=tls)
            meter.catch_up()
            if tls:
                _report(meter, _many_events(meter, args.events))
            else:
                _report(meter, _random_faults(meter, args.rounds, args.seed))


if __name__ == "__main__":
    main()
