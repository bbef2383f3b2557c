"""Cuts the power under a journal on FAT, and in the writes of an app's own files.

The soak test runs this as a program: `micropython fat_cuts.py KIND SEED CUTS`.
"""

import os
import random
import sys

from perdure.device.storage import open_board_region
from perdure.flash import FlashStore
from perdure.testkit.nor_flash import MARGINAL_TEARS, TEARS, PowerCut
from support.reserved_cuts import Model
from support.simulated_ports import SimulatedBoard, read_file, write_file

ALL_TEARS = TEARS + MARGINAL_TEARS
# The last has clusters of two sectors, none of which begins an erase block.
BOARDS = {
    "rp2": ("rp2", 96, 0, True),
    "esp32": ("esp32", 96, 0, True),
    "ffat": ("esp32", 96, 0, "ffat"),
    "large-ffat": ("esp32", 944, 0, "ffat"),
}


def restart_or_format(board):
    """As the boot scripts do. Says whether the volume's boot sector had survived."""
    try:
        board.restart()
        return True
    except OSError:
        board.chip.ioctl(6, 0)  # Even `mkfs` would try to follow a torn boot sector.
        board.format()
        return False


def sweep(kind, seed, cuts):
    """Returns the number of events, and of the cuts that damaged the files."""
    random.seed(seed)
    model, damaged = Model(), 0
    main = b"m" * 9000
    with SimulatedBoard(*BOARDS[kind], seed=seed) as board:
        write_file("/main.py", main)
        FlashStore(open_board_region(16))
        in_file = False
        for cut in range(cuts + 1):
            board.chip.power_on()
            mounted = restart_or_format(board)
            if cut < cuts:
                board.chip.cut_power(random.randint(1, 60), random.choice(ALL_TEARS))
            try:
                if in_file:
                    # The journal must open beside what the cut left of the volume...
                    board.chip.power_on()
                    model.check_journal(FlashStore(open_board_region(16)).journal)
                    damaged += not (mounted and _holds("/main.py", main))
                    # ...and after its owner has mended that in the usual way.
                    board.format()
                    write_file("/main.py", main)
                    open_board_region(16)
                    in_file = False
                    continue
                assert mounted and read_file("/main.py") == main
                journal = FlashStore(open_board_region(16)).journal
                model.check_journal(journal)
                while cut < cuts:
                    model.use_journal(journal)
                    if not random.randrange(12):
                        in_file = True
                        write_file("/a", bytes(random.choice((20, 700, 9000))))
                        if random.randrange(2):
                            os.remove("/a")
                        in_file = False
            except PowerCut:
                pass
    return model.highest, damaged


def _holds(path, data):
    try:
        return os.stat(path)[6] == len(data) and read_file(path) == data
    except OSError:
        return False


if __name__ == "__main__":
    print(*sweep(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
