"""Two pseudo-terminals, and between them a wire that can be noisy."""

import os
import pty
import select
import threading
import tty


class Wire:
    # The faults to apply, one to each chunk that crosses the wire, until none is left.
    faults = ()

    def __init__(self):
        self._pairs = [pty.openpty(), pty.openpty()]
        for near, far in self._pairs:
            tty.setraw(far)
            os.set_blocking(near, False)
        self.ends = [os.ttyname(far) for _, far in self._pairs]
        self._is_cut = False
        self._thread = threading.Thread(target=self._carry)
        self._thread.start()

    def _carry(self):
        one, other = (near for near, _ in self._pairs)
        while not self._is_cut:
            for source in select.select([one, other], [], [], 0.02)[0]:
                piece = os.read(source, 4096)
                piece = self.faults.pop()(piece) if self.faults else piece
                try:
                    os.write(other if source == one else one, piece)
                except BlockingIOError:
                    pass  # The bytes are lost, as when a real UART overruns.

    def cut(self):
        self._is_cut = True
        self._thread.join()
        while self._pairs:
            for end in self._pairs.pop():
                os.close(end)
