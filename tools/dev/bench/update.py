"""What management costs a board's heap, and how long one command takes to update a fleet."""

import argparse
import contextlib
import io
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from dev.bench.heap import smallest_kib
from dev.environment import ROOT
from dev.managed_site import Site
from dev.servers import Mosquitto, NatsServer
from perdure_tools import cli
from perdure_tools.deploy import heap
from perdure_tools.errors import CommandError
from perdure_tools.toolchain.interpreters import Interpreter, find_builds

# Where the search for the meter's smallest heap begins.
_METER_KIB = 192

_RUN = "system.run_forever()"
_MEASURE = f"""\
system.run_for(2000)
import gc
gc.collect()
print("in use", gc.mem_alloc())
{_RUN}"""
# It has no pin to watch, since a hundred boards that poll theirs would fill two cores.
_FLEET_APP = """\
import perdure

system = perdure.boot()
print("version 1, boot", system.store.counter("boots").add(1))
system.run_forever()
"""


@contextlib.contextmanager
def _site(
    build: Interpreter, files: dict[str, str], kind: Any = Mosquitto, **settings: Any
) -> Iterator[Site]:
    with (
        tempfile.TemporaryDirectory() as folder,
        kind(Path(folder, "server")) as server,
        Site(Path(folder), server, build, files, **settings) as site,
    ):
        yield site


def _meter() -> dict[str, str]:
    paths = (ROOT / "firmware/examples/water_meter").glob("*.py")
    return {path.name: path.read_text("utf-8") for path in paths}


def _deploy(site: Site, *options: str) -> tuple[int, str]:
    """The exit status, and the last line."""
    said = io.StringIO()
    with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
        status = cli.main(["deploy", str(site.app), "--to", "meter-*", *options])
    return status, said.getvalue().splitlines()[-1]


def meter_heap_bytes(build: Interpreter, *variants: dict[str, Any]) -> list[int]:
    """What the idle water meter holds with each of these changes to its settings."""
    with _site(build, _meter()) as site:
        site.edit(_RUN, _MEASURE)
        settings, found = json.loads((site.app / "perdure.json").read_bytes()), []
        for number, changes in enumerate(variants):
            site.write({"perdure.json": json.dumps(settings | changes)})
            board = site.plug_in(f"meter-{number}")
            found.append(int(board.wait_for(r"in use (\d+)")[1]))
        return found


def meter_takes_update(build: Interpreter, heap_kib: int, *options: str) -> bool:
    """A change of one line, after which it must count on and answer."""
    with _site(build, _meter()) as site, mock.patch.object(heap, "check_fit"):
        board = site.plug_in("meter-1", heap_kib=heap_kib, rtc=True)
        try:
            board.wait_for("0 litres", 5)
            board.pulse(15, 100)
            board.wait_for("100 litres", 5)
            site.edit(">= 500", ">= 400")
            if _deploy(site, "--wait", "10", "--trial", "15", *options)[0]:
                return False
            board.pulse(15)
            return board.wait_for("101 litres|MemoryError", 5)[0] == "101 litres"
        except TimeoutError:
            return False


def _measure_heap(build: Interpreter) -> None:
    plain, watched, managed = meter_heap_bytes(
        build, {"management": None}, {"management": None, "watchdog_ms": 60_000}, {}
    )
    print(f"Idle management adds {managed - watched:,} bytes to the water meter.")
    print(f"The watchdog, which it switches on, adds {watched - plain:,} more.")
    for options in (), ("--safe-mode",):
        kib = smallest_kib(
            lambda kib: meter_takes_update(build, kib, *options),  # noqa: B023
            _METER_KIB,
        )
        print(f"The meter takes an update in {kib} KiB", *options, flush=True)


def _measure_fleet(build: Interpreter, kind: Any, count: int) -> None:
    with _site(build, {"main.py": _FLEET_APP}, kind, wifi=None) as site:
        boards = [site.plug_in(f"meter-{n}", heap_kib=160) for n in range(count)]
        for board in boards:
            board.wait_for("version 1, boot 1", 120)
        time.sleep(3)
        site.edit("version 1", "version 2")
        status, said = _deploy(site)
        if status or f" {count} updated" not in said:
            raise CommandError(f"the update failed: {said}")
        for board in boards:
            board.wait_for("version 2, boot 2")
        print(kind.__name__, said, flush=True)


def main() -> int | str:
    parts = "heap", "mqtt", "nats"
    parser = argparse.ArgumentParser(prog="make bench-update", description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--boards", type=int, default=100)
    args, build = parser.parse_args(), find_builds().get(32)
    if build is None:
        return "This benchmark needs 32-bit MicroPython: run `perdure setup`."
    try:
        if args.only in (None, "heap"):
            _measure_heap(build)
        for name, kind in ("mqtt", Mosquitto), ("nats", NatsServer):
            if args.only in (None, name):
                _measure_fleet(build, kind, args.boards)
    except CommandError as error:
        return str(error)
    return 0


if __name__ == "__main__":
    sys.exit(main())
