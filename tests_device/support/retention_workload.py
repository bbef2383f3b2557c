"""Three actors with retention share a small flash whose power is cut at random."""

from perdure import Actor
from perdure.persistence import (
    DROP_OLDEST,
    Confirmed,
    Outbox,
    PersistentActor,
    Retention,
)
from perdure.testkit import PowerCut, SimulatedFlash
from support.persistence import new_rig

RETENTIONS = None, None, Retention(7), Retention(40, 16), Retention(10**6, 1)


class Summer(PersistentActor):
    """Adds up its events' sizes, so that one lost or doubled changes the total."""

    snapshot_fields = ("total", "ballast")
    total = 0

    def __init__(self, name, retention, ballast):
        self.persistence_id, self.retention, self.ballast = name, retention, ballast

    def receive_command(self, sizes):
        self.persist_all_async([bytes(size) for size in sizes], self.receive_recover)
        self.defer_async(None, lambda _: self.reply(self.total))

    def receive_recover(self, event):
        self.total += len(event)


class Sink(Actor):
    def __init__(self, seen):
        self.seen = seen

    def receive(self, forwarded):
        if forwarded.sequence_nr > len(self.seen):
            self.seen.append(len(forwarded.payload))
        self.reply(Confirmed(forwarded.sequence_nr))


def run_workload(seed, steps):
    """No write may be refused, no total be wrong, and the outbox that refuses writes
    must forward everything. Returns the number of power cuts."""
    state = [seed + 1]

    def below(limit):
        state[0] = state[0] * 16807 % 2147483647
        return state[0] // 7 % limit

    rig = new_rig(seed, SimulatedFlash(20 + below(13), seed=seed))
    settings = {
        name: (name, RETENTIONS[below(5)], bytes((0, 300, 2500)[below(3)]))
        for name in "abc"
    }
    totals, forwarded, in_doubt, cuts = {name: 0 for name in "abc"}, [], None, 0
    while steps:
        try:
            refs = {x: rig.spawn(lambda x=x: Summer(*settings[x])) for x in "abc"}
            rig.spawn(lambda: Sink(forwarded), "sink")
            rig.spawn(lambda: Outbox("a", "/user/sink", save_every=8))
            rig.spawn(lambda: Outbox("b", "/user/absent", when_full=DROP_OLDEST))
            for name in "abc":
                total = rig.ask(refs[name], (), 60_000)
                assert total == totals[name] or (name, total) == in_doubt, (seed, name)
                totals[name] = total
            rig.system.run_for(200)
            rig.flash.cut_power(1 + below(200))
            while steps:
                steps -= 1
                name = "abc"[below(3)]
                sizes = [1 + below((30, 900)[below(2)]) for _ in range(1 + below(3))]
                in_doubt = name, totals[name] + sum(sizes)
                total = rig.ask(refs[name], sizes, 60_000)
                assert total == in_doubt[1], (seed, rig.toolbox.logged)
                totals[name] = total
        except PowerCut:
            cuts += 1
        rig.reboot()
    rig.spawn(lambda: Sink(forwarded), "sink")
    rig.spawn(lambda: Outbox("a", "/user/sink"))
    rig.system.run_for(10_000)
    assert sum(forwarded) == totals["a"] or ("a", sum(forwarded)) == in_doubt, seed
    return cuts
