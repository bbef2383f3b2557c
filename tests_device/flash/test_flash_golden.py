"""Every release must open the golden image of each format version, and write to it."""

import hashlib
from binascii import hexlify

from perdure.flash import FlashStore
from perdure.persistence import JournalFull
from perdure.testkit import PowerCut
from support.checks import MICROPYTHON
from support.flash_golden import (
    CONTENTS,
    EXPENDABLE_TO,
    contents,
    image,
    registered_classes,
)
from support.flash_model import (
    WriteOnceFlash,
    churn,
    copy_of,
    delete,
    finish,
    head_of,
    highest,
    observe,
    replay,
    write,
)
from support.flash_sweep import ALL_TEARS

SHA256 = {
    "golden-v1": b"4d295422afae304f09f7cf17b80a61207b0fc0362ecba4a83a3869af9cb4c8d1",
    "golden-v2": b"bcf72062b752cbfd22ff58c728c6ae98c823a764102f730890b553036df40b32",
}


def flash_with(name):
    data = image("flash/%s.zlib" % name)
    flash = WriteOnceFlash(len(data) // 4096)
    flash.load_image(data)
    return flash


def assert_holds_everything(store):
    with registered_classes():
        for name in CONTENTS:
            assert contents(store, name) == CONTENTS[name], name


def test_the_golden_images_are_those_that_were_released():
    for name in SHA256:
        data = image("flash/%s.zlib" % name)
        assert hexlify(hashlib.sha256(data).digest()) == SHA256[name]


def test_each_golden_image_opens_with_all_that_it_holds():
    for golden in SHA256:
        store = FlashStore(flash_with(golden))
        assert_holds_everything(store)
        written = sorted(name for name in CONTENTS if CONTENTS[name][0])
        assert finish(store.journal.persistence_ids()) == written
        assert store.usage().retired_blocks == [5]


def test_each_golden_image_takes_writes_until_the_log_has_wrapped_again():
    for golden in SHA256:
        flash = flash_with(golden)
        store = FlashStore(flash)
        finish(store.journal.mark_expendable("meter", 0))
        write(store, "new", "event")
        churn(store, 200)
        assert flash.erases > 2 * flash.block_count
        store = FlashStore(flash)
        assert_holds_everything(store)
        write(store, "buckeroo", "more")
        assert replay(store, "new") == ["event"]
        assert replay(FlashStore(flash), "buckeroo") == ["for both names", "more"]


def test_the_expendable_events_of_version_2_are_evicted_when_space_is_short():
    store = FlashStore(flash_with("golden-v2"))
    for number in range(40):
        try:
            write(store, "id %d" % number, bytes(1000))
        except JournalFull:
            break
    assert finish(store.journal.deleted_to("meter")) == EXPENDABLE_TO


def cuts_of_the_migration(start):
    """Yields the chip after each pair of cuts: one in the migration, and one in its
    retry."""
    for operation in range(1, 1000):
        for at, tear in enumerate(ALL_TEARS):
            if (operation + at) % (4 if MICROPYTHON else 2):
                continue
            flash = copy_of(start, 8 * operation + at)
            for when in operation, 1 + (operation + at) % 7:
                flash.cut_power(when, tear)
                try:
                    store = FlashStore(flash)
                    highest(store, "door")
                    if when == operation:
                        header = flash._blocks[head_of(store)[0]]
                        assert operation > 8 and header[:5] == b"PRDR\x02"
                        return
                except PowerCut:
                    pass
                flash.power_on()
            yield flash


def test_version_1_is_migrated_whole_wherever_the_cut_falls():
    for flash in cuts_of_the_migration(flash_with("golden-v1")):
        write(FlashStore(flash), "new", "event")
        flash.power_on()
        store = FlashStore(flash)
        assert_holds_everything(store)
        assert replay(store, "new") == ["event"]


def test_a_full_journal_of_version_1_is_migrated_whole_and_can_be_emptied():
    # Release 0.2.0 filled it with events and then with snapshots, until it refused both.
    payloads = [bytes((at,)) * (500 if at < 56 else 40) for at in range(5, 59)]
    for flash in cuts_of_the_migration(flash_with("full-v1")):
        store = FlashStore(flash)
        assert replay(store, "door") == ["open"]
        flash.power_on()
        store = FlashStore(flash)
        top, deleted_to, stored, snapshots = observe(store, "logger")
        assert (top, deleted_to, len(snapshots)) == (59, 5, 16)
        assert [row[2] for row in stored] == payloads
        delete(store, "logger")
        write(store, "logger", bytes(5000))
        assert replay(FlashStore(flash), "logger") == [bytes(5000)]
