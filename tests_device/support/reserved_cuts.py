"""Cuts the power under a journal in reserved files, beside a user's own files.

The soak test runs this as a program: `micropython reserved_cuts.py PORT SEED CUTS`.
"""

import os
import random
import sys

from perdure import PENDING
from perdure.device.storage import open_board_region
from perdure.flash import FlashStore
from perdure.flash.regions.reserved import ReservedFiles
from perdure.persistence import PersistentRepr
from perdure.testkit.nor_flash import TEARS, PowerCut
from support.simulated_ports import SimulatedBoard, read_file, write_file

_KEPT_EVENTS = 12


def finish(future):
    while future.poll() is PENDING:
        pass
    return future.poll()


def payload(number):
    return bytes((number % 251,)) * (40 + number * 37 % 900)


class Model:
    """What was acknowledged, and the one file operation that may or may not be."""

    def __init__(self):
        self.highest = self.deleted_to = 0
        self.files = {}
        self.changing = None

    def check_files(self):
        if self.changing:
            path, outcome = self.changing
            if _contents(path) == outcome:
                self.files[path] = outcome
            self.changing = None
        for path, data in self.files.items():
            assert _contents(path) == data, "%s was harmed" % path

    def check_journal(self, journal):
        highest = finish(journal.highest_sequence_nr("meter"))
        deleted_to = finish(journal.deleted_to("meter"))
        assert self.highest <= highest <= self.highest + 1, "events were lost"
        assert self.deleted_to <= deleted_to <= max(0, highest - _KEPT_EVENTS)
        events = finish(journal.replay_messages("meter", 1, highest, 1000))
        numbers = list(range(deleted_to + 1, highest + 1))
        assert [event.sequence_nr for event in events] == numbers
        assert all(event.payload == payload(event.sequence_nr) for event in events)
        self.highest, self.deleted_to = highest, deleted_to

    def use_journal(self, journal):
        if self.highest - self.deleted_to >= 2 * _KEPT_EVENTS:
            finish(journal.delete_messages_to("meter", self.highest - _KEPT_EVENTS))
            self.deleted_to = self.highest - _KEPT_EVENTS
        number = self.highest + 1
        finish(
            journal.write_messages([PersistentRepr("meter", number, payload(number))])
        )
        self.highest = number

    def use_files(self):
        path = random.choice(("/a", "/b", "/logs/c", "/logs/d"))
        if self.files.get(path) is not None and random.randrange(4) == 0:
            self.changing = (path, None)
            os.remove(path)
        else:
            size = random.choice((20, 700, 4096, 9000))
            self.changing = (path, bytes((random.choice((0, 7, 255)),)) * size)
            write_file("/next", self.changing[1])
            os.rename("/next", path)
        self.files[path] = self.changing[1]
        self.changing = None
        if random.randrange(6) == 0:
            # A new neighbour rewrites the link at the end of the journal's directory.
            (os.rmdir if "q" in os.listdir("/") else os.mkdir)("/q")


def _contents(path):
    try:
        return read_file(path)
    except OSError as error:
        assert error.errno == 2
        return None


def sweep(port, seed, cuts):
    """From a new board on, so that reserving and formatting are cut too."""
    random.seed(seed)
    model = Model()
    with SimulatedBoard(port, blocks=56, seed=seed) as board:
        os.mkdir("/logs")
        model.use_files()
        for cut in range(cuts + 1):
            board.restart()
            model.check_files()
            if cut < cuts:
                # Reserving takes many more operations than anything after it.
                most = 60 if "perdure-journal" in os.listdir("/") else 200
                operations = random.randint(1, most)
                board.chip.cut_power(operations, random.choice(TEARS))
            try:
                region = open_board_region(16)
                assert isinstance(region, ReservedFiles)
                journal = FlashStore(region, store_id=seed).journal
                model.check_journal(journal)
                while cut < cuts:
                    if random.randrange(8):
                        model.use_journal(journal)
                    else:
                        model.use_files()
            except PowerCut:
                pass
    return model.highest


if __name__ == "__main__":
    print(sweep(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])), "events")
