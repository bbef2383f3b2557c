"""Whether free heap, or its largest block, shrinks over a simulated month."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import quantiles

from dev.bench.places import MICROPYTHON, printed_on_micropython, result_in
from dev.bench.row import Figures, Limit, Row

_APP = Path(__file__).with_name("endurance_app.py")
_BLOCK_BYTES = 16
# After 12 days the time in milliseconds is no small int, and each copy takes a block.
MOST_LOST_BYTES = 256


@dataclass(frozen=True)
class Samples:
    counts: dict[str, int]
    # In bytes, after a collection, at even steps through the run.
    free: list[int]
    largest_block: list[int]


def live(messages: int, leak_every: int = 0, heap_kib: int = 160) -> Samples:
    with tempfile.TemporaryDirectory() as folder:
        flash = str(Path(folder, "flash"))
        printed = printed_on_micropython(
            _APP, "live", messages, flash, leak_every, heap_kib=heap_kib
        )
    counts = result_in(printed)
    blocks = re.findall(r"max free sz: (\d+)", printed)
    return Samples(
        counts,
        [int(free) for free in re.findall(r"free: (\d+)", printed)],
        [int(count) * _BLOCK_BYTES for count in blocks],
    )


def lost(samples: list[int]) -> float:
    """The lower quartile of the first third, less the upper one of the last third.

    Quartiles are compared because a sample depends on what happened to be in progress.
    """
    third = len(samples) // 3
    return max(0, quantiles(samples[:third])[0] - quantiles(samples[-third:])[2])


def _measure(messages: int, with_peers: bool) -> Figures:
    life = live(messages)
    return {
        "free heap lost": lost(life.free),
        "largest free block lost": lost(life.largest_block),
    }


ROWS = [
    Row(
        "endurance",
        "A million messages in 160 KiB",
        MICROPYTHON,
        _measure,
        size=1_000_000,
        checks=(
            Limit("free heap lost", "bytes", MOST_LOST_BYTES),
            Limit("largest free block lost", "bytes", MOST_LOST_BYTES),
        ),
        scales=None,
    )
]
