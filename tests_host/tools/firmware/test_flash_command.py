"""`perdure flash`, to a folder that is a Pico's drive and through the real esptool."""

import io
from pathlib import Path

import pytest
from littlefs import LittleFS

from perdure_tools import cli
from perdure_tools.link import ports
from support.esp_bootloader import EspBootloader
from support.firmware_samples import (
    BLOCK,
    ESPS,
    MIB,
    PICOS,
    TABLE_1_25,
    TABLE_1_26,
    app_with,
    bootloader_offset,
    esp_firmware,
    rp2_firmware,
    table_bytes,
)
from support.flash_golden import image as golden_image
from support.journal_samples import journal_of, perdure

JOURNAL_AT = 4 * MIB - 64 * 1024


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    app = app_with(folder / "app", perdure_json='{"journal_kib": 64}')
    firmwares = {chip: esp_firmware(chip) for chip in ESPS}
    firmwares["Pico"] = rp2_firmware(*PICOS["Pico"])
    for name, data in firmwares.items():
        (folder / "firmware").write_bytes(data)
        assert cli.main(["image", str(app), f"--firmware={folder}/firmware"]) == 0
        next(app.glob("build/image.*")).rename(folder / name)
    return folder


@pytest.fixture
def esp32():
    with EspBootloader("ESP32") as board:
        yield board


class Keyboard(io.StringIO):
    def isatty(self):
        return True


def drive_of(label):
    Path(label).mkdir()
    Path(label, "INFO_UF2.TXT").write_text(f"UF2 Bootloader v3.0\nBoard-ID: {label}\n")
    return Path(label)


def flashed(image, chip="ESP32"):
    return b"\xff" * bootloader_offset(chip) + image.read_bytes()


def used_with_stock_firmware(board, table, folder):
    filesystem = LittleFS(block_size=BLOCK, block_count=512)
    filesystem.mkdir(folder)
    board.flash[0x8000:0x8C00] = table_bytes(table)
    board.flash[2 * MIB :] = filesystem.context.buffer


def refusal(outcome):
    assert outcome.status == 1 and outcome.err.count("\n") == 1
    return outcome.err.removeprefix("perdure: ").rstrip()


@pytest.mark.parametrize("answer", ["y\n", " Yes\n", "\n", "no\n", ""])
def test_a_pico_in_bootsel_mode_is_written_only_after_a_yes(
    answer, images, capsys, monkeypatch
):
    written = drive_of("RPI-RP2") / "perdure.uf2"
    monkeypatch.setattr("sys.stdin", Keyboard(answer))
    outcome = perdure(capsys, "flash", images / "Pico")
    assert "RPI-RP2 may have a journal, which this would erase." in outcome.out
    if "y" in answer.lower():
        assert outcome.status == 0
        assert written.read_bytes() == (images / "Pico").read_bytes()
    else:
        assert refusal(outcome) == "nothing was written" and not written.exists()


def test_without_a_terminal_erasing_the_journal_needs_the_erase_journal_option(
    images, capsys
):
    drive = drive_of("RPI-RP2").rename("elsewhere")
    arguments = "flash", images / "Pico", "--drive", drive
    assert refusal(perdure(capsys, *arguments)).endswith("add --erase-journal.")
    assert not (drive / "perdure.uf2").exists()
    assert perdure(capsys, *arguments, "--erase-journal").status == 0
    assert (drive / "perdure.uf2").exists()


def test_no_board_two_boards_and_the_wrong_chip_end_in_a_one_line_error(
    images, capsys, monkeypatch
):
    def said(*options):
        arguments = "flash", images / "Pico", "--erase-journal", *options
        return refusal(perdure(capsys, *arguments))

    assert said().startswith("no board is attached")
    assert said("--drive", ".") == ". is not the drive of a board in BOOTSEL mode"
    drive_of("RP2350")
    assert "is for an RP2040, and the board behind" in said()
    monkeypatch.setattr(ports, "attached", lambda: ["a port"])
    assert said().startswith("several boards") and said().endswith("RP2350, a port")
    assert not list(Path().glob("*/*.uf2"))


def test_a_board_of_another_kind_is_left_running(blank_board, images, capsys):
    outcome = perdure(capsys, "flash", images / "Pico", "--port", blank_board.port)
    assert f"for an RP2040, and the board on {blank_board.port} has" in refusal(outcome)


def test_plain_firmware_and_part_of_an_image_are_refused(images, capsys):
    for data in (
        rp2_firmware(*PICOS["Pico"]),
        (images / "ESP32").read_bytes()[:-BLOCK],
    ):
        Path("file").write_bytes(data)
        assert "file has no whole app" in refusal(perdure(capsys, "flash", "file"))


@pytest.mark.parametrize("chip", ESPS)
def test_a_blank_chip_is_written_without_a_question(chip, images, capsys):
    with EspBootloader(chip) as board:
        outcome = perdure(capsys, "flash", images / chip, "--port", board.port)
    assert outcome.out.endswith(f"to the {chip}\n"), outcome.err
    assert board.flash == flashed(images / chip, chip)


def test_a_journal_in_the_same_partition_outlives_even_an_interrupted_write(
    esp32, images, capsys
):
    arguments = "flash", images / "ESP32", "--port", esp32.port
    expected = flashed(images / "ESP32")[:JOURNAL_AT] + journal_of([b"precious"])
    esp32.flash[:] = expected
    esp32.unplug_at = "FLASH_DEFL_DATA"
    assert refusal(perdure(capsys, *arguments)).startswith("esptool failed on socket")
    assert esp32.flash[0x8000:0x8C00] == b"\xff" * 0xC00
    esp32.unplug_at = None
    assert "the board keeps its journal" in perdure(capsys, *arguments).out
    assert esp32.flash == expected
    assert perdure(capsys, *arguments, "--erase-journal").status == 0
    assert esp32.flash == flashed(images / "ESP32")


def test_a_journal_of_version_1_is_found_in_its_partition_and_kept(
    esp32, tmp_path, capsys
):
    journal = golden_image()
    app = app_with(tmp_path / "app")
    (app / "perdure.json").write_text(f'{{"journal_kib": {len(journal) // 1024}}}')
    firmware, image = tmp_path / "firmware.bin", tmp_path / "image.bin"
    firmware.write_bytes(esp_firmware("ESP32", TABLE_1_25))
    assert (
        perdure(capsys, "image", app, "--firmware", firmware, "-o", image).status == 0
    )
    expected = flashed(image)[: -len(journal)] + journal
    esp32.flash[:] = expected
    # Erase the partition table, so that only the journal's headers can reveal it.
    esp32.flash[0x8000:0x8C00] = b"\xff" * 0xC00
    done = perdure(capsys, "flash", image, "--port", esp32.port)
    assert "the board keeps its journal" in done.out
    assert esp32.flash == expected


@pytest.mark.parametrize("table", [TABLE_1_25, TABLE_1_26], ids=["1.25", "1.26"])
def test_a_journal_in_files_is_asked_about_and_other_files_are_not(
    table, esp32, images, capsys
):
    arguments = "flash", images / "ESP32", "--port", esp32.port
    used_with_stock_firmware(esp32, table, "perdure-journal")
    before = bytes(esp32.flash)
    assert "has a journal in /perdure-journal" in refusal(perdure(capsys, *arguments))
    assert esp32.flash == before
    used_with_stock_firmware(esp32, table, "lib")
    assert perdure(capsys, *arguments).status == 0
    assert esp32.flash == flashed(images / "ESP32")


@pytest.mark.parametrize(
    "last, said",
    [
        ("perdure", "has a journal in a partition of another size or place"),
        ("ffat", "has files that cannot be listed, and may have a journal"),
    ],
)
def test_flashing_asks_before_erasing_a_journal_in_another_place(
    last, said, esp32, images, capsys
):
    table = TABLE_1_26 | {last: (1, 0x40, 3 * MIB, 16 * BLOCK)}
    esp32.flash[0x8000:0x8C00] = table_bytes(table)
    esp32.flash[3 * MIB : 3 * MIB + 16 * BLOCK] = journal_of([b"precious"])
    before = bytes(esp32.flash)
    outcome = perdure(capsys, "flash", images / "ESP32", "--port", esp32.port)
    assert said in refusal(outcome) and esp32.flash == before


@pytest.mark.parametrize(
    "chip, flash_mib, said",
    [
        ("ESP32-C3", 4, "is for an ESP32, and the board on {} has an ESP32-C3"),
        ("ESP32", 2, "needs 4 MiB of flash, and the board on {} has 2."),
    ],
)
def test_another_chip_or_too_little_flash_ends_in_a_one_line_error(
    chip, flash_mib, said, images, capsys
):
    with EspBootloader(chip, flash_mib) as board:
        outcome = perdure(capsys, "flash", images / "ESP32", "--port", board.port)
    assert said.format(board.port) in refusal(outcome)
    assert not board.flash.strip(b"\xff")


def test_a_port_that_is_not_there_ends_in_a_one_line_error(images, capsys, tmp_path):
    outcome = perdure(capsys, "flash", images / "ESP32", "--port", tmp_path / "gone")
    assert refusal(outcome).startswith(f"esptool failed on {tmp_path}/gone: Could not")
