"""Deploys the water meter to a virtual board, cuts its power, and checks the count."""

import argparse
import os
import random
import re
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from dev.environment import ROOT
from perdure_tools.board import VirtualBoard
from perdure_tools.errors import CommandError
from perdure_tools.terminal import printable

METER = Path("firmware/examples/water_meter/main.py")
_PULSE_PIN = 15
_READING = re.compile(r"(\d+) litres(, LEAK)?")
_NO_BROKER = 'perdure.json has no "mqtt"'
_WIDTH_MS = 60  # so that each pulse lasts until the tick at which it is stored
_MOST_PULSES = 1000  # a cut in flash that has not come by then never will
_ROW = "{:>4}  {:<27} {:>6} {:>13} {:>10}  {}"

_LEGEND = """
The water meter counts a litre a pulse, and acknowledges it once it is in flash.
Every boot must recover all that was acknowledged, and no more than was sent.
Water that never pauses looks like a leak, so in time the meter raises its alarm.
"""

_NEXT_STEPS = """
Your own main.py on the virtual board:
  {activate}
  perdure board        prints its PORT; type `pulse 15 20`, `cut` or `tear` there
and in a second terminal:
  {activate}
  perdure deploy FOLDER --port PORT

On a real board with MicroPython 1.25 or later, leave out `--port PORT`.

To write one, start from this meter, {meter}.
docs/testing.md has the rest."""


@dataclass
class Tally:
    """What the meter has been sent, and has said is safe, since it was new."""

    sent: int = 0
    acknowledged: int = 0
    leak: bool = False

    def read(self, board: VirtualBoard, timeout_s: float = 0) -> bool:
        """Takes in the meter's next line. False if there is none."""
        line = board.read_line(timeout_s)
        if line and _NO_BROKER in line:
            line = board.read_line(timeout_s)
        if line is None:
            return False
        reading = _READING.fullmatch(line)
        if reading is None:
            rest = iter(lambda: board.read_line(0.5), None)
            raise CommandError("\n  ".join(["the meter printed:", line, *rest]))
        self.acknowledged, self.leak = int(reading[1]), bool(reading[2])
        return True


def deploy(board: VirtualBoard, meter: Path) -> None:
    print(f"Deploying {meter.as_posix()}, with the library packed for it", flush=True)
    board.cut_power()
    with tempfile.TemporaryDirectory() as folder:
        shutil.copyfile(ROOT / meter, Path(folder, "main.py"))
        board.deploy(folder)
    board.wait_for(r"^\d+ litres|Error")
    board.cut_power()
    while board.read_line() is not None:
        pass  # the REPL's greetings


def _boot(board: VirtualBoard, tally: Tally) -> None:
    board.power_on()
    if not tally.read(board, timeout_s=60):
        raise CommandError(f"the meter did not start ({board.why_off or 'no output'})")


def _send(board: VirtualBoard, tally: Tally, pulses: int) -> None:
    board.pulse(_PULSE_PIN, pulses, width_ms=_WIDTH_MS)
    tally.sent += pulses


def _let_flow(board: VirtualBoard, tally: Tally, litres: int) -> None:
    """Sends pulses one by one, each once the last is counted, while there is power."""
    for _ in range(litres):
        _send(board, tally, 1)
        deadline = time.monotonic() + 30
        while not tally.read(board, timeout_s=0.05):
            if board.why_off:
                return
            if time.monotonic() > deadline:
                raise CommandError("the meter stopped counting")


def _cut(board: VirtualBoard, tally: Tally, chance: random.Random, tear: bool) -> str:
    _let_flow(board, tally, chance.randint(40, 120))
    if tear:
        style = chance.choice(["prefix", "suffix", "random"])
        board.cut_power_in_flash(chance.randint(1, 30), style)
        _let_flow(board, tally, _MOST_PULSES)
        if not board.why_off:
            raise CommandError("the meter acknowledges litres but writes no flash")
    else:
        _send(board, tally, chance.randint(5, 20))
        time.sleep(chance.uniform(0, 0.005))
        board.cut_power()
    while tally.read(board):
        pass
    if not board.why_off or not board.why_off.startswith("cut"):
        raise CommandError(f"the board went off because {board.why_off}")
    return "cut while counting" if board.why_off == "cut" else board.why_off


def survive_cuts(board: VirtualBoard, seed: int, cuts: int) -> bool:
    """Prints a row for each boot. True if each recovered what it had to."""
    chance, tally, all_well = random.Random(seed), Tally(), True
    print(
        _ROW.format(
            "boot", "after a power", "sent", "acknowledged", "recovered", ""
        ).rstrip()
    )
    _boot(board, tally)
    for number in range(cuts):
        how = _cut(board, tally, chance, tear=number % 3 != 1)
        sent, acknowledged = tally.sent, tally.acknowledged
        _boot(board, tally)
        # Pulses that the cut took are gone; the count goes on from what is stored.
        tally.sent = recovered = tally.acknowledged
        if recovered < acknowledged:
            verdict = f"LOST {acknowledged - recovered}"
        elif recovered > sent:
            verdict = f"INVENTED {recovered - sent}"
        else:
            verdict = "ok, leak alarm on" if tally.leak else "ok"
        all_well &= acknowledged <= recovered <= sent
        row = _ROW.format(number + 2, how, sent, acknowledged, recovered, verdict)
        print(row, flush=True)
    return all_well


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000))
    parser.add_argument(
        "--cuts", type=int, default=9, choices=range(1, 1001), metavar="N"
    )
    parser.add_argument("--meter", type=Path, default=METER)
    args = parser.parse_args(argv)
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            VirtualBoard(Path(folder, "demo.flash"), seed=args.seed) as board,
        ):
            print(f"\nVirtual board on {board.port}: {board.interpreter}")
            if not board.interpreter.is_micropython:
                print("There is no MicroPython, so CPython stands in for it.")
            print(f"Seed {args.seed} (again: make demo SEED={args.seed})\n")
            deploy(board, args.meter)
            print(_LEGEND)
            if not survive_cuts(board, args.seed, args.cuts):
                raise CommandError("a boot did not recover what had been acknowledged")
    except CommandError as error:
        for line in f"\nThe demo failed: {error}".split("\n"):
            print(printable(line), file=sys.stderr)
        return 1
    print(f"\n{args.cuts} power cuts, and nothing acknowledged was lost.")
    activate = r".venv\Scripts\activate" if os.name == "nt" else ". .venv/bin/activate"
    print(_NEXT_STEPS.format(activate=activate, meter=METER.as_posix()))
    return 0


if __name__ == "__main__":
    sys.exit(main())
