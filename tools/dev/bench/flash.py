"""What a durable event costs in Perdure's log and in LittleFS, on simulated flash."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

import perdure
from perdure_tools.errors import CommandError
from perdure_tools.toolchain.interpreters import Interpreter, board_interpreter

_FEWEST_EVENTS, _MOST_EVENTS = 5_000, 100_000


def measure(interpreter: Interpreter, events: int) -> dict[str, Any]:
    if not interpreter.is_micropython:
        raise CommandError("this benchmark needs MicroPython: run `perdure setup`")
    library = Path(perdure.__file__).parent.parent
    workloads = Path(__file__).with_name("flash_workloads.py")
    done = subprocess.run(
        [interpreter.path, "-X", "heapsize=8M", workloads, str(events)],
        env={**os.environ, "MICROPYPATH": f".frozen{os.pathsep}{library}"},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise CommandError(f"the workloads failed: {done.stdout}{done.stderr}")
    figures: dict[str, Any] = json.loads(done.stdout)
    return figures


def show(figures: dict[str, Any], console: Console) -> None:
    append = figures["costs"][0][1]
    table = Table("One 32-byte event, 256 KiB", box=box.MARKDOWN)
    for title in (
        "Erases",
        "Times fewer",
        "Flash ms",
        "Wear max/mean",
        "Boot reads KiB",
        "State KiB",
    ):
        table.add_column(title, justify="right")
    for name, row in figures["costs"]:
        table.add_row(
            name,
            f"{row['erases']:.4f}",
            f"{append['erases'] / row['erases']:.0f}",
            f"{row['flash_ms']:.2f}",
            f"{row['wear']:.2f}",
            *(
                f"{row[key]:.1f}" if key in row else ""
                for key in ("boot_kib", "heap_kib")
            ),
        )
    console.print(table)
    reboots = figures["reboots"]
    console.print(
        f"{reboots['boots']:,} boots of one event each: {reboots['erases']} erases"
    )
    for row in figures["replays"]:
        console.print(
            f"Replay of {row['events']:,} events: {row['us']:.0f} us and "
            f"{row['bytes']:.0f} bytes read for each; state {row['heap_kib']:.1f} KiB"
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=50_000, help="for each workload")
    events = parser.parse_args().events
    if not _FEWEST_EVENTS <= events <= _MOST_EVENTS:
        parser.error(f"--events takes {_FEWEST_EVENTS:,} to {_MOST_EVENTS:,}")
    console = Console(highlight=False, width=120)
    try:
        interpreter = board_interpreter()
        console.print(
            f"{interpreter}; simulated NOR flash, 0.4 ms a page, 45 ms an erase"
        )
        show(measure(interpreter, events), console)
    except CommandError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
