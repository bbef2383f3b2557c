"""One chip that suffers fault after fault, checked against the model.

flash_sweep.py shows that any single cut is survived. This shows that the leftovers of
many faults do not add up to lost data, or to a store that can no longer write.
"""

from perdure.flash import FlashStore
from perdure.testkit.nor_flash import MARGINAL_TEARS, TEARS, PowerCut
from support.flash_model import Dice, Traffic, WriteOnceFlash

FAULTS = (PowerCut, OSError, KeyboardInterrupt, MemoryError)


class Ordeal:
    """`faults` strike inside programs and erases. `worn` blocks fail for good."""

    def __init__(
        self, seed, blocks, budget, faults=FAULTS, worn=0, ids=0, history=False
    ):
        self.flash = WriteOnceFlash(blocks, seed=seed)
        self.store = FlashStore(self.flash, store_id=seed)
        names = [tuple("id %d" % at for at in range(ids))] if ids else []
        self.traffic = Traffic(seed, budget, *names, history=history)
        self.struck = self.refused = 0
        self._dice = Dice(seed + 1)
        self._faults = faults
        self._worn = worn

    def run(self, operations):
        dice, flash = self._dice, self.flash
        for done in range(operations):
            if self._worn and not dice.below(1 + operations // 20):
                self._worn -= 1
                flash.wear_out(dice.below(flash.block_count), dice.below(2))
            if self._faults and not dice.below(3):
                self._arm(dice.choice(self._faults))
            self._operate()
            flash.power_on()
            if done % 100 == 99:
                self.traffic.check(self.store)
        self.traffic.check(self.store)
        self.traffic.check(FlashStore(flash))
        return self

    def _arm(self, fault):
        dice = self._dice
        when = 1 + dice.below(dice.choice((1, 3, 12))), dice.choice(
            TEARS + MARGINAL_TEARS
        )
        if fault is PowerCut:
            self.flash.cut_power(*when)
        else:
            self.flash.fail(when[0], fault(5), when[1])

    def _operate(self):
        name, after, _ = planned = self.traffic.plan()
        try:
            self.refused += not self.traffic.run(self.store, planned)
            return
        except PowerCut:
            self.flash.power_on()
            self.store = FlashStore(self.flash)
        except (KeyboardInterrupt, MemoryError):
            pass
        self.struck += 1
        model = self.traffic.model
        model[name] = self.traffic.expect(self.store, name, model[name], after)
