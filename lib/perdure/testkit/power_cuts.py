"""Runs a scenario over and over, with the power cut at each flash operation."""

import os

from perdure.flash import FlashStore
from perdure.testkit.nor_flash import MARGINAL_TEARS, TEARS, PowerCut, SimulatedFlash
from perdure.testkit.rig import Rig

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    Step = Callable[[Rig, list[Any]], object]


def sweep_power_cuts(
    scenario: "Step",
    check: "Step",
    seed: "int | None" = None,
    only: "tuple[int, str] | None" = None,
    block_count: int = 16,
) -> int:
    """Cut `scenario(rig, acknowledged)` inside every flash operation, in every way.

    The scenario appends to the list `acknowledged` each write that has been confirmed to
    it. After each cut, and after one whole run, the rig reboots and `check(rig,
    acknowledged)` asserts what must hold. Where the cut has left cells marginal, they
    read differently at two boots before that. Returns the number of cuts. A failure gives
    the `seed` and `only` that repeat it.
    """
    if seed is None:
        seed = int.from_bytes(os.urandom(2), "big")
    operations = _run(scenario, check, seed, only, block_count)
    if only is not None:
        return 1
    if not operations:
        raise AssertionError(
            "the scenario never wrote to flash; does it run the system?"
        )
    tears = TEARS + MARGINAL_TEARS
    for operation in range(1, operations + 1):
        for tear in tears:
            _run(scenario, check, seed, (operation, tear), block_count)
    return operations * len(tears)


def _run(
    scenario: "Step",
    check: "Step",
    seed: int,
    cut: "tuple[int, str] | None",
    block_count: int,
) -> int:
    """Returns how many flash operations the scenario made."""
    operation, tear = cut or (0, "")
    flash = SimulatedFlash(block_count, seed=seed + operation)
    rig = Rig(seed, flash)
    flash.reset_counters()
    acknowledged: list[Any] = []
    try:
        try:
            if cut:
                flash.cut_power(operation, tear)
            scenario(rig, acknowledged)
            if cut and flash.powered:
                raise AssertionError("the scenario is not the same from run to run")
        except PowerCut:
            pass
        operations = flash.programs + flash.erases
        if tear in MARGINAL_TEARS:
            _compare_boots(
                flash, ("old", "new") if (seed + operation) % 2 else ("new", "old")
            )
        rig.reboot()
        check(rig, acknowledged)
    except Exception as error:
        when = (
            "a cut in flash operation %d (%s)" % cut if cut else "a run without a cut"
        )
        raise AssertionError(
            "after %s: %r. Repeat it with seed=%d, only=%r" % (when, error, seed, cut)
        )
    return operations


def _compare_boots(flash: SimulatedFlash, readings: "tuple[str, str]") -> None:
    """Check that two boots agree on whether the interrupted operation was stored."""
    found = []
    for reading in readings:
        flash.power_on(reading)
        journal, wait = FlashStore(flash).journal, Rig().wait
        names = wait(journal.persistence_ids())
        found.append(
            [(name, wait(journal.highest_sequence_nr(name))) for name in names]
        )
    if found[0] != found[1]:
        raise AssertionError("one boot found %r, and the next %r" % tuple(found))
