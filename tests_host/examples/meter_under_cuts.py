"""Runs the README's main.py on a simulated Pico, and cuts its power again and again.

For unix MicroPython, through `sample_sources.run_script`. The file is run as it is,
with the real `perdure.boot()`; only `run_forever` is replaced, by the loop that feeds
the meter. An event counts as acknowledged once its handler has changed `litres`.
"""

import json
import sys

import perdure
from perdure.device import flash_store
from perdure.testkit.nor_flash import MARGINAL_TEARS, TEARS, PowerCut
from perdure.testkit.virtual_toolbox import Random
from support.simulated_ports import SimulatedBoard

PICO_W_BLOCKS = 212
LITRES_AT_BOOT = 3  # The example sends itself these.
NEVER = 1 << 29


def fail(why):
    """Not an Exception, which the actor's supervisor would catch."""
    sys.stderr.write(why)  # The simulated board keeps what is printed.
    sys.exit(1)


class Trial:
    def __init__(self, board, source, events_per_cut, seed):
        self.board, self.chip = board, board.chip
        self.code = compile(source, "main.py", "exec")
        self.events_per_cut = events_per_cut
        self.random = Random(seed)
        self.possible = {0}  # What the next recovery may find.
        self.boots = []  # The events that each replayed, and the bytes that it read.
        self.events = self.cuts = self.marginal_cuts = self.cuts_in_erases = 0
        self.cuts_in_boots = 0
        perdure.ActorSystem.run_forever = lambda system: self._run(system)

    def boot(self, then_cut=True):
        self.names, self.actor = {"__name__": "__main__"}, None
        self.then_cut, self.replayed = then_cut, 0
        self.bytes_before = self.chip.bytes_read
        self.tear = self._choose(MARGINAL_TEARS if self.cuts % 3 == 2 else TEARS)
        if then_cut and self.cuts % 10 == 5:  # Among this boot's first writes.
            self._arm(self._choose((1, 2, 3)))
        try:
            exec(self.code, self.names)
        except PowerCut:
            self.cuts += 1
            self.marginal_cuts += self.tear in MARGINAL_TEARS
            self.cuts_in_boots += self.actor is None
            self._is_acknowledged()
            self.board.restart()

    def _choose(self, options):
        return options[self.random.below(len(options))]

    def _arm(self, operations):
        self.chip.cut_power(operations, self.tear)

    def _run(self, system):
        self._watch_recovery(self.names["Meter"])
        self._await_handler(system)
        self._arm(NEVER)
        while self.events < (self.cuts + self.then_cut) * self.events_per_cut:
            self._add(system)
        if self.then_cut:
            self._add_until_cut(system)

    def _add_until_cut(self, system):
        # Most operations store an event, so chance alone would seldom hit another.
        if self.cuts % 4 == 1:
            self._cut_the_next_erase()
            while True:
                self._add(system)
        # Later operations of one event belong to a snapshot, a mark or a compaction.
        operations = self._choose((1, 1, 2, 2, 3, 4, 6))
        while True:
            for _ in range(120):
                self._arm(operations)
                self._add(system)
            operations = max(1, operations // 2)

    def _cut_the_next_erase(self):
        def ioctl(operation, argument):
            if operation == 6:
                del self.chip.ioctl
                self.cuts_in_erases += 1
                self._arm(1)
            return type(self.chip).ioctl(self.chip, operation, argument)

        self.chip.ioctl = ioctl

    def _watch_recovery(self, kind):
        receive = kind.receive_recover

        def receive_recover(actor, event):
            self.replayed += 1
            receive(actor, event)

        def on_recovery_completed(actor):
            kind.receive_recover = receive
            if actor.litres not in self.possible:
                fail(
                    "after cut %d it has %d litres, not one of %r"
                    % (self.cuts, actor.litres, self.possible)
                )
            self.actor = actor
            self.boots.append((self.replayed, self.chip.bytes_read - self.bytes_before))
            self._expect(LITRES_AT_BOOT)

        kind.receive_recover = receive_recover
        kind.on_recovery_completed = on_recovery_completed

    def _expect(self, litres):
        self.wanted = self.actor.litres + litres
        self.possible = {self.actor.litres, self.wanted}

    def _add(self, system):
        # Amounts vary, so that a lost event and a doubled one do not cancel out.
        litres = 1 + self.random.below(20)
        self._expect(litres)
        self.names["meter"].tell(litres)
        self._await_handler(system)

    def _await_handler(self, system):
        for _ in range(5000):
            system.run_until_idle()
            if self._is_acknowledged():
                return
            system.run_for(1)
        fail("the meter stopped counting after %d events" % self.events)

    def _is_acknowledged(self):
        if self.actor is None or self.actor.litres != self.wanted:
            return False
        self.events += len(self.possible) - 1
        self.possible = {self.wanted}
        return True


def main():
    with open(sys.argv[1]) as file:
        job = json.load(file)
    with open(job["main"]) as file:
        source = file.read()
    with SimulatedBoard("rp2", PICO_W_BLOCKS, seed=job["seed"]) as board:
        if job["journal_kib"]:
            perdure.boot(journal_kib=job["journal_kib"])
            board.restart()
        trial = Trial(board, source, job["events"] // job["cuts"], job["seed"])
        while trial.cuts < job["cuts"]:
            trial.boot()
        trial.boot(then_cut=False)
        erase_counts = flash_store().usage().erase_counts
    names = "events cuts marginal_cuts cuts_in_erases cuts_in_boots boots".split()
    report = {name: getattr(trial, name) for name in names}
    report["journal_kib"] = 4 * len(erase_counts)
    report["erases"] = [min(erase_counts), max(erase_counts)]
    report["logged"] = board.printed[:20]
    print(json.dumps(report))


main()
