"""`perdure image`, read back with esptool, littlefs-python and MicroPython."""

import os
import random
import subprocess
from pathlib import Path

import esptool
import pytest
from esptool.bin_image import LoadFirmwareImage

from perdure import __version__
from perdure_tools.deploy.inventory import inventory
from perdure_tools.firmware.frozen import FrozenLibrary, sources_digest
from perdure_tools.link import profiles
from support.board_scripts import ROOT
from support.firmware_samples import (
    BLOCK,
    COUNTER,
    E10_BLOCK,
    ESPS,
    MIB,
    PICOS,
    RISCV,
    RP2040,
    TABLE_1_25,
    TABLE_1_26,
    TABLE_OTA,
    app_with,
    bootloader_offset,
    esp_firmware,
    files_in,
    flash_from_uf2,
    rp2_firmware,
    table_in,
)
from support.journal_samples import perdure

PICO = rp2_firmware(*PICOS["Pico"])
ESP32 = esp_firmware("ESP32")
NATIVE = "import micropython\n@micropython.native\ndef fast():\n    pass\n"


def image(capsys, firmware, *options, **files):
    """Leaves the image, whichever its kind, at "out"."""
    Path("firmware").write_bytes(firmware)
    app_with("app", **files)
    out = Path("out.uf2" if firmware.startswith(b"UF2") else "out.bin")
    made = perdure(capsys, "image", "app", "--firmware=firmware", "-o", out, *options)
    if out.exists():
        out.replace("out")
    return made


def esp_flash(chip="ESP32"):
    return b"\xff" * bootloader_offset(chip) + Path("out").read_bytes()


def esp_files(flash):
    _, _, offset, size = table_in(flash)["vfs"]
    return files_in(flash[offset : offset + size])


def refusal(outcome):
    assert (outcome.status, outcome.out) == (1, "")
    assert outcome.err.count("\n") == 1 and not Path("out").exists()
    return outcome.err.removeprefix("perdure: ").rstrip()


@pytest.mark.parametrize("board", PICOS)
def test_a_uf2_fills_the_flash_with_the_firmware_and_the_app(board, capsys):
    family, flash_size, filesystem_size = PICOS[board]
    firmware = rp2_firmware(*PICOS[board])
    made = image(capsys, firmware, **{"réglages_txt": "é"})
    assert made.out.startswith(
        f"Wrote out.uf2 for the {board}: MicroPython 1.25, 2 files"
    )
    preamble = E10_BLOCK * (family != RP2040)
    assert Path("out").read_bytes().startswith(preamble)
    flash = flash_from_uf2(Path("out").read_bytes()[len(preamble) :], family)
    code = flash_from_uf2(firmware[len(preamble) :], family)
    assert flash[:-filesystem_size] == code.ljust(flash_size - filesystem_size, b"\xff")
    files = {"main.py": b"print('hello')\n", "réglages.txt": "é".encode()}
    assert files_in(flash[-filesystem_size:]) == files | inventory(files)


def test_an_rp2_board_without_a_profile_is_laid_out_as_its_firmware_says(capsys):
    made = image(capsys, rp2_firmware(RISCV, MIB, MIB // 2), fast_py=NATIVE)
    assert "for the RP2350 board" in made.out
    flash = flash_from_uf2(Path("out").read_bytes()[512:], RISCV)
    assert files_in(flash[MIB // 2 :])["fast.mpy"][:3] == bytes([77, 6, 11 << 2 | 3])


@pytest.mark.parametrize(
    "chip, table, architecture",
    [
        ("ESP32", TABLE_1_25, 10),
        ("ESP32-S3", TABLE_1_26, 10),
        ("ESP32-C3", TABLE_OTA, 11),
    ],
)
def test_a_bin_ends_with_the_app_and_a_blank_journal(chip, table, architecture, capsys):
    firmware = esp_firmware(chip, table)
    assert f"for the {chip}:" in image(capsys, firmware, fast_py=NATIVE).out
    flash, start = esp_flash(chip), table.get("vfs", TABLE_1_25["vfs"])[2]
    assert table_in(flash) == table | {
        "vfs": (1, 0x81, start, 0x3C0000 - start),
        "perdure": (1, 0x40, 0x3C0000, 0x40000),
    }
    stock = (b"\xff" * bootloader_offset(chip) + firmware).ljust(start, b"\xff")
    assert flash[:0x8000] + flash[0x8C00:start] == stock[:0x8000] + stock[0x8C00:]
    assert flash[0x3C0000:] == b"\xff" * 0x40000
    assert esp_files(flash)["fast.mpy"][:3] == bytes([77, 6, architecture << 2 | 3])
    esptool.main(["image-info", "out"])
    described = capsys.readouterr().out
    assert f"Detected image type: {chip}\n" in described
    assert described.count("(valid)") == 2


@pytest.mark.parametrize("built_for, wanted", [(4, 8), (8, 4)])
def test_another_flash_size_moves_the_journal_and_signs_the_bootloader_again(
    built_for, wanted, capsys
):
    table = TABLE_1_26 | {"vfs": (1, 0x81, 2 * MIB, (built_for - 2) * MIB)}
    firmware = esp_firmware("ESP32-S3", table, built_for)
    image(capsys, firmware, f"--flash-mib={wanted}", perdure_json='{"journal_kib": 64}')
    flash = esp_flash("ESP32-S3")
    assert table_in(flash)["perdure"] == (1, 0x40, wanted * MIB - 65536, 65536)
    assert "main.py" in esp_files(flash)
    bootloader = LoadFirmwareImage("esp32s3", flash)
    assert bootloader.stored_digest == bootloader.calc_digest
    sizes = ESPS["ESP32-S3"].ROM_LOADER.FLASH_SIZES
    assert bootloader.flash_size_freq == sizes[f"{wanted}MB"] | 0xF


def test_a_build_with_a_journal_partition_keeps_its_table(capsys):
    table = TABLE_1_26 | {
        "vfs": (1, 0x81, 2 * MIB, MIB),
        "perdure": (1, 0x41, 3 * MIB, 128 * 1024),
        "coredump": (1, 3, 0x3F0000, 0x10000),
    }
    image(capsys, esp_firmware("ESP32", table))
    assert table_in(esp_flash()) == table


def test_an_esp32_image_boots_and_recovers_from_its_partition(micropython, capsys):
    assert image(capsys, ESP32, main_py=COUNTER).status == 0
    flash = esp_flash()
    table = table_in(flash)
    Path("data").write_bytes(flash[table["vfs"][2] :])
    blocks = [str(table[label][3] // BLOCK) for label in ("vfs", "perdure")]
    script = Path(__file__).with_name("boot_esp32_image.py")
    done = subprocess.run(
        [micropython.path, script, Path("data").absolute(), *blocks],
        env={**os.environ, "MICROPYPATH": f".frozen:{ROOT}/lib:{ROOT}/tests_device"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.stdout.splitlines() == [
        "boot 1",
        "boot 2",
        "partition 'perdure' begins with PRDR",
        "/lib/perdure/__init__.mpy False",
    ], done.stderr


@pytest.mark.parametrize(
    "frozen, place",
    [
        (FrozenLibrary(__version__, sources_digest()).mark() + b"\0", []),
        (FrozenLibrary(__version__, "other").mark() + b"\0", ["perdure/__init__.mpy"]),
        (b"perdure/__init__.py\0", ["perdure/__init__.mpy"]),
    ],
)
def test_a_frozen_library_is_used_only_if_it_is_this_code(frozen, place, capsys):
    image(capsys, esp_firmware("ESP32", extra=frozen), main_py="import perdure")
    found = esp_files(esp_flash())
    assert [name for name in found if name.endswith("perdure/__init__.mpy")] == place


def test_the_default_image_is_the_same_each_time_and_keeps_out_of_git(capsys):
    Path("firmware").write_bytes(PICO)
    app, made = app_with("app"), []
    for _ in range(2):
        assert perdure(capsys, "image", app, "--firmware", "firmware").status == 0
        made.append((app / "build/image.uf2").read_bytes())
    assert made[0] == made[1]
    assert sorted(os.listdir(app / "build")) == [".gitignore", "image.uf2"]


def test_an_image_with_secrets_is_private_and_says_so(capsys):
    files = {"perdure_json": '{"wifi": {"ssid": "barn"}}'}
    files["perdure.secrets_json"] = '{"wifi": {"password": "hay and straw"}}'
    made = image(capsys, PICO, **files)
    assert "gets out.uf2 can read the secrets of perdure.secrets.json" in made.err
    assert Path("out").stat().st_mode & 0o077 == 0


def test_a_new_folder_in_boards_adds_a_chip(capsys, monkeypatch, tmp_path):
    firmware = bytearray(esp_firmware("ESP32-C3"))
    boards = tmp_path / "boards"
    (boards / "mine").mkdir(parents=True)
    monkeypatch.setattr(profiles, "_PACKAGE", tmp_path)
    profile = (ROOT / "boards/esp32/board.toml").read_text()
    (boards / "mine/board.toml").write_text(profile)
    assert refusal(image(capsys, firmware)).endswith("any of these chips: ESP32")
    (boards / "more").mkdir()
    profile = (ROOT / "boards/esp32_c3/board.toml").read_text()
    (boards / "more/board.toml").write_text(profile.replace("ESP32-C3", "Mote", 1))
    assert "the Mote" in image(capsys, firmware, perdure_json='{"board": "more"}').out


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


REFUSALS = {
    "empty": (b"", "is not firmware for any of these chips: ESP32, ESP32-C3, "),
    "web page": (b"<html>", "is not firmware for any of these chips"),
    "another esp": (flipped(ESP32, 13), "is not firmware for any of these chips"),
    "another uf2": (rp2_firmware(0xC47E5767, MIB, BLOCK), "For an ESP32, use the .bin"),
    "uf2 cut short": (PICO[:-512], "is damaged or incomplete"),
    "uf2 cut in a block": (PICO[:-9], "is damaged or incomplete"),
    "uf2 with a bad mark": (flipped(PICO, 1023), "is damaged or incomplete"),
    "another program": (PICO.replace(b"MP", b"CP"), "is not a release of MicroPython"),
    "bin cut short": (ESP32[:-40], "is damaged or incomplete"),
    "bin without a program": (ESP32[:0xE000], "is damaged or incomplete"),
    "bin with a bad program": (flipped(ESP32, 0xF040), "is damaged or incomplete"),
    "bin with a bad table": (flipped(ESP32, 0x7004), "has no partition table"),
    "app-bin": (ESP32[0xF000:], "not the .app-bin"),
    "old": (esp_firmware("ESP32", version="1.24.1"), "1.24, and Perdure needs 1.25"),
    "fat": (esp_firmware("ESP32", TABLE_1_26 | {"ffat": TABLE_1_25["vfs"]}), "FAT"),
    "usb drive": (PICO.replace(b"U" * 10, b"Board MSC\0", 1), "uses FAT"),
    "too large": (rp2_firmware(RP2040, 0x11000, 0x10000), "1 KiB into its own"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_unfit_firmware_ends_in_a_one_line_error(case, capsys):
    firmware, cause = REFUSALS[case]
    said = refusal(image(capsys, firmware))
    assert said.startswith("firmware ") and cause in said


@pytest.mark.parametrize(
    "firmware, board, said",
    [
        (PICO, "pico_w", 'for the Pico, and perdure.json says "board": "pico_w"'),
        (ESP32, "esp32_c3", 'for the ESP32, and perdure.json says "board": "esp32_c3"'),
        (PICO, "picow", "no board is called picow. There are esp32, esp32_c3, "),
    ],
    ids=["pico", "esp32", "misspelt"],
)
def test_firmware_for_another_board_than_the_apps_ends_in_a_one_line_error(
    firmware, board, said, capsys
):
    settings = f'{{"board": "{board}"}}'
    assert said in refusal(image(capsys, firmware, perdure_json=settings))


def test_an_app_or_a_journal_that_does_not_fit_ends_in_a_one_line_error(capsys):
    pico_w, noise = rp2_firmware(*PICOS["Pico W"]), random.Random(0).randbytes(MIB)
    assert refusal(image(capsys, pico_w, font_dat=noise)) == (
        "the app does not fit the filesystem's 848 KiB. Its largest file is font.dat, "
        "with 1,024 KiB."
    )
    assert "a journal of 256 KiB need 72 KiB more than a Pico W has" in refusal(
        image(capsys, pico_w, font_dat=noise[: 596 * 1024])
    )
    assert "4 MiB of flash cannot hold firmware, an app and a journal of 2,048" in (
        refusal(image(capsys, ESP32, perdure_json='{"journal_kib": 2048}'))
    )
    assert "2 MiB of flash cannot" in refusal(image(capsys, ESP32, "--flash-mib=2"))


def test_a_pico_keeps_no_room_for_a_journal_that_is_on_jetstream(capsys):
    settings = '{"nats": {"servers": ["nats://127.0.0.1"], "journal": "jetstream"}}'
    pico_w, noise = rp2_firmware(*PICOS["Pico W"]), random.Random(0).randbytes(MIB)
    made = image(capsys, pico_w, perdure_json=settings, font_dat=noise[: 596 * 1024])
    assert made.status == 0 and "journal" not in made.out


def test_no_input_is_replaced_nor_any_file_of_another_kind(capsys):
    for name in ("firmware", "app/main.py", "app/font.bin"):
        made = image(capsys, ESP32, "-o", name, font_bin="glyphs")
        assert refusal(made).startswith(f"the image cannot replace {name}.")
        assert Path(name).stat().st_size < MIB
    made = image(capsys, PICO, "-o", "notes.txt")
    assert refusal(made) == "name a .uf2 file for the image, not notes.txt"


@pytest.mark.parametrize("firmware", [PICO, ESP32], ids=["uf2", "bin"])
def test_an_image_is_not_taken_for_firmware(firmware, capsys):
    image(capsys, firmware)
    again = image(capsys, Path("out").rename("first").read_bytes())
    assert refusal(again) == "firmware has an app already. Name plain firmware."
