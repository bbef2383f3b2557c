"""What the virtual board does from power-on: mount, boot.py, main.py, then the REPL."""

import sys

from . import clock, hardware, wire
from .flash import Flash
from .repl import Repl

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

if sys.implementation.name == "micropython":
    from . import on_micropython as port
else:
    from . import on_cpython as port  # type: ignore[no-redef]


def _radio() -> "Any":
    from . import radio

    return radio


def main() -> None:
    flash_path, orders, marker, start, cause, parts = sys.argv[-6:]
    del sys.argv[:]
    wire.marker, wire.reset_cause = marker.encode(), int(cause)
    flash = Flash(open(flash_path, "r+b", buffering=0))
    radio = _radio() if "radio" in parts else None
    hardware.Wiring(port.open_orders(int(orders)), flash, port, radio).start()
    if "rtc" in parts:
        from .rtc import RTC

        clock.has_rtc = True
    port.install(flash, flash_path)
    if clock.has_rtc:
        setattr(sys.modules["machine"], "RTC", RTC)  # noqa: B010
    if radio:
        radio.install(hardware.chip_id_of(flash_path), parts.partition("=")[2])
    for name in list(sys.modules):
        if name.split(".")[0] == "onboard":
            del sys.modules[name]  # the user's modules may take this name
    repl = Repl(port, raw=start == "raw")
    booted = False
    while True:
        try:
            if not booted:
                booted = True
                wire.report(wire.READY)
                # As on a board, a soft reset from the raw REPL leaves out main.py.
                if repl.run_script("boot.py") and start == "main":
                    repl.run_script("main.py")
            repl.serve()
        except KeyboardInterrupt:
            pass
