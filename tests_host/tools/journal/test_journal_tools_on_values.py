"""inspect, backup, restore and repair on journals that hold counters, dicts and logs."""

import os
import random
from binascii import crc32
from pathlib import Path

import pytest

from perdure.flash import Engine
from perdure.store import Store
from perdure_tools.journal.rebuild import rebuild
from perdure_tools.journal.survey import survey
from perdure_tools.journal.values import end_era
from support.journal_samples import events_in, perdure, sample
from support.value_samples import HOUR_MS, MORNING_MS, Board, board_on, logged, spoil

NAMES = "config", "litres", "soil"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")


def garden(rounds, blocks=16):
    """The clock is set only after the last entry."""
    board = Board(blocks=blocks)
    for number in range(rounds):
        board.store.counter("litres").add(3)
        board.store.dict("config")["minutes"] = number
        board.log("soil", [{"moisture": number}])
    board.set_clock(MORNING_MS + rounds * 1000)
    return board


def lines_of(done):
    return [" ".join(line.split()) for line in done.out.splitlines()]


def fill(board, name="flood"):
    """Wraps the ring twice."""
    board.log(name, ["." * 400] * (board.flash.block_count * 20))
    board.reboot()


def test_inspect_shows_each_values_kind_and_times_and_explains_the_clock(capsys):
    board = garden(2)
    board.reboot()
    done = perdure(capsys, "inspect", board.log("soil", ["[bold]"]).save())
    assert (done.status, done.err) == (0, "")
    for line in (
        "config dict 2 2027-01-15 08:00:01 {'minutes': 1}",
        "litres counter 2 2027-01-15 08:00:01 6",
        "soil log 3 undated '[bold]'",
        "1 2027-01-15 08:00:00 {'moisture': 0}",
        "3 undated '[bold]'",
        "Perdure's own: it dates entries from before the clock was set",
        "2 the clock was set: they had begun at 2027-01-15 08:00:00 UTC",
        "Never full: old entries go when their room is needed",
    ):
        assert line in lines_of(done)
    last = "litres", 2, 6, "counter", "2027-01-15T08:00:01.000+00:00"
    assert events_in(capsys, "j", "--id", "litres")[-1] == last


def test_values_beside_actors_are_backed_up_and_restored(capsys):
    board = Board(sample(), time_ms=MORNING_MS)
    board.store.counter("litres").add(3)
    held = "1 entry of 1 value, and 52 events and 1 snapshot of 3 ids"
    assert f"Saved {held} from" in perdure(capsys, "backup", board.save(), "copy").out
    assert "Full, if nothing is deleted" in perdure(capsys, "inspect", "copy").out
    os.mkdir("app")
    assert f"Restored {held} to" in perdure(capsys, "restore", "copy", "app").out
    restored = board_on("app/perdure-state/journal.bin")
    assert restored.entries("litres") == [(1, MORNING_MS, 3)]


@pytest.mark.parametrize("kib", [64, 128, 256])
def test_a_resized_ring_keeps_a_share_of_each_history_and_never_fills(capsys, kib):
    old = garden(1200, blocks=32)
    assert perdure(capsys, "repair", old.save(), "new", "--kib", kib).status == 0
    new = board_on("new")
    for name in NAMES:
        before, after = old.entries(name), new.entries(name)
        assert len(before) < 1200 and after == before[-len(after) :]
        assert len(after) > 150 if kib == 64 else after == before
        assert after[-1][1] == MORNING_MS + 1_199_000
        assert new.store.value_named(name).kind == old.store.value_named(name).kind
    fill(new)
    assert new.store.counter("litres").add(1) == 3601
    assert new.store.dict("config")["minutes"] == 1199


def test_a_counter_whose_last_entry_is_lost_keeps_the_one_before_for_good(capsys):
    board = Board(time_ms=MORNING_MS)
    for total in [*range(1, 400), 0x12345678]:
        board.store.counter("litres").set(total)
    done = perdure(capsys, "repair", spoil(board.save(), b"\x12\x34\x56\x78"), "new")
    assert "the counter 'litres' is back at entry 399 of 400: 399" in done.out
    assert survey(Path("new").read_bytes()).history("litres").expendable_to == 398
    new = board_on("new")
    fill(new)
    assert new.store.counter("litres").add(1) == 400
    assert new.entries("litres")[-1][0] == 401


def test_skipping_a_dicts_last_entry_undoes_it(capsys):
    perdure(capsys, "repair", garden(3).save(), "new", "--skip", "config:3")
    assert board_on("new").store.dict("config")["minutes"] == 1


def test_a_value_keeps_its_kind_when_the_entry_with_its_writer_id_is_damaged(capsys):
    board = Board(time_ms=MORNING_MS)
    for total in 0x12345678, 5, 6:
        board.store.counter("litres").set(total)
    for old, new in (b"\x12\x34\x56\x78", b"ruin"), (b"$counter", b"$countes"):
        spoil(board.save(), old, new)
        assert perdure(capsys, "repair", "j", new.hex()).status == 0
        repaired = board_on(new.hex())
        assert repaired.store.counter("litres").value == 6
        assert repaired.entries("litres") == board.entries("litres")[1:]


def test_a_kind_that_is_beyond_recovery_is_asked_for_and_checked(capsys):
    spoil(logged("a", "b"), b"$log", b"ruin")
    assert "--kind soil=counter, =dict or" in perdure(capsys, "repair", "j", "x").out
    refused = perdure(capsys, "repair", "j", "new", "--kind", "soil=counter")
    assert "'soil' is no counter: entry 2 is 'b'" in refused.err
    done = perdure(capsys, "repair", "j", "new", "--kind", "soil=log")
    assert done.status == 0 and "Warning" not in done.out
    assert board_on("new").entries("soil") == [(2, MORNING_MS + 1000, "b")]
    Path("actors").write_bytes(sample())
    refused = perdure(capsys, "repair", "actors", "y", "--kind", "meter=log")
    assert "'meter' is an actor's id" in refused.err


def test_a_value_with_no_entry_left_starts_afresh(capsys):
    done = perdure(capsys, "repair", spoil(logged("doomed"), b"doomed"), "new")
    assert "the log 'soil' has no entry left" in done.out
    assert board_on("new").store.log("soil").append(1) == 1


def test_a_lost_eras_number_is_not_given_to_a_new_one(capsys):
    board = Board().log("soil", [1])
    # As when the records of `$clock` lay in a part of the image that is missing.
    found = survey(board.flash.image())
    found.ids.remove(found.history("$clock"))
    Path("j").write_bytes(rebuild(found, 16))
    perdure(capsys, "repair", "j", "new")
    new = board_on("new").log("soil", [2])
    new.set_clock(MORNING_MS + 1000)
    assert new.entries("soil") == [(1, None, 1), (2, MORNING_MS, 2)]


def test_a_restore_ends_an_era_unless_the_board_is_still_in_it():
    board = Board().log("soil", [1, 2])
    backup = board.flash.image()
    later = board.log("soil", [3]).flash.image()
    assert not end_era(survey(backup), survey(later))

    other = Board().log("soil", [7, 8])
    found = survey(backup)
    assert end_era(found, survey(other.flash.image()))
    # The other board's clock runs on through the restore.
    other.flash.load_image(rebuild(found, 16))
    other.store = Store(Engine(other.flash), other.store.timeline.clock)
    other.log("soil", [9]).set_clock(MORNING_MS + 1000)
    assert other.entries("soil") == [(1, None, 1), (2, None, 2), (3, MORNING_MS, 9)]


@pytest.fixture(scope="module")
def worn():
    """A ring that has wrapped, with several eras, and its values' entries."""
    board = Board()
    for boot in range(12):
        board.reboot()
        for number in range(45):
            board.store.counter("litres").add(3)
            board.log("soil", [f"{boot}.{number}" + "." * 60])
            if number == 30 and boot % 3:
                board.set_clock(MORNING_MS + boot * HOUR_MS)
        board.store.dict("config")["minutes"] = boot
    board.store.close()
    image = board.flash.image()
    return image, {name: Board(image).entries(name) for name in NAMES}


@pytest.mark.parametrize("seed", range(8))
def test_after_any_damage_repaired_values_open_and_have_no_wrong_entry(
    capsys, worn, seed
):
    dice, image, held = random.Random(seed), bytearray(worn[0]), worn[1]
    for _ in range(dice.choice((1, 8, 40))):
        at, size = dice.randrange(len(image) - 300), dice.choice((1, 1, 20, 300))
        image[at : at + size] = dice.randbytes(size)
    Path("j").write_bytes(image)
    warned = perdure(capsys, "repair", "j", "first").out
    unnamed = {f"unnamed-{crc32(name.encode()) & 0x3FFF}": name for name in NAMES}
    names = [f"--name={x}={name}" for x, name in unnamed.items() if f"{x}=ID" in warned]
    assert perdure(capsys, "repair", "j", "new", *names).status == 0
    assert perdure(capsys, "inspect", "new").status == 0
    new = board_on("new")
    for name in NAMES:
        by_number = {number: rest for number, *rest in held[name]}
        for number, time_ms, value in new.entries(name):
            if number >= held[name][0][0]:  # Evicted ones may reappear.
                assert by_number[number][1] == value
                assert time_ms in (None, by_number[number][0])
    total = new.store.counter("litres").value
    fill(new)
    assert new.store.counter("litres").value == total > 1500
