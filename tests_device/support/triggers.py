"""What the tests of durable timers and schedules share."""

from perdure.device import set_clock
from perdure.testkit import SimulatedFlash

MINUTE_MS, HOUR_MS, DAY_MS = 60_000, 3_600_000, 86_400_000
# Monday 1 June 2026, 00:00 UTC.
MONDAY_MS = 1_780_272_000_000


class BreakableFlash(SimulatedFlash):
    """Refuses every write while `is_broken`."""

    is_broken = False

    def writeblocks(self, block, data, offset=None):
        if self.is_broken:
            raise OSError(5)
        super().writeblocks(block, data, offset)


def reboot(rig, time_ms=None):
    """A power cut, after which the clock is set to `time_ms` or not at all."""
    system = rig.reboot()
    if time_ms is not None:
        set_clock(system, time_ms)
    return system
