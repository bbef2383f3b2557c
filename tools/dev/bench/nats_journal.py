"""`NatsJournal` against nats-py making the same fenced publishes, on CPython."""

import asyncio
import statistics
import sys
import tempfile
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any

import nats
from nats.js.api import DiscardPolicy

from dev.servers import NatsServer
from perdure import Actor, ActorSystem, Future
from perdure.nats import NatsClient, NatsJournal
from perdure.persistence import PersistentRepr

_PAIRS = 7
_WRITER = "0123456789abcdef"
_EVENT = bytes(32)
# As long as the journal's message for _EVENT: header, writer, and event with its sizes.
_MESSAGE = bytes(44 + len(_WRITER) + 8 + 34)


def _perdure(url: str, name: str, ids: int, writes: int) -> float:
    system = ActorSystem()
    journal = NatsJournal(NatsClient(system, url), name)
    times = []

    def write(persistence_id: str, numbers: range) -> Generator[Any, None, None]:
        for n in numbers:
            event = PersistentRepr(persistence_id, n, _EVENT, writer_uuid=_WRITER)
            yield from journal.write_messages([event])

    class Timekeeper(Actor):
        """Runs all writers for one event, untimed, and then for the rest."""

        def pre_start(self) -> None:
            self.begin(range(1, 2))

        def begin(self, numbers: range) -> None:
            self.left = ids
            for at in range(ids):
                system.pipe(Future(write(str(at), numbers)), self.ref)

        def receive(self, failure: Any) -> None:
            if failure:
                sys.exit(f"A write failed: {failure.error}")
            self.left -= 1
            if not self.left:
                times.append(time.perf_counter())
                if len(times) == 1:
                    self.begin(range(2, 2 + writes // ids))
                else:
                    system.shutdown()

    system.spawn(Timekeeper)
    system.run_forever()
    return writes / (times[1] - times[0])


async def _nats_py(url: str, name: str, ids: int, writes: int) -> float:
    client = await nats.connect(url)
    stream = client.jetstream()
    await stream.add_stream(
        name=name, subjects=[name + ".>"], discard=DiscardPolicy.NEW
    )
    fences = [0] * ids

    async def write(at: int, count: int) -> None:
        for _ in range(count):
            headers = {"Nats-Expected-Last-Subject-Sequence": str(fences[at])}
            ack = await stream.publish(
                f"{name}.journal.{at}", _MESSAGE, headers=headers
            )
            fences[at] = ack.seq

    await asyncio.gather(*(write(at, 1) for at in range(ids)))
    started = time.perf_counter()
    await asyncio.gather(*(write(at, writes // ids) for at in range(ids)))
    seconds = time.perf_counter() - started
    await client.close()
    return writes / seconds


def main() -> None:
    print(f"Acknowledged writes a second; medians of {_PAIRS} pairs of runs")
    for sync, writes in ("2m", 2000), ("always", 500):
        extra = f'jetstream {{ sync_interval: "{sync}" }}'
        with tempfile.TemporaryDirectory() as folder:
            with NatsServer(Path(folder), extra=extra) as server:
                for ids in 1, 50:
                    ours, theirs = [], []
                    for pair in range(_PAIRS):
                        name = f"{ids}-{pair}"
                        ours.append(_perdure(server.url, "a" + name, ids, writes))
                        theirs.append(
                            asyncio.run(_nats_py(server.url, "b" + name, ids, writes))
                        )
                    ratio = statistics.median(a / b for a, b in zip(ours, theirs))
                    print(
                        f"sync {sync:6} {ids:2} at once: "
                        f"NatsJournal {statistics.median(ours):6.0f}, "
                        f"nats-py {statistics.median(theirs):6.0f}, ratio {ratio:.0%}",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
