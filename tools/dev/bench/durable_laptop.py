"""Durable events and their replay under CPython, here and in `eventsourcing`.

Each event is synced to disk before the next is made. A replay includes opening the
store. `eventsourcing` keeps its aggregate in memory between events, and SQLite runs
with a write-ahead log and `synchronous=FULL`: its quickest setting that loses nothing.
Its commits are quicker once that log has stopped growing, so both sides are warmed up.
"""

import gc
import os
import tempfile
import time
from contextlib import ExitStack, closing
from typing import Any
from uuid import UUID

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event

from dev.bench.row import PERDURE, Figures
from dev.environment import VENV
from perdure import PENDING, ActorSystem
from perdure.flash import FlashStore
from perdure.flash.regions import FileRegion
from perdure.flash.regions.region import DEFAULT_BLOCKS
from perdure.persistence import PersistenceExtensionId, PersistentActor
from perdure_tools.errors import CommandError

EVENTSOURCING = "eventsourcing on SQLite"
_SYNCHRONOUS_FULL = 2
# SQLite starts its log over after 1,000 pages, and an event takes two or more.
_WARM_UP = 500
# Disk latency drifts by more than the two libraries differ, so they take short turns.
_EVENTS_PER_TURN = 25

Reading = dict[str, Any]


class MeterActor(PersistentActor):
    persistence_id = "meter"
    total = 0

    def receive_recover(self, reading: Reading) -> None:
        self.total += reading["litres"]

    def receive_command(self, command: Reading | None) -> None:
        if command is None:
            self.reply(self.total)
        else:
            self.persist(command, self.receive_recover)


class Perdure:
    def __init__(self, folder: str, size: int) -> None:
        region = FileRegion(folder + "/journal.bin", max(DEFAULT_BLOCKS, size // 30))
        store = FlashStore(region)
        self._system = ActorSystem()
        self._system.register_extension(
            PersistenceExtensionId(store.journal, store.snapshots)
        )
        self._system.on_shutdown(region.close)
        self._meter = self._system.spawn(MeterActor, mailbox_size=size + 1)

    def add(self, reading: Reading) -> None:
        self._meter.tell(reading)
        self._system.run_until_idle()

    def total(self) -> int:
        answer = self._meter.ask(None, 600_000)
        while answer.poll() is PENDING:
            self._system.run_until_idle()
        return int(answer.poll())

    def close(self) -> None:
        self._system.shutdown()


class MeterAggregate(Aggregate):
    def __init__(self) -> None:
        self.total = 0

    @staticmethod
    def create_id() -> UUID:
        return UUID(int=1)

    @event("Added")
    def add(self, litres: int, at: int, valve: str, ok: bool) -> None:
        self.total += litres


class Eventsourcing:
    def __init__(self, folder: str, size: int) -> None:
        path = folder + "/events.db"
        is_new = not os.path.exists(path)
        self._app: Any = Application(
            {
                "PERSISTENCE_MODULE": "eventsourcing.sqlite",
                "SQLITE_DBNAME": path,
                "CREATE_TABLE": "yes" if is_new else "no",
            }
        )
        if is_new:
            self._require_synced_log()
            self._meter: Any = MeterAggregate()
            self._app.save(self._meter)
        else:
            self._meter = self._app.repository.get(MeterAggregate.create_id())

    def _require_synced_log(self) -> None:
        with self._app.recorder.datastore.transaction(commit=False) as cursor:
            cursor.execute("SELECT * FROM pragma_journal_mode, pragma_synchronous")
            mode, synchronous = cursor.fetchone()
        if mode != "wal" or synchronous < _SYNCHRONOUS_FULL:
            raise CommandError(
                "this SQLite has no write-ahead log, or does not sync it"
            )

    def add(self, reading: Reading) -> None:
        self._meter.add(**reading)
        self._app.save(self._meter)

    def total(self) -> int:
        return int(self._meter.total)

    def close(self) -> None:
        self._app.close()


Meter = Perdure | Eventsourcing


def _seconds_to_store(meters: dict[str, Meter], readings: list[Reading]) -> Figures:
    took = dict.fromkeys(meters, 0.0)
    for meter in meters.values():
        meter.total()  # Waits until the meter has started.
    gc.collect()
    for first in range(0, len(readings), _EVENTS_PER_TURN):
        for name, meter in meters.items():
            began = time.perf_counter()
            for reading in readings[first : first + _EVENTS_PER_TURN]:
                meter.add(reading)
            meter.total()
            took[name] += time.perf_counter() - began
    return took


def _seconds_to_replay(
    library: type[Meter], folder: str, readings: list[Reading]
) -> float:
    gc.collect()
    began = time.perf_counter()
    with closing(library(folder, len(readings))) as meter:
        total, took = meter.total(), time.perf_counter() - began
    if total != sum(reading["litres"] for reading in readings):
        raise CommandError(f"{library.__name__} lost events")
    return took


def compare(replay: bool, size: int, with_peers: bool) -> Figures:
    libraries: dict[str, type[Meter]] = {PERDURE: Perdure}
    if with_peers:
        libraries[EVENTSOURCING] = Eventsourcing
    warm_up = 0 if replay else min(size, _WARM_UP)
    readings: list[Reading] = [
        {"litres": 1 + n % 9, "at": 1_800_000_000 + n, "valve": "north", "ok": True}
        for n in range(warm_up + size)
    ]
    # Not in the system's temporary folder, which may be in RAM.
    with tempfile.TemporaryDirectory(dir=VENV) as folder:
        with ExitStack() as stack:
            meters = {
                name: stack.enter_context(closing(library(folder, len(readings))))
                for name, library in libraries.items()
            }
            _seconds_to_store(meters, readings[:warm_up])
            stored = _seconds_to_store(meters, readings[warm_up:])
        replayed = {
            name: _seconds_to_replay(library, folder, readings)
            for name, library in libraries.items()
        }
    return {name: s / size for name, s in (replayed if replay else stored).items()}
