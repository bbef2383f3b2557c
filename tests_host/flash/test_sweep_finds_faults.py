"""The sweep can fail: it catches stores that are broken only where the power is cut."""

import pytest

from perdure.flash import layout, mount, settling
from perdure.flash.blocks import Blocks
from perdure.flash.compaction import Compactor
from perdure.flash.log import Log
from perdure.flash.settling import Tail
from perdure.persistence import PersistenceError
from perdure.testkit.nor_flash import MARGINAL_TEARS
from support.flash_sweep import Sweep


def break_only_under_cuts(break_store, patch):
    break_store(patch)
    assert Sweep(1, 8, 8000, one_in=10**12).run() == 0, "it must work without cuts"


def commits_every_record(patch):
    add = Log.add
    whole = layout.COMMIT
    patch.setattr(Log, "add", lambda log, flags, *rest: add(log, flags | whole, *rest))


def writes_on_after_a_torn_tail(patch):
    patch.setattr(Tail, "_replace_head", lambda tail: (yield))


def trusts_a_torn_header(patch):
    label = Blocks.label

    def unchecked(blocks, block):
        data = blocks.read(block, 0, layout.LABEL_SIZE)
        if data[:4] == layout.MAGIC:
            return layout.unpack_label(data)
        return label(blocks, block)

    patch.setattr(Blocks, "label", unchecked)


def takes_a_torn_write_for_damage(patch):
    scan = mount._Loader.scan_window

    def suspicious(loader, tail):
        place = scan(loader, tail)
        if tail.torn:
            loader._apply([(loader._log.link >> 8, mount._LOST, 0, 0)])
        return place

    patch.setattr(mount._Loader, "scan_window", suspicious)


def erases_the_source_before_the_copy_is_committed(patch):
    rewrite, commit = Compactor._rewrite, Log.commit

    def hasty_rewrite(compactor, first, block):
        compactor._log.source = compactor._log.order[first]
        return rewrite(compactor, first, block)

    def hasty_commit(log, block, key, counter, follower=-1):
        if follower >= 0:
            log.blocks.erase(log.source)
        commit(log, block, key, counter, follower)

    patch.setattr(Compactor, "_rewrite", hasty_rewrite)
    patch.setattr(Log, "commit", hasty_commit)


def seals_a_block_before_it_has_a_successor(patch):
    open_head, program = Log.open_head, Blocks.program

    def hasty(log):
        log.head.seal()
        return open_head(log)

    def once(blocks, block, offset, data, begins=False):
        if blocks.read(block, offset, len(data)) != data:
            program(blocks, block, offset, data, begins)

    patch.setattr(Log, "open_head", hasty)
    patch.setattr(Blocks, "program", once)


@pytest.mark.parametrize(
    "break_store",
    [
        commits_every_record,
        writes_on_after_a_torn_tail,
        trusts_a_torn_header,
        takes_a_torn_write_for_damage,
        erases_the_source_before_the_copy_is_committed,
        seals_a_block_before_it_has_a_successor,
    ],
)
def test_the_power_cut_sweep_catches_a_broken_store(break_store, monkeypatch):
    break_only_under_cuts(break_store, monkeypatch)
    with pytest.raises((AssertionError, PersistenceError)):
        Sweep(1, 8, 8000, one_in=3).run()


def leaves_the_last_operation_as_it_is(patch):
    patch.setattr(Tail, "_reprogram_last_operation", lambda tail: 0)


def takes_a_blank_tail_for_blank(patch):
    patch.setattr(settling, "SPACE_TO_BEGIN", 1 << 20)


def begins_with_a_long_program(patch):
    program = Blocks.program
    patch.setattr(Blocks, "program", lambda *arguments: program(*arguments[:4]))


def never_opens_its_spacer(patch):
    patch.setattr(Log, "unopened", property(lambda log: 0, lambda *_: None), False)


def leaves_the_newest_header_as_it_is(patch):
    def only_confirm(tail, label):
        tail._log.confirm(tail._newest)

    patch.setattr(Tail, "_reprogram_newest_block", only_confirm)


def erases_no_abandoned_block(patch):
    patch.setattr(Tail, "_erase_abandoned_blocks", lambda *_: (yield))


@pytest.mark.parametrize(
    "break_store",
    [
        leaves_the_last_operation_as_it_is,
        takes_a_blank_tail_for_blank,
        begins_with_a_long_program,
        never_opens_its_spacer,
        leaves_the_newest_header_as_it_is,
        erases_no_abandoned_block,
    ],
)
def test_the_sweep_with_marginal_cells_catches_a_broken_store(break_store, monkeypatch):
    break_only_under_cuts(break_store, monkeypatch)
    with pytest.raises((AssertionError, PersistenceError)):
        for seed in range(1, 4):
            Sweep(seed, 8, 8000, tears=MARGINAL_TEARS).run()
