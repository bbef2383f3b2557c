"""What the emulated Pico runs for the rows on the store. See `used_pico`."""

import time

import perdure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

# It takes 32 bytes as a line of a file, and about as many in the log.
ENTRY = bytes(range(32))
# A LittleFS append copies the file's last block, so measure one whole block of appends.
APPENDS = 4096 // len(ENTRY)
RENAMES = 64

_clock: "Any" = time


def _span(step: "Callable[[Any], object]", argument: object, times: int) -> "list[int]":
    began = _clock.ticks_us()
    for _ in range(times):
        step(argument)
    return [began, _clock.ticks_us()]


def _append_to_a_file() -> "list[int]":
    def append(entry: bytes) -> None:
        file.write(entry)
        file.flush()  # As durable as closing it, and quicker.

    with open("entries", "ab") as file:
        append(ENTRY * APPENDS)
        return _span(append, ENTRY, APPENDS)


def _replace_a_json_file() -> "list[int]":
    import json
    import os

    state = {"litres": 100_000}

    def add(amount: int) -> None:
        state["litres"] += amount
        with open("state.new", "w") as file:
            json.dump(state, file)
        os.rename("state.new", "state.json")

    return _span(add, 1, RENAMES)


def _report(spans: "dict[str, Any]") -> None:
    import json

    print("spans", json.dumps(spans), "end")


def write(kind: str, times: int, with_peers: bool) -> None:
    store = perdure.open_store()
    value: "Any" = store.counter("value") if kind == "counter" else store.log("value")
    latest = value.latest()
    if latest:
        __import__("machine").RTC().datetime((2026, 6, 1, 0, 12, 0, 0, 0))
        step, argument = (value.add, 1) if kind == "counter" else (value.append, ENTRY)
        step(argument)
        spans = {"recovered": latest.sequence_nr, "store": _span(step, argument, times)}
        if with_peers:
            spans.update(append=_append_to_a_file(), rename=_replace_a_json_file())
        _report(spans)


def wake() -> None:
    number = perdure.open_store().log("value").append(ENTRY)
    _report({"wake": [0, _clock.ticks_us()], "recovered": number - 1})


def read(entries: int) -> None:
    log = perdure.open_store().log("value")
    latest = log.latest()
    if latest:
        import gc

        count, began = 0, _clock.ticks_us()
        for entry in log.entries(latest.sequence_nr - entries):
            count += entry.value == ENTRY
        span = [began, _clock.ticks_us()]
        gc.collect()
        _report({"read": span, "recovered": count})
