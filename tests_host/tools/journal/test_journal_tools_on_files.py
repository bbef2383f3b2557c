import os
import random
import struct

import pytest

from perdure import codec
from perdure.flash import FlashStore
from perdure.flash.regions import FileRegion
from perdure.persistence import PersistentRepr, SnapshotSelectionCriteria
from perdure.testkit.nor_flash import SimulatedFlash
from perdure_tools.journal.image import MAX_IMAGE_SIZE, Image
from perdure_tools.journal.wear import outlook
from perdure_tools.link import ports
from perdure_tools.link.profiles import known_boards
from support.journal_samples import (
    BLOCK,
    SAMPLE_EVENTS,
    Reading,
    events_in,
    filesystem,
    finish,
    journal_of,
    mounted,
    perdure,
    reserved_files,
    sample,
    text_of,
)

SAMPLE = sample()


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setattr(ports, "comports", list)  # Never a developer's own board.


def put(path, data):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "wb") as file:
        file.write(data)
    return path


def get(path):
    with open(path, "rb") as file:
        return file.read()


def spoil(image, text):
    at = image.index(text.encode())
    return image[:at] + b"X" + image[at + 1 :]


def esp32_dump(board, vfs, partition=None):
    dump = bytearray(b"\xff" * board.filesystem_offset) + vfs + (partition or b"")
    header = b"\xe9" + bytes(11) + struct.pack("<H", board.chip_id)
    dump[board.bootloader_offset : board.bootloader_offset + 14] = header
    table = [(b"vfs", board.filesystem_offset, len(vfs))]
    if partition:
        table.append((b"perdure", board.filesystem_offset + len(vfs), len(partition)))
    for index, (label, start, size) in enumerate(table):
        entry = (b"\xaa\x50", 1, 0x40, start, size, label, 0)
        struct.pack_into("<2sBBII16sI", dump, 0x8000 + 32 * index, *entry)
    return bytes(dump)


def test_inspect_shows_ids_events_snapshots_blocks_and_life(capsys):
    shown = perdure(capsys, "inspect", put("j", SAMPLE))
    lines = [" ".join(line.split()) for line in shown.out.splitlines()]
    assert (shown.status, shown.err) == (0, "")
    for line in (
        "gone 0 2 2 0 0",
        "10 snapshot of 2027-01-15 08:00:00: Reading(litres=10)",
        "(45 earlier; --all shows them)",
        "1 'open'",
        "5 Reading(litres=7)",
        "wear ████············",
        "At 1 event a second",
    ):
        assert line in lines
    assert text_of(11) in perdure(capsys, "inspect", "j", "--all").out
    assert get("j") == SAMPLE and os.listdir() == ["j"]


def test_every_kind_of_source_gives_the_same_events(capsys):
    put("app/perdure-state/journal.bin", SAMPLE)
    for name, block in reserved_files(SAMPLE).items():
        put(f"copied/perdure-journal/{name}", block)
    put("copied/perdure-journal/.DS_Store", b"finder")
    put("littlefs.bin", filesystem(256, SAMPLE))
    for source in (
        "app",
        "app/perdure-state",
        "app/perdure-state/journal.bin",
        "copied",
        "copied/perdure-journal",
        "littlefs.bin",
    ):
        assert events_in(capsys, source) == SAMPLE_EVENTS
    assert events_in(capsys, "app", "--id", "valve") == SAMPLE_EVENTS[-2:]


@pytest.mark.parametrize("board", known_boards(), ids=lambda board: board.name)
def test_a_dump_of_each_board_is_read_and_recognised(board, capsys):
    if board.filesystem_kib:
        firmware = b"firmware" + b"littlefs" * (board.filesystem_offset // 8 - 1)
        dump = firmware + filesystem(board.filesystem_kib, SAMPLE)
        assert len(dump) in (2 << 20, 4 << 20)
    else:
        dump = esp32_dump(board, filesystem(2048, SAMPLE))
    assert events_in(capsys, put("dump", dump)) == SAMPLE_EVENTS
    assert f"a flash dump ({board.name})" in perdure(capsys, "inspect", "dump").out


def test_a_dumps_partition_is_chosen_as_boot_would(capsys):
    esp32 = known_boards()[0]
    put("dump", esp32_dump(esp32, filesystem(256), SAMPLE))
    assert events_in(capsys, "dump") == SAMPLE_EVENTS
    put("dump", esp32_dump(esp32, filesystem(256, SAMPLE), b"\xff" * len(SAMPLE)))
    assert events_in(capsys, "dump") == SAMPLE_EVENTS
    put("dump", esp32_dump(esp32, filesystem(256, SAMPLE), SAMPLE))
    assert "has two journals" in perdure(capsys, "inspect", "dump").err


def test_a_journal_is_salvaged_from_under_a_reformatted_filesystem(capsys):
    put("dump", filesystem(256)[: 2 * BLOCK] + filesystem(256, SAMPLE)[2 * BLOCK :])
    repaired = perdure(capsys, "repair", "dump", "new")
    assert "no filesystem leads to this journal" in repaired.out
    assert events_in(capsys, "new") == SAMPLE_EVENTS


def test_values_that_json_lacks_are_marked(capsys):
    huge, lookalike = 1 << 20_000, {"$bytes": "01"}
    put("j", journal_of([(1, None), b"\x01", {2: 3}, float("inf"), huge, lookalike]))
    assert [event[2] for event in events_in(capsys, "j")] == [
        [1, None],
        {"$bytes": "01"},
        {"$dict": [[2, 3]]},
        {"$float": "inf"},
        {"$int": hex(huge)},
        {"$dict": [["$bytes", "01"]]},
    ]
    assert perdure(capsys, "inspect", "j").status == 0


def test_stored_text_cannot_control_the_terminal(capsys):
    put("j", journal_of(["\x1b[2J"], name="\x1b[31m[bold]x\n"))
    shown = perdure(capsys, "inspect", "j").out
    assert "\x1b" not in shown and shown.count(r"\x1b[31m[bold]x\n") == 2


def test_the_expected_life_is_a_little_short_of_what_the_simulated_chip_shows():
    flash = SimulatedFlash(32)
    journal = FlashStore(flash).journal
    for number in range(1, 9001):
        finish(journal.write_messages([PersistentRepr("meter", number, bytes(30))]))
        if number == 100:
            early = outlook(Image("", flash.image()).survey(), cycles=1000)
        if number % 200 == 0:
            finish(journal.delete_messages_to("meter", number))
    observed = 9000 * 1000 / (sum(flash.erase_counts) / 32)
    assert 0.5 * observed < early.events_until_worn < observed


@pytest.mark.parametrize(
    "data, error",
    [
        (b"", "is empty"),
        (b"notes", "holds no journal"),
        (random.Random(1).randbytes(16 * BLOCK), "holds no journal"),
        (filesystem(64), "holds no journal"),
    ],
    ids=["empty", "text", "noise", "filesystem"],
)
def test_what_is_no_journal_ends_in_a_one_line_error(data, error, capsys):
    put("j", data)
    for command in (["inspect", "j"], ["repair", "j", "new"], ["restore", "j", "."]):
        refused = perdure(capsys, *command)
        assert refused.status == 1 and error in refused.err
        assert refused.err.count("\n") == 1
    assert os.listdir() == ["j"]


def test_wrong_names_end_in_a_one_line_error(capsys):
    put("j", SAMPLE)
    with open("huge", "wb") as file:
        file.truncate(MAX_IMAGE_SIZE + 1)
    for command, error in (
        (["inspect", "nothing"], "no port, folder or file named nothing"),
        (["inspect", "."], "holds no journal"),
        (["inspect", "huge"], "is over 64 MiB"),
        (["inspect"], "no board is attached"),
        (["inspect", "j", "--id", "pump"], "has no id 'pump'"),
        (["backup", "j", "huge"], "huge exists already"),
        (["repair", "j", "j"], "j exists already"),
        (["backup", "j", "no/such"], "there is no folder no"),
        (["restore", "nothing", "."], "there is no backup named nothing"),
        (["restore", "j", "huge"], "huge is a file"),
    ):
        refused = perdure(capsys, *command)
        assert refused.status == 1 and error in refused.err
    assert get("j") == SAMPLE


def test_with_two_boards_the_port_must_be_named(capsys, monkeypatch):
    class Port:
        vid = 0x2E8A

        def __init__(self, device):
            self.device = device

    monkeypatch.setattr(ports, "comports", lambda: [Port("one"), Port("two")])
    assert "name one: one, two" in perdure(capsys, "inspect").err


def test_repair_keeps_numbers_gaps_details_and_unknown_classes(capsys):
    repaired = perdure(capsys, "repair", put("j", SAMPLE), "new", "--kib", "128")
    assert "No damage was found." in repaired.out and len(get("new")) == 128 * 1024
    assert events_in(capsys, "new") == SAMPLE_EVENTS
    store = mounted(get("new"))
    assert finish(store.journal.highest_sequence_nr("gone")) == 2
    assert finish(store.journal.deleted_to("meter")) == 10
    first = finish(store.journal.replay_messages("valve", 1, 1, 1))[0]
    assert (first.manifest, first.metadata) == ("v1", (1,))
    assert (
        finish(store.journal.replay_messages("meter", 1, 99, 1))[0].writer_uuid == "w1"
    )
    codec.register(Reading, version=2)
    try:
        latest = SnapshotSelectionCriteria.latest()
        snapshot = finish(store.snapshots.load_snapshot("meter", latest))
    finally:
        codec.unregister(Reading)
    assert (snapshot.data.litres, snapshot.metadata.metadata) == (10, "extra")
    assert snapshot.metadata.timestamp == 1_800_000_000_000


def test_a_damaged_event_is_reported_everywhere_and_repair_saves_the_rest(capsys):
    damaged = spoil(SAMPLE, "event 20 ")
    loss = "event 20 of 'meter' cannot be read"
    shown = perdure(capsys, "inspect", put("j", damaged))
    assert shown.status == 1 and loss in shown.out
    as_json = perdure(capsys, "inspect", "j", "--json")
    assert as_json.status == 1 and loss in as_json.err
    copied = perdure(capsys, "backup", "j", "copy")
    assert copied.status == 1 and loss in copied.err and get("copy") == damaged
    assert "is damaged" in perdure(capsys, "restore", "j", ".").err
    assert loss in perdure(capsys, "repair", "j", "new").out
    assert perdure(capsys, "inspect", "new").status == 0
    assert events_in(capsys, "new") == [e for e in SAMPLE_EVENTS if e[1] != 20]
    assert get("j") == damaged


def test_repair_salvages_a_partial_set_and_a_file_that_was_cut_short(capsys):
    for name, block in reserved_files(SAMPLE).items():
        if name != "001-of-016":
            put(f"copied/{name}", block)
    put("short", SAMPLE[: 2 * BLOCK + 1000])
    for source, flaw in (
        ("copied", "001-of-016 is missing"),
        ("short", "in the middle"),
    ):
        assert flaw in perdure(capsys, "repair", source, source + ".new").out
        salvaged = events_in(capsys, source + ".new")
        assert 20 < len(salvaged) < len(SAMPLE_EVENTS)
        assert len(get(source + ".new")) == len(SAMPLE)


def test_repair_says_when_the_new_size_is_too_small(capsys):
    put("j", journal_of([bytes(1000)] * 80, blocks=32))
    assert (
        "do not fit in 64 KiB" in perdure(capsys, "repair", "j", "n", "--kib", 64).err
    )
    assert not os.path.exists("n")


def test_randomly_damaged_dumps_never_end_in_a_traceback_or_an_invented_event(capsys):
    rng = random.Random(4)
    everything = SAMPLE_EVENTS + [("meter", n, text_of(n)) for n in range(1, 11)]
    everything += [("gone", 1, 0), ("gone", 2, 0)]
    for turn in range(40):
        dump = bytearray(filesystem(128, SAMPLE) if turn % 2 else SAMPLE)
        used = [at for at in range(0, len(dump), 64) if dump[at] != 0xFF]
        for _ in range(rng.choice((1, 3, 20))):
            at, size = rng.choice(used), rng.choice((1, 60, 300))
            dump[at : at + size] = rng.randbytes(size)
        if perdure(capsys, "repair", put("j", dump), turn).status == 0:
            assert perdure(capsys, "inspect", turn).status == 0
            for event in events_in(capsys, turn):
                assert event[1:] in [known[1:] for known in everything]


def test_restore_into_an_app_replaces_a_journal_only_when_asked_and_saves_it(capsys):
    other = journal_of([1, 2])
    os.mkdir("app")
    assert perdure(capsys, "restore", put("other", other), "app").status == 0
    refused = perdure(capsys, "restore", put("j", SAMPLE), "app")
    assert "holds 2 events and 0 snapshots of 1 id. Add --replace" in refused.err
    assert get("app/perdure-state/journal.bin") == other
    assert perdure(capsys, "restore", "j", "app", "--replace").status == 0
    assert get("app/perdure-state/journal.bin") == SAMPLE
    assert perdure(capsys, "restore", "other", "app", "--replace").status == 0
    assert (get("replaced-1.journal"), get("replaced-2.journal")) == (other, SAMPLE)


def test_a_running_app_can_be_inspected_but_not_restored_over(capsys):
    region = FileRegion(put("app/perdure-state/journal.bin", SAMPLE))
    try:
        assert events_in(capsys, "app") == SAMPLE_EVENTS
        other = put("other", journal_of([1]))
        refused = perdure(capsys, "restore", other, os.path.abspath("app"), "--replace")
    finally:
        region.close()
    assert "is in use by a running app" in refused.err
    assert get("app/perdure-state/journal.bin") == SAMPLE


def test_a_backup_with_larger_blocks_is_restored_with_those_that_boot_mounts(capsys):
    flash = SimulatedFlash(8, 16_384)
    finish(FlashStore(flash).journal.write_messages([PersistentRepr("meter", 1, 7)]))
    os.mkdir("app")
    assert perdure(capsys, "restore", put("j", flash.image()), "app").status == 0
    journal = mounted(get("app/perdure-state/journal.bin")).journal
    assert [x.payload for x in finish(journal.replay_messages("meter", 1, 9, 9))] == [7]


def test_repair_of_a_truncated_file_says_that_numbers_may_be_used_again(capsys):
    for length, warns in ((2 * BLOCK, True), (9000, True), (len(SAMPLE), False)):
        out = perdure(capsys, "repair", put("j", SAMPLE[:length]), length).out
        assert ("last events may be gone" in out) == warns


def with_one_state_record():
    """An image, and where the only record that names "meter" begins."""
    image = bytearray(journal_of([1, 2, 3], name="meter"))
    assert image.count(b"meter") == 1
    return image, image.index(b"meter") - 26


def test_a_name_outlives_any_flipped_bit_in_its_only_record():
    image, start = with_one_state_record()
    for offset in range(35):
        image[start + offset] ^= 1 << offset % 8
        found = Image("", bytes(image)).survey()
        assert [each.persistence_id for each in found.ids] == ["meter"] and found.damage
        image[start + offset] ^= 1 << offset % 8


def test_repair_recovers_a_name_that_wider_damage_has_spared(capsys):
    image, start = with_one_state_record()
    image[start : start + 12] = bytes(12)
    assert "Warning" not in perdure(capsys, "repair", put("j", image), "new").out
    assert events_in(capsys, "new") == [("meter", at, at) for at in (1, 2, 3)]


def test_repair_warns_of_a_lost_name_and_takes_it_from_the_user(capsys):
    image, _ = with_one_state_record()
    put("j", image.replace(b"meter", b"xxxxx"))
    warned = perdure(capsys, "repair", "j", "nameless").out
    lost = events_in(capsys, "nameless")[0][0]
    assert "would recover with nothing" in warned and f"--name {lost}=ID" in warned
    for source in ("j", "nameless"):
        new = source + ".new"
        out = perdure(capsys, "repair", source, new, "--name", f"{lost}=a=b").out
        assert "unnamed" not in out
        assert events_in(capsys, new) == [("a=b", at, at) for at in (1, 2, 3)]
    for naming, error in (
        ("unnamed-99999=meter", "has no id 'unnamed-99999'"),
        (f"{lost}={lost}", "already"),
    ):
        assert error in perdure(capsys, "repair", "j", "no", "--name", naming).err
    for naming in ("meter", f"{lost}= ", f"{lost}={'x' * 256}", f"{lost}=\udcff"):
        with pytest.raises(SystemExit):
            perdure(capsys, "repair", "j", "no", "--name", naming)
    assert not os.path.exists("no")
