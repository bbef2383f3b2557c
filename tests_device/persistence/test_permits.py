from perdure import RESTART, AllForOne
from support.actors import child_of, puppet, tell_all
from support.persistence import Clerk, calls, clerk, new_rig, replayed, store_events


def started(rig):
    rig.system.run_until_idle()
    return "".join(name for name, _ in calls(rig.snapshots, "load_snapshot"))


def test_two_actors_recover_at_once_and_the_rest_in_their_turn():
    rig = new_rig()
    releases = [rig.snapshots.hold("load_snapshot") for _ in range(5)]
    for name in "abcde":
        clerk(rig, persistence_id=name)
    assert started(rig) == "ab"
    releases[1]()
    assert started(rig) == "abc"
    releases[0]()
    assert started(rig) == "abcd"


def test_a_stopped_actor_returns_its_permit_or_leaves_the_queue_for_one():
    rig = new_rig()
    rig.snapshots.hold("load_snapshot", times=9)
    refs = {name: clerk(rig, persistence_id=name)[0] for name in "abcde"}
    rig.system.stop(refs["c"])
    assert started(rig) == "ab"
    rig.system.stop(refs["a"])
    assert started(rig) == "abd"


def test_many_failing_recoveries_neither_add_permits_nor_starve_anyone():
    class Counted(Clerk):
        def receive_recover(self, event):
            active.add(self)
            peaks.append(len(active))
            if event == 20 and int(self.persistence_id) % 3:
                raise ValueError

        def on_recovery_failure(self, error):
            active.remove(self)

        def on_recovery_completed(self):
            active.remove(self)
            self.note(int(self.persistence_id))

    rig, active, peaks, recovered = new_rig(), set(), [], []
    rig.journal.delay("replay_messages", 5, times=1000)
    for number in range(30):
        store_events(rig, 20, str(number))
        rig.system.spawn(lambda name=str(number): Counted(recovered, name))
    rig.system.run_for(1000)
    assert max(peaks) == 2 and recovered == list(range(0, 30, 3))


def test_a_restart_in_mid_replay_abandons_it_and_starts_over():
    rig, seen = new_rig(max_concurrent_recoveries=1), []
    store_events(rig, 20)
    rig.journal.delay("replay_messages", 0)
    rig.journal.hold("replay_messages")
    parent, _ = puppet(rig.system, strategy=AllForOne(lambda error: RESTART))
    sibling = child_of(rig.system, parent, lambda: Clerk([], "sibling"))
    child_of(rig.system, parent, lambda: Clerk(seen))
    assert seen == replayed(*range(1, 17))
    tell_all(rig.system, sibling, ValueError())
    assert seen[16:] == replayed(*range(1, 21))
