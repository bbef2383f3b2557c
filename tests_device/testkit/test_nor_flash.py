from perdure.testkit.nor_flash import PowerCut, SimulatedFlash
from support.checks import raises, temporary_folder

BLANK = b"\xff" * 256


def page(flash, block=0, offset=0):
    buffer = bytearray(256)
    flash.readblocks(block, memoryview(buffer), offset)
    return bytes(buffer)


def torn(tear, seed, erase=False):
    flash = SimulatedFlash(1, 256, seed=seed)
    if erase:
        flash.writeblocks(0, bytes(256), 0)
    flash.cut_power(1, tear)
    with raises(PowerCut, ""):
        if erase:
            flash.ioctl(6, 0)
        else:
            flash.writeblocks(0, bytes(256), 0)
    return flash.image()


def test_programs_only_clear_bits_and_erases_set_them():
    flash = SimulatedFlash(2)
    flash.writeblocks(1, b"\x0f" * 256, 512)
    flash.writeblocks(1, b"\x3c" * 256, 512)
    assert page(flash, 1, 512) == b"\x0c" * 256
    assert flash.ioctl(6, 1) == 0
    assert flash.image() == b"\xff" * 8192


def test_a_write_without_an_offset_erases_first():
    flash = SimulatedFlash(1)
    flash.writeblocks(0, bytes(4096))
    flash.writeblocks(0, b"\x55" * 4096)
    assert flash.image() == b"\x55" * 4096


def test_operations_are_counted_and_timed():
    flash = SimulatedFlash(2)
    flash.writeblocks(0, bytes(512), 0)
    flash.ioctl(6, 1)
    flash.ioctl(3, 0)
    page(flash)
    assert (flash.programs, flash.pages_programmed, flash.syncs) == (1, 2, 1)
    assert (flash.erase_counts, flash.bytes_read) == ([0, 1], 256)
    assert flash.busy_us == 45_800


def test_the_strict_chip_refuses_misaligned_and_stray_accesses():
    flash = SimulatedFlash(2)
    with raises(ValueError, "not aligned"):
        flash.writeblocks(0, bytes(256), 1)
    with raises(ValueError, "not aligned"):
        flash.writeblocks(0, bytes(255), 0)
    with raises(ValueError, "outside"):
        page(flash, 1, 4096 - 255)
    with raises(ValueError, "outside"):
        flash.ioctl(6, 2)
    assert flash.image() == b"\xff" * 8192


def test_an_rp2_checks_nothing_and_pads_a_short_program_with_rubbish():
    flash = SimulatedFlash(1, chip="rp2")
    flash.writeblocks(0, b"abc", 0)
    assert page(flash)[:3] == b"abc" and page(flash)[3:] != BLANK[3:]
    assert flash.ioctl(6, 1) == 0
    assert flash.stray_bytes == 4096


def test_an_esp32_takes_any_alignment_and_returns_its_erase_error():
    flash = SimulatedFlash(2, 512, chip="esp32")
    flash.writeblocks(0, b"abc", 1)
    assert flash.ioctl(6, 0) == -22
    assert page(flash)[:5] == b"\xffabc\xff"
    with raises(OSError, ""):
        page(flash, 2)


def test_a_cut_falls_in_the_chosen_operation_and_lasts_until_power_on():
    flash = SimulatedFlash(1)
    seen = []
    flash.on_cut = lambda: seen.append(flash.image()[:512])
    flash.cut_power(2, "after")
    flash.writeblocks(0, bytes(256), 0)
    with raises(PowerCut, ""):
        flash.writeblocks(0, bytes(256), 256)
    assert seen == [bytes(512)]
    with raises(PowerCut, ""):
        page(flash)
    flash.power_on()
    assert page(flash) == bytes(256)


def test_each_kind_of_tear_changes_the_bits_that_its_name_says():
    assert torn("before", 0) == BLANK
    for seed in range(5):
        assert len(torn("prefix", seed).lstrip(b"\x00").rstrip(b"\xff")) <= 1
        assert len(torn("suffix", seed).lstrip(b"\xff").rstrip(b"\x00")) <= 1
        assert len(torn("prefix", seed, True).lstrip(b"\xff").rstrip(b"\x00")) <= 1
    for tear in ("prefix", "suffix", "random"):
        assert len({torn(tear, seed) for seed in range(5)} - {BLANK, bytes(256)}) > 2
        assert torn(tear, 1) == torn(tear, 1)


def test_an_injected_error_is_raised_once_and_the_power_stays_on():
    flash = SimulatedFlash(1)
    flash.fail(1, OSError(5), "before")
    with raises(OSError, ""):
        flash.writeblocks(0, bytes(256), 0)
    flash.writeblocks(0, bytes(256), 0)
    assert page(flash) == bytes(256)


def test_bits_flip_and_worn_blocks_fail_silently():
    flash = SimulatedFlash(2)
    flash.flip_bit(0, 1, 7)
    assert page(flash)[:3] == b"\xff\x7f\xff"
    flash.wear_out(0, stuck_at=0)
    flash.wear_out(1, stuck_at=1)
    for block in (0, 1):
        flash.writeblocks(block, bytes(256), 0)
    flash.ioctl(6, 0)
    assert (page(flash, 0), page(flash, 1)) == (b"\xfe" * 256, b"\x01" * 256)


def test_a_file_keeps_the_bytes_from_one_run_to_the_next():
    with temporary_folder() as folder:
        with open(folder + "/chip", "w+b", 0) as file:
            SimulatedFlash(2, file=file).writeblocks(1, b"x" * 256, 256)
        with open(folder + "/chip", "r+b", 0) as file:
            image = SimulatedFlash(2, file=file).image()
    assert image == b"\xff" * 4352 + b"x" * 256 + b"\xff" * 3584


def readings(flash):
    found = []
    for reading in "old", "new":
        flash.power_on(reading)
        found.append(flash.image()[:256])
    return found


def test_marginal_cells_read_old_or_new_until_they_are_programmed_or_erased():
    data = bytes(range(256))
    for seed in range(12):
        tear = ("barely", "nearly", "marginal")[seed % 3]
        flash = SimulatedFlash(1, 512, seed=seed)
        flash.cut_power(1, tear)
        with raises(PowerCut):
            flash.writeblocks(0, data, 0)
        old, new = readings(flash)
        assert old != new and all(old[at] & new[at] == new[at] for at in range(256))
        assert tear != "barely" or old == b"\xff" * 256
        assert tear != "nearly" or new == data
        flash.writeblocks(0, b"\xff" * 256, 0)
        assert readings(flash) == [old, new]
        if seed % 2:
            flash.ioctl(6, 0)
        else:
            flash.writeblocks(0, data, 0)
        assert readings(flash) == [b"\xff" * 256 if seed % 2 else data] * 2


def test_a_cut_erase_leaves_marginal_cells_that_read_differently_at_each_boot():
    flash = SimulatedFlash(1, 512, seed=3)
    flash.writeblocks(0, bytes(256), 0)
    flash.cut_power(1, "marginal")
    with raises(PowerCut):
        flash.ioctl(6, 0)
    seen = set()
    for _ in range(20):
        flash.power_on()
        seen.add(flash.image())
    assert len(seen) > 3
    with raises(ValueError, "'old', 'new', 'mixed'"):
        flash.power_on("weak")
