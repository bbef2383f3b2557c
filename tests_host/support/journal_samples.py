"""Journals, flash dumps and a way to run `perdure`, for the journal tools' tests."""

import json
from dataclasses import dataclass

from littlefs import LittleFS

from perdure import PENDING, codec
from perdure.flash import FlashStore
from perdure.persistence import PersistentRepr, SnapshotMetadata
from perdure.testkit.nor_flash import SimulatedFlash
from perdure_tools import cli

BLOCK = 4096


class Reading:
    def __init__(self, litres):
        self.litres = litres


@dataclass
class Outcome:
    status: int
    out: str
    err: str


def perdure(capsys, *arguments):
    capsys.readouterr()
    status = cli.main([str(argument) for argument in arguments])
    return Outcome(status, *capsys.readouterr())


def events_in(capsys, source, *options):
    lines = perdure(capsys, "inspect", source, "--json", *options).out.splitlines()
    return [tuple(json.loads(line).values()) for line in lines]


def finish(future):
    while future.poll() is PENDING:
        pass
    return future.poll()


def mounted(image):
    flash = SimulatedFlash(len(image) // BLOCK)
    flash.load_image(image)
    return FlashStore(flash)


def journal_of(payloads, name="counter", blocks=16):
    flash = SimulatedFlash(blocks)
    journal = FlashStore(flash, store_id=len(payloads)).journal
    for number, payload in enumerate(payloads, 1):
        finish(journal.write_messages([PersistentRepr(name, number, payload)]))
    return flash.image()


def text_of(number):
    return f"event {number} " + "." * 200


SAMPLE_EVENTS = [("meter", number, text_of(number)) for number in range(11, 61)] + [
    ("valve", 1, "open"),
    ("valve", 5, {"$class": "Reading", "version": 2, "fields": {"litres": 7}}),
]


def sample():
    """Deleted events, a gap, details, a snapshot and a class that the tools lack."""
    flash = SimulatedFlash(16)
    store = FlashStore(flash, store_id=77)
    write = store.journal.write_messages
    codec.register(Reading, version=2)
    try:
        finish(write([PersistentRepr("gone", 1, 0), PersistentRepr("gone", 2, 0)]))
        finish(store.journal.delete_messages_to("gone", 2))
        finish(
            write([PersistentRepr("valve", 1, "open", manifest="v1", metadata=(1,))])
        )
        finish(write([PersistentRepr("valve", 5, Reading(7))], after=1))
        for number in range(1, 61):
            event = PersistentRepr("meter", number, text_of(number), writer_uuid="w1")
            finish(write([event]))
        taken = SnapshotMetadata("meter", 10, 1_800_000_000_000, "extra")
        finish(store.snapshots.save_snapshot(taken, Reading(10)))
        finish(store.journal.delete_messages_to("meter", 10))
    finally:
        codec.unregister(Reading)
    return flash.image()


def reserved_files(image):
    count = len(image) // BLOCK
    return {
        f"{index:03}-of-{count:03}": image[index * BLOCK : (index + 1) * BLOCK]
        for index in range(count)
    }


def filesystem(kib, image=None, files=None):
    """A LittleFS image with `files`, and the journal `image` in reserved files."""
    files = dict(files or {})
    for name, block in reserved_files(image or b"").items():
        files[f"/perdure-journal/{name}"] = block
    littlefs = LittleFS(block_size=BLOCK, block_count=kib // 4, prog_size=256)
    for path, data in files.items():
        if folder := path.rpartition("/")[0]:
            littlefs.makedirs(folder, exist_ok=True)
        with littlefs.open(path, "wb") as file:
            file.write(data)
    return bytes(littlefs.context.buffer)
