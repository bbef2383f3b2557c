"""For unix MicroPython: boots an image twice, with no library but the image's own.

Its arguments are the file of a chip's flash from vfs on, and the two partitions' blocks.
"""

import os
import sys

from support.simulated_ports import BLOCK, SimulatedBoard


class FlashedBoard(SimulatedBoard):
    def format(self):
        with open(sys.argv[1], "rb") as image:
            self._file.seek(0)
            while data := image.read(BLOCK):
                self._file.write(data)
        self.restart()


with FlashedBoard("esp32", int(sys.argv[2]), int(sys.argv[3])) as board:
    for _ in range(2):
        board.restart()
        os.chdir("/")
        sys.path[:] = ["", ".frozen", "/lib"]
        for name in [name for name in sys.modules if name.startswith("perdure")]:
            del sys.modules[name]
        with open("main.py") as main:
            exec(main.read(), {"__name__": "__main__"})
    magic = bytearray(4)
    board.partition.readblocks(0, magic, 0)
    print("partition", repr(board.partition.label), "begins with", magic.decode())
    print(sys.modules["perdure"].__file__, "perdure-journal" in os.listdir("/"))
print("\n".join(board.printed))
