"""The journal beside FAT, on the real `rp2.Flash` and within a Pico's stack."""

from pathlib import Path

from emulated_pico import EmulatedPico


def test_a_journal_on_fat_outlives_a_new_format(frozen, image_of, report):
    app = Path(__file__).with_name("apps") / "fat"
    with EmulatedPico(image_of(app, frozen)) as pico:
        times = []
        for total in ("3", "6", "9"):
            times.append(pico.wait_for(r"booted in (\d+) ms")[1])
            assert pico.wait_for(r"total (\d+)\r")[1] == total
        assert pico.wait_for(r"crashes kept: (\d+)\r")[1] == "1"
        headroom = pico.stack_headroom()
    report(f"Boots on FAT take {', '.join(times)} ms, and leave {headroom} of stack")
    assert headroom >= 1024
