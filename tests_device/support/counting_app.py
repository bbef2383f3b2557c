"""The smallest app that shows whether a boot found the journal."""

from perdure import PENDING
from perdure.persistence import PersistentActor


class Counter(PersistentActor):
    persistence_id = "counter"
    total = 0

    def receive_recover(self, event):
        self.total += event

    def receive_command(self, amount):
        self.persist(amount, self._added)

    def _added(self, amount):
        self.total += amount
        self.reply(self.total)


def add(system, amount):
    """Spawn the counter, and return its total once `amount` is stored."""
    answer = system.spawn(Counter, "counter").ask(amount)
    while answer.poll() is PENDING:
        system.run_for(1)
    return answer.poll()
