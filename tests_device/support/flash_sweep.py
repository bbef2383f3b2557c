"""Cuts the power in every flash operation of a seeded run, in every way.

The run itself is never cut. Before each program or erase the chip is copied, the
operation is torn on the copy, and a store mounted on the copy must match the model.
Then that store's recovery is cut too. Marginal cells read anew at every boot.
"""

from perdure.flash import FlashStore
from perdure.persistence import JournalFull
from perdure.testkit.nor_flash import MARGINAL_TEARS, TEARS, PowerCut
from support.flash_model import (
    Dice,
    Traffic,
    WriteOnceFlash,
    copy_of,
    highest,
    replay,
    write,
)

ALL_TEARS = TEARS + MARGINAL_TEARS


class Sweep:
    """The block device of the run. Quick tests make only one cut in `one_in`."""

    def __init__(
        self,
        seed,
        blocks,
        budget,
        one_in=1,
        program_size=256,
        history=False,
        tears=ALL_TEARS,
    ):
        self.flash = WriteOnceFlash(blocks, program_size=program_size)
        self.traffic = Traffic(seed, budget, history=history)
        self.cuts = self.marginal_cuts = 0
        self._tears = tears
        self._dice = Dice(seed + 1)
        self._one_in = one_in
        self._mount = lambda device: FlashStore(device, program_size)
        self._in_flight = self._failure = None
        self.readblocks = self.flash.readblocks

    def run(self, laps=2):
        """Go on until the log has wrapped `laps` times. Returns the number of cuts."""
        store = self._mount(self)
        while self.flash.erases <= (laps + 1) * self.flash.block_count:
            self._in_flight = self.traffic.plan()
            self.traffic.run(store, self._in_flight)
            if self._failure:
                raise self._failure
            if not self._dice.below(40):
                store = self._mount(self)
        self.traffic.check(store)
        return self.cuts

    def writeblocks(self, block, data, offset):
        self._cut(lambda flash: flash.writeblocks(block, data, offset))
        self.flash.writeblocks(block, data, offset)

    def ioctl(self, operation, argument):
        if operation == 6:
            self._cut(lambda flash: flash.ioctl(6, argument))
        return self.flash.ioctl(operation, argument)

    def _cut(self, operation):
        for tear in self._tears:
            if not self._dice.below(self._one_in) and not self._failure:
                flash = copy_of(self.flash, self._dice.below(1 << 24))
                assert self._is_cut(flash, operation, 1, tear)
                try:
                    self._recover(flash)
                except Exception as error:
                    # Raised here, the store would take it for a failure of the device.
                    self._failure = self._failure or error

    def _is_cut(self, flash, operation, when, tear=None):
        tear = tear or self._dice.choice(self._tears)
        flash.cut_power(when, tear)
        try:
            operation(flash)
            return False
        except PowerCut:
            self.cuts += 1
            self.marginal_cuts += tear in MARGINAL_TEARS
            return True
        finally:
            flash.power_on()

    def _look(self, flash):
        highest(self._mount(flash), "probe")

    def _recover(self, flash):
        dice, model, expect = self._dice, dict(self.traffic.model), self.traffic.expect
        # The first request after a cut clears up after it. Cut that too, and again.
        for _ in range(dice.below(4)):
            self._is_cut(flash, self._look, 1 + dice.below(dice.choice((2, 6, 14))))
        if self._in_flight:
            name, after, _ = self._in_flight
            model[name] = expect(self._mount(flash), name, model[name], after)
        probes = 0
        for _ in range(3):
            flash.power_on()
            self._accepted = 0
            cut = self._is_cut(
                flash, self._probe, 1 + dice.below(dice.choice((3, 9, 20)))
            )
            stored = len(replay(self._mount(flash), "probe"))
            assert stored == probes + self._accepted or cut and stored == probes + 1
            probes = stored
            if not cut:
                break
        flash.power_on()
        store = self._mount(flash)
        assert highest(store, "probe") == probes
        for name in model:
            expect(store, name, model[name])

    def _probe(self, flash):
        store = self._mount(flash)
        try:
            write(store, "probe", b"after the cut")
            self._accepted = 1
        except JournalFull:
            usage = store.usage()
            assert usage.used_bytes + 2 * 4096 > usage.capacity_bytes * 0.8, usage
