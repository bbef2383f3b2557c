"""Every release must open the golden image of format version 1, and write to it."""

import hashlib
from binascii import hexlify

from flash_golden import BLOCK_COUNT, CONTENTS, contents, image, registered_classes
from flash_model import WriteOnceFlash, churn, finish, replay, write
from perdure.flash import FlashStore
from perdure.flash.survey import survey

SHA256 = b"4d295422afae304f09f7cf17b80a61207b0fc0362ecba4a83a3869af9cb4c8d1"


def golden_flash():
    flash = WriteOnceFlash(BLOCK_COUNT)
    flash.load_image(image())
    return flash


def assert_holds_everything(store):
    with registered_classes():
        for name in CONTENTS:
            assert contents(store, name) == CONTENTS[name], name


def test_the_image_is_the_one_that_was_released():
    assert hexlify(hashlib.sha256(image()).digest()) == SHA256


def test_it_opens_with_all_that_it_holds():
    store = FlashStore(golden_flash())
    assert_holds_everything(store)
    written = sorted(name for name in CONTENTS if CONTENTS[name][0])
    assert finish(store.journal.persistence_ids()) == written
    assert store.usage().retired_blocks == [5]


def test_it_takes_writes_until_the_log_has_wrapped_again():
    flash = golden_flash()
    store = FlashStore(flash)
    write(store, "new", "event")
    churn(store, 200)
    assert flash.erases > 2 * BLOCK_COUNT
    store = FlashStore(flash)
    assert_holds_everything(store)
    write(store, "buckeroo", "more")
    assert replay(store, "new") == ["event"]
    assert replay(FlashStore(flash), "buckeroo") == ["for both names", "more"]


def test_a_survey_finds_all_of_it_and_no_damage():
    found = survey(image())
    assert found.damage == []
    assert {
        each.persistence_id: (each.highest, len(each.events), len(each.snapshots))
        for each in found.ids
    } == {name: (x[0], len(x[2]), len(x[3])) for name, x in CONTENTS.items()}
