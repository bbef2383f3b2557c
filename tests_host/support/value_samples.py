"""Journals that hold counters, dicts and logs, for the journal tools' tests."""

import csv
import io
from pathlib import Path

from perdure.device.eras import EraClock
from perdure.device.rtc import set_clock
from perdure.flash import Engine
from perdure.store import Store
from perdure.testkit import VirtualToolbox
from perdure.testkit.nor_flash import SimulatedFlash
from support.journal_samples import BLOCK, perdure

# 2027-01-15 08:00:00 UTC.
MORNING_MS = 1_800_000_000_000
HOUR_MS = 3_600_000


class Board:
    """A store on simulated flash. Its clock is not set, unless there is a `time_ms`."""

    def __init__(self, image=None, blocks=16, time_ms=None):
        self.flash = SimulatedFlash(len(image) // BLOCK if image else blocks)
        if image:
            self.flash.load_image(image)
        self._boots = bool(image) * 1000
        self.reboot(time_ms)

    def reboot(self, time_ms=None):
        self._boots += 1
        self.toolbox = VirtualToolbox(self._boots)
        self.store = Store(Engine(self.flash, store_id=7), EraClock(self.toolbox))
        if time_ms:
            self.set_clock(time_ms)

    def set_clock(self, time_ms):
        set_clock(self.store, time_ms)

    def log(self, name, values, every_ms=1000):
        for value in values:
            self.store.log(name).append(value)
            self.toolbox.advance(every_ms)
        return self

    def entries(self, name):
        found = self.store.value_named(name).entries()
        return [(x.sequence_nr, x.time_ms, x.value) for x in found]

    def save(self, path="j"):
        """With a mark at its end, so that damage there does not pass for a power cut."""
        self.store.engine.wait(self.store.engine.mark_end())
        Path(path).write_bytes(self.flash.image())
        return path


def board_on(path, time_ms=None):
    return Board(Path(path).read_bytes(), time_ms=time_ms)


def logged(*values):
    return Board(time_ms=MORNING_MS).log("soil", values).save()


def spoil(path, old, new=None):
    """Flips a bit in the last of these bytes, or replaces them."""
    image = Path(path).read_bytes()
    assert image.count(old) == 1
    Path(path).write_bytes(image.replace(old, new or old[:-1] + bytes([old[-1] ^ 1])))
    return path


def rows_of(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def export(capsys, *arguments):
    return perdure(capsys, "export", "--zone", "UTC", *arguments)
