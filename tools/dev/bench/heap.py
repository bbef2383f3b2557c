"""Finds the smallest heap in which an app lives its whole life.

`perdure deploy` puts the app on the 32-bit virtual board, and `boot()` starts it.
"""

import argparse
import contextlib
import functools
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from dev.bench import heap_devices, heap_lives
from dev.bench.heap_board import Deployed, LifeFailed, deploy
from perdure_tools.errors import CommandError
from perdure_tools.toolchain.interpreters import Interpreter, find_builds

# The tests run each life in its budget, and the search starts from it. Timing moves the
# smallest heap by a step of 4 KiB, so a budget is two steps above it.
HEAP_BUDGET_KIB = {
    "counter": 80,
    "meter": 148,
    "mqtt": 188,
    "member": 228,
    "water": 180,
    "entities": 200,
}
# What `perdure deploy` may put on a Pico's filesystem for the meter.
FILES_BUDGET_KIB = 256

_LIVES: dict[str, type[heap_lives.Life]] = {
    "counter": heap_lives.Counter,
    "meter": heap_lives.Meter,
    "mqtt": heap_lives.MqttMeter,
    "member": heap_lives.Member,
    "water": heap_devices.WaterMeter,
    "entities": heap_devices.Entities,
}
_STEP_KIB = 4
_LEAST_KIB, _MOST_KIB = 32, 512
# Fragmentation can fail a heap that is larger than one that passed.
_PASSES_IN_A_ROW = 3


@dataclass(frozen=True)
class Trial:
    """An app that is deployed, and can live any number of lives from its first boot."""

    life: heap_lives.Life
    deployed: Deployed

    def live(self, heap_kib: int, show_log: bool = False) -> None:
        """Raises `LifeFailed` unless the whole life passes."""
        with self.deployed.boot(heap_kib, self.life.has_wifi) as app:
            try:
                self.life.live(app)
            finally:
                if show_log:
                    print(*app.log, sep="\n")


@contextlib.contextmanager
def trial_of(name: str, build: Interpreter) -> Iterator[Trial]:
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), name)
        folder.mkdir()
        life = _LIVES[name](folder, cleanup)
        yield Trial(life, deploy(build, folder, folder.with_suffix(".flash")))


def smallest_kib(passes: Callable[[int], bool], hint_kib: int) -> int:
    """A size that passes, as do the next two, while the one below it fails."""
    passes = functools.cache(passes)
    kib, stride = hint_kib - hint_kib % _STEP_KIB, _STEP_KIB
    # Strides double until a size fails, and then the gap is halved.
    while kib - stride >= _LEAST_KIB and passes(kib - stride):
        kib, stride = kib - stride, stride * 2
    while (stride := stride // 2) >= _STEP_KIB:
        if kib - stride >= _LEAST_KIB and passes(kib - stride):
            kib -= stride
    while not all(passes(kib + n * _STEP_KIB) for n in range(_PASSES_IN_A_ROW)):
        kib += _STEP_KIB
        if kib > _MOST_KIB:
            raise CommandError(f"the life fails even in {_MOST_KIB} KiB")
    return kib


def _passes(name: str, trial: Trial, show_log: bool, heap_kib: int) -> bool:
    began, failure = time.monotonic(), None
    try:
        trial.live(heap_kib, show_log)
    except LifeFailed as error:
        failure = f"fails: {error}"
    took_s = time.monotonic() - began
    print(f"  {name} in {heap_kib} KiB, {took_s:.0f} s: {failure or 'ok'}", flush=True)
    return failure is None


def _measure(name: str, build: Interpreter, args: argparse.Namespace) -> bool:
    with trial_of(name, build) as trial:
        print(f"{name}: deploy takes {trial.deployed.files_kib} KiB of the filesystem")
        passes = functools.partial(_passes, name, trial, args.log)
        if args.heap:
            return all([passes(kib) for kib in args.heap])
        kib = smallest_kib(passes, args.start or HEAP_BUDGET_KIB[name])
        print(f"{name}: the smallest heap is {kib} KiB", flush=True)
        return True


def main() -> int | str:
    parser = argparse.ArgumentParser(prog="make bench-heap", description=__doc__)
    parser.add_argument("apps", nargs="*", help=f"some of: {', '.join(_LIVES)}")
    size = parser.add_mutually_exclusive_group()
    size.add_argument(
        "--heap", metavar="KIB", type=int, nargs="+", help="try only these sizes"
    )
    size.add_argument("--start", metavar="KIB", type=int, help="search from this size")
    parser.add_argument("--log", action="store_true", help="show the board's log")
    args, build = parser.parse_args(), find_builds().get(32)
    if unknown := set(args.apps) - set(_LIVES):
        parser.error(f"there is no app {min(unknown)!r}. Try {', '.join(_LIVES)}")
    if build is None:
        return "This benchmark needs 32-bit MicroPython: run `perdure setup`."
    print(f"The virtual board, on {build}")
    try:
        passed = [_measure(name, build, args) for name in args.apps or _LIVES]
    except CommandError as error:
        return str(error)
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
