"""The persistence benchmark's workloads. MicroPython runs this file."""

import gc
import json
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

# CPython's stubs lack MicroPython's additions.
_gc: "Any" = gc
_time: "Any" = time

ROUNDS = 7


def used() -> int:
    gc.collect()
    count: int = _gc.mem_alloc()
    return count


def used_by_library(rig: "Any") -> int:
    del rig.journal.calls[:], rig.snapshots.calls[:], rig.toolbox.logged[:]
    return used()


def ratio(first: "Callable[[], object]", second: "Callable[[], object]") -> str:
    """How many times as long the first takes: the median of paired runs, and range."""
    ratios = []
    for _ in range(ROUNDS):
        times = []
        for work in first, second:
            gc.collect()
            started = _time.ticks_us()
            work()
            times.append(_time.ticks_diff(_time.ticks_us(), started))
        ratios.append(times[0] / times[1])
    ratios.sort()
    return "%.1f (%.1f to %.1f)" % (ratios[ROUNDS // 2], ratios[0], ratios[-1])


def show_code() -> None:
    before = used()
    for package, name in (
        ("perdure", "ActorSystem"),
        ("perdure.persistence", "PersistentActor"),
        ("perdure.persistence", "Retention"),
        ("perdure.flash", "FlashStore"),
    ):
        getattr(__import__(package, None, None, (name,)), name)
        print("Code up to %s: %.0f KiB" % (name, (used() - before) / 1024))


def new_rig() -> "Any":
    from perdure.persistence import PersistentRepr
    from perdure.testkit import Rig, SimulatedFlash

    rig = Rig(flash=SimulatedFlash(192), quiet=True)
    for count in 2000, 10_000, 20_000:
        for start in range(1, count, 100):
            numbers = range(start, start + 100)
            events = [PersistentRepr(str(count), number, 1) for number in numbers]
            rig.wait(rig.journal.store.write_messages(events))
    return rig


def recover(rig: "Any", count: int, sample_every: int = 0) -> int:
    """Returns the most heap in use at any sample, beyond that before the recovery."""
    from perdure.persistence import PersistentActor

    class Counter(PersistentActor):
        persistence_id = str(count)
        total = peak = 0

        def receive_recover(self, event: int) -> None:
            self.total += event
            if sample_every and self.total % sample_every == 0:
                self.peak = max(self.peak, used_by_library(rig) - before)

        def receive_command(self, command: object) -> None:
            self.reply((self.total, self.peak))
            self.stop()

    before = used_by_library(rig) if sample_every else 0
    total, peak = rig.ask(rig.spawn(Counter), "read")
    assert total == count
    return int(peak)


def outbox_heap(rig: "Any", backlog: int) -> int:
    from perdure.persistence import Outbox

    before = used_by_library(rig)
    outbox = rig.spawn(lambda: Outbox(str(backlog), "/user/away"))
    rig.system.run_for(60_000)
    held = used_by_library(rig) - before
    rig.system.stop(outbox)
    rig.system.run_for(1000)
    return held


def show_outbox(rig: "Any") -> None:
    outbox_heap(rig, 0), outbox_heap(rig, 10_000)  # Loads the code.
    for backlog in 0, 10_000:
        print(
            "Outbox %d events behind: %d bytes" % (backlog, outbox_heap(rig, backlog))
        )


def show_recovery(rig: "Any") -> None:
    times = ratio(lambda: recover(rig, 20_000), lambda: recover(rig, 2000))
    print("Recovery of 20,000 events against 2,000, time:", times)
    for count in 2000, 20_000:
        peak = recover(rig, count, count // 50 + 1)
        print("Recovery of %d events, peak heap: %d bytes" % (count, peak))


def show_codec() -> None:
    from perdure import codec

    event = {"meter": "north", "litres": 1234, "leak": False, "at": 86_400}

    def repeated(function: "Any", value: object) -> "Callable[[], None]":
        def work() -> None:
            for _ in range(2000):
                function(value)

        return work

    data, text = codec.encode(event), json.dumps(event, separators=(",", ":"))
    print("A 4-field event: %d bytes, against %d as JSON" % (len(data), len(text)))
    encoding = repeated(codec.encode, event), repeated(json.dumps, event)
    print("Encoding against json, time:", ratio(*encoding))
    decoding = repeated(codec.decode, data), repeated(json.loads, text)
    print("Decoding against json, time:", ratio(*decoding))


if __name__ == "__main__":
    show_code()
    show_codec()
    filled = new_rig()
    show_recovery(filled)
    show_outbox(filled)
