"""Durable events and their replay under CPython, here and in `eventsourcing`.

Each event is synced to disk before the next is made. A replay includes opening the
store. `eventsourcing` keeps its aggregate in memory between events, and SQLite runs
with a write-ahead log and `synchronous=FULL`: its quickest setting that loses nothing.
"""

import gc
import tempfile
import time
from contextlib import closing
from typing import Any
from uuid import UUID

from eventsourcing.application import AggregateNotFoundError, Application
from eventsourcing.domain import Aggregate, event

from dev.bench.row import PERDURE, Figures
from dev.environment import VENV
from perdure import PENDING, ActorSystem
from perdure.flash import FlashStore
from perdure.flash.regions import FileRegion
from perdure.flash.regions.folder import DEFAULT_BLOCKS
from perdure.persistence import PersistenceExtensionId, PersistentActor
from perdure_tools.errors import CommandError

EVENTSOURCING = "eventsourcing on SQLite"
_SYNCHRONOUS_FULL = 2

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
        app: Any = Application(
            {
                "PERSISTENCE_MODULE": "eventsourcing.sqlite",
                "SQLITE_DBNAME": folder + "/events.db",
            }
        )
        self._app = app
        with app.recorder.datastore.transaction(commit=False) as cursor:
            cursor.execute("PRAGMA synchronous")
            if cursor.fetchone()[0] < _SYNCHRONOUS_FULL:
                raise CommandError("this build of SQLite does not sync each commit")
        try:
            self._meter: Any = app.repository.get(MeterAggregate.create_id())
        except AggregateNotFoundError:
            self._meter = MeterAggregate()
            self._app.save(self._meter)

    def add(self, reading: Reading) -> None:
        self._meter.add(**reading)
        self._app.save(self._meter)

    def total(self) -> int:
        return int(self._meter.total)

    def close(self) -> None:
        self._app.close()


def _seconds(library: type[Perdure | Eventsourcing], size: int) -> tuple[float, float]:
    """To store `size` events, and to replay them."""
    readings = [
        {"litres": 1 + n % 9, "at": 1_800_000_000 + n, "valve": "north", "ok": True}
        for n in range(size)
    ]
    # Not in the system's temporary folder, which may be in RAM.
    with tempfile.TemporaryDirectory(dir=VENV) as folder:
        with closing(library(folder, size)) as meter:
            meter.total()
            gc.collect()
            began = time.perf_counter()
            for reading in readings:
                meter.add(reading)
            total = meter.total()
            stored_s = time.perf_counter() - began
        gc.collect()
        began = time.perf_counter()
        with closing(library(folder, size)) as meter:
            if meter.total() != total or total < size:
                raise CommandError(f"{library.__name__} lost events")
            return stored_s, time.perf_counter() - began


def compare(replay: bool, size: int, with_peers: bool) -> Figures:
    figures = {PERDURE: _seconds(Perdure, size)[replay] / size}
    if with_peers:
        figures[EVENTSOURCING] = _seconds(Eventsourcing, size)[replay] / size
    return figures
