"""Board code that keeps an app's watchdog from firing while the app is stopped.

`machine.WDT` outlives a soft reset and can be neither stopped nor asked about, but
making it again sets a new timeout. Every board gets one, as Ctrl-C may have paused the
app's. An RP2 has a register that turns it off again; other boards need a hard reset.
"""

from perdure_tools.link.board_link import BUILT_INS

# Bit 30 of CTRL enables it. A write 0x3000 higher clears the bits that it names.
_RP2 = BUILT_INS + """
import machine, sys
control = 0x400D8000 if 'RP2350' in repr(sys.implementation) else 0x40058000
"""

# Defines feed(). Should the laptop go away, the watchdog starts the app again.
HOLD = _RP2 + """
feed = lambda: None
needs_hard_reset = sys.platform != 'rp2' and hasattr(machine, 'WDT')
if hasattr(machine, 'WDT'):
    feed = machine.WDT(timeout=8000).feed
"""

# For an app that is to stay stopped. An ESP32 accepts a timeout of a day. An RP2's
# SCRATCH0 is cleared so that boot() does not take the next reset for a crash.
SILENCE = _RP2 + """
feed = lambda: None
if sys.platform == 'rp2':
    machine.mem32[control + 0x3000] = 1 << 30
    machine.mem32[control + 12] = 0
elif sys.platform in ('esp32', 'virtual') and hasattr(machine, 'WDT'):
    machine.WDT(timeout=86400000)
"""
