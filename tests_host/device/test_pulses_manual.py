"""The samples of pulses.md and the water meter, packed, on a virtual board."""

import pytest

from perdure_tools.board import VirtualBoard
from support.board_scripts import ROOT
from support.manual import samples

DAY_MS = 86_400_000
ACTORS = """
import perdure

class Printer(perdure.Actor):
    def receive(self, message):
        print(self.ref.path, message)

system = perdure.boot()
meter, door = system.spawn(Printer, "meter"), system.spawn(Printer, "door")
%s
print("ready")
system.run_forever()
"""


@pytest.fixture
def board(micropython32, tmp_path):
    with VirtualBoard(tmp_path / "flash", interpreter=micropython32) as board:
        yield board


def deploy(board, folder, code):
    (folder / "app").mkdir()
    (folder / "app/main.py").write_text(code)
    board.deploy(folder / "app")
    board.wait_for("^ready")


def test_the_first_sample_counts_a_reed_that_rests_closed_through_a_power_cut(
    board, tmp_path
):
    code = samples("pulses.md")[0].replace("while True", "print('ready')\nwhile True")
    deploy(board, tmp_path, code)
    board.pulse(15, 3, bounces=3)
    board.wait_for("^3 litres")
    board.set_pin(15, 0)
    board.advance(2 * DAY_MS)
    assert board.wait_for(r"^(\d+) litres")[1] == "4"
    board.cut_power()
    board.power_on()
    board.wait_for("^ready")
    board.advance(5000)
    board.set_pin(15, 1)
    board.pulse(15, 5, width_ms=2)
    board.advance(5000)
    assert board.read_line() is None
    board.pulse(15, bounces=3)
    assert board.wait_for(r"^(\d+) litres")[1] == "5"


def test_the_actors_of_the_other_samples_hear_of_pulses_and_edges(board, tmp_path):
    deploy(board, tmp_path, ACTORS % "\n".join(samples("pulses.md")[1:]))
    board.pulse(15, bounces=3)
    assert board.wait_for("^/user/meter (.*)")[1] == "1"
    board.pulse(2)
    assert [board.wait_for("^/user/(.*)")[1] for _ in "12"] == [
        "door shut",
        "door open",
    ]


def test_the_water_meter_counts_one_litre_for_a_pulse_that_bounces(board):
    board.deploy(ROOT / "firmware/examples/water_meter")
    for litres in range(4):
        assert board.wait_for(r"^(\d+) litres")[1] == str(litres)
        board.pulse(15, bounces=3)
