"""Shuts a managed board's system down, and resets the chip."""

import os

from perdure.toolbox import Toolbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# An empty folder, which takes almost no heap to make. The next boot removes it.
SAFE_MODE_MARK = "perdure-safe-mode"
# For the last answer to leave, and for the actors to finish what is queued.
_GRACE_MS = 250


def restart(system: "Any") -> None:
    if not system.management.is_restarting:
        system.management.is_restarting = True
        system.on_shutdown(lambda: _reset(system.toolbox), last=True)
        system.scheduler.after(_GRACE_MS, lambda _: system.shutdown(), None)


def restart_in_safe_mode(system: "Any", root: str) -> None:
    """A duty cycle has no safe mode, and just restarts."""
    if not Toolbox.duty_cycle:
        try:
            os.mkdir(root + SAFE_MODE_MARK)
        except OSError:
            pass  # The laptop will see that the board came back with its app.
    restart(system)


def _reset(toolbox: Toolbox) -> None:
    import machine

    try:
        if toolbox.duty_cycle:
            toolbox.duty_cycle._abandon()
        from perdure.device.ports import is_rp2

        if is_rp2():
            from perdure.device.clock import date_ms
            from perdure.device.rp2_clock import save_time

            save_time(machine, toolbox, date_ms(toolbox))
    finally:
        machine.reset()
