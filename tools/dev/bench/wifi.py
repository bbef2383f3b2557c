"""Measures the Wi-Fi apps on the emulated board: pauses under each fault, and heap."""

import argparse
import contextlib
import io
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from dev.wifi import Lab, faults
from dev.wifi.apps import App, GossipMember, JetStreamMember, Meter, heap_with_free
from dev.wifi.images import FROZEN, STOCK

_APPS: dict[str, Callable[..., App]] = {
    "mqtt": Meter,
    "tls": partial(Meter, tls=True),
    "udp": GossipMember,
    "jetstream": JetStreamMember,
}
_FAULT_S = 70
_STEP_KIB = 4
_MOST_KIB = 200


@contextlib.contextmanager
def _lab() -> Iterator[Lab]:
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        yield lab


def _pauses(name: str) -> None:
    with _lab() as lab:
        app = _APPS[name](lab)
        app.catch_up()
        in_handshakes = [
            app.board.longest_pause_ms(lambda s: not lab.is_in_handshake(s))
        ]
        for fault in [faults.no_fault, *app.FAULTS]:
            app.board.forget_pauses()
            with fault(lab, app.board, app.server):
                app.flow(_FAULT_S, 0.5)
            app.catch_up()
            pause_ms = app.board.longest_pause_ms(lab.is_in_handshake)
            in_handshakes.append(
                app.board.longest_pause_ms(lambda s: not lab.is_in_handshake(s))
            )
            print(f"| {name} | {fault.__name__} | {pause_ms:.0f} |", flush=True)
        if any(in_handshakes):
            print(f"| {name} | a handshake | {max(in_handshakes):.0f} |", flush=True)


def _live(name: str, firmware: Path, free_kib: int) -> int | None:
    """The KiB that the app holds at the end of a short life, or None if that fails."""
    quiet = contextlib.redirect_stdout(io.StringIO())
    with quiet, contextlib.suppress(AssertionError), _lab() as lab:
        app = _APPS[name](lab, heap_with_free(free_kib), firmware=firmware)
        app.board.tick_ms = 1000
        app.catch_up()
        app.flow(12, 10)
        with faults.dead_link(lab, app.board, app.server):
            app.flow(4, 5)
        app.catch_up()
        app.board.power_cut()
        app.board.wait_for("Wi-Fi is up")
        app.catch_up()
        with app.FAULTS[-1](lab, app.board, app.server):
            app.flow(4, 5)
        app.catch_up()
        return round(app.board.heap().used / 1024)
    return None


def _heap(name: str) -> None:
    for library, firmware in ("frozen", FROZEN), (".mpy files", STOCK):
        held_kib = _live(name, firmware, _MOST_KIB)
        if held_kib is None:
            print(f"| {name} | {library} | | over {_MOST_KIB} |", flush=True)
            continue
        # Fragmentation can fail a size above one that passed, so two in a row must pass.
        passed: list[int] = []
        for free_kib in range(
            held_kib - held_kib % _STEP_KIB, _MOST_KIB + 1, _STEP_KIB
        ):
            passed = [*passed, free_kib] if _live(name, firmware, free_kib) else []
            if len(passed) == 2:
                break
        least_kib = min(passed, default=_MOST_KIB)
        print(f"| {name} | {library} | {held_kib} | {least_kib} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["pauses", "heap"])
    parser.add_argument("--app", choices=list(_APPS), action="append")
    args = parser.parse_args()
    for table, measure, head in (
        ("pauses", _pauses, "| App | Fault | Longest gap of a 50 ms timer, ms |"),
        ("heap", _heap, "| App | Library | In use, KiB | Smallest heap, KiB |"),
    ):
        if args.only in (None, table):
            print(f"\n{head}\n{'|---' * (head.count('|') - 1)}|", flush=True)
            for name in args.app or _APPS:
                measure(name)


if __name__ == "__main__":
    main()
