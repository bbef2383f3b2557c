"""The valve's durable timer on real firmware, whose stack is small."""

import shutil

from emulated_pico import EmulatedPico

from support.board_scripts import ROOT


def test_the_valve_cycles_and_is_shut_after_a_power_cut(
    stock, image_of, tmp_path, report
):
    app = shutil.copytree(ROOT / "firmware/examples/valve", tmp_path / "valve")
    (app / "perdure.json").write_text('{"board": "pico", "journal_kib": 64}')
    move = r"(open|shut) for (\d+)"
    with EmulatedPico(image_of(app, stock)) as pico:
        moves = [pico.wait_for(move)[0] for _ in range(3)]
        headroom = pico.stack_headroom()
        pico.power_cycle()
        moves.append(pico.wait_for(move)[0])
        headroom = min(headroom, pico.stack_headroom())
    report(f"The valve: leaves {headroom} bytes of stack")
    assert moves == ["open for 3000", "shut for 5000"] * 2
    assert "Traceback" not in pico.printed and headroom > 0
