"""Cuts the power in every flash operation of a seeded run, in every way.

The run itself is never cut. Before each program or erase the chip is copied, the
operation is torn on the copy, and a store mounted on the copy must match the model.
Then that store's recovery is cut too.
"""

from flash_model import Dice, Traffic, WriteOnceFlash, copy_of, observe, replay, write
from perdure.flash import FlashStore
from perdure.persistence import JournalFull
from perdure.testkit.nor_flash import TEARS, PowerCut


class Sweep:
    """The block device under the run. `one_in` thins the cuts out, for quick tests."""

    def __init__(self, seed, blocks, budget, one_in=1, program_size=256, mount=None):
        self.flash = WriteOnceFlash(blocks, program_size=program_size)
        self.traffic = Traffic(seed, budget)
        self.cuts = 0
        self._dice = Dice(seed + 1)
        self._one_in = one_in
        self._mount = mount or (lambda device: FlashStore(device, program_size))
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
        for tear in TEARS:
            if not self._dice.below(self._one_in) and not self._failure:
                flash = copy_of(self.flash, self._dice.below(1 << 24))
                flash.cut_power(1, tear)
                assert self._is_cut(flash, operation)
                try:
                    self._recover(flash)
                except Exception as error:
                    # Raised from here, it would pass for a failure of the device.
                    self._failure = self._failure or error

    def _is_cut(self, flash, operation):
        try:
            operation(flash)
            return False
        except PowerCut:
            self.cuts += 1
            return True
        finally:
            flash.power_on()

    def _recover(self, flash):
        dice, model = self._dice, dict(self.traffic.model)
        flash.cut_power(1 + dice.below(2), dice.choice(TEARS))
        self._is_cut(flash, self._mount)
        store = self._mount(flash)
        if self._in_flight:
            name, after, _ = self._in_flight
            found = observe(store, name)
            assert found in (model[name], after), "half an operation of " + name
            model[name] = found
        # The first write after a cut clears up after it. Cut that too, and again.
        probes = 0
        for _ in range(3):
            flash.cut_power(1 + dice.below(dice.choice((1, 3, 8))), dice.choice(TEARS))
            cut = self._is_cut(flash, lambda _, store=store: self._probe(store))
            store = self._mount(flash)
            stored = len(replay(store, "probe"))
            assert stored == probes + self._accepted or cut and stored == probes + 1
            probes = stored
            if not cut:
                break
        for name in model:
            assert observe(store, name) == model[name], "a cut changed " + name

    def _probe(self, store):
        self._accepted = 0
        try:
            write(store, "probe", b"after the cut")
            self._accepted = 1
        except JournalFull:
            usage = store.usage()
            assert usage.used_bytes + 2 * 4096 > usage.capacity_bytes * 0.8, usage
