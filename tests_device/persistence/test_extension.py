import asyncio

from perdure import PENDING, ActorRef, ActorSystem, Extension, Future, ready
from perdure.persistence import (
    InMemoryJournal,
    InMemorySnapshotStore,
    PersistenceError,
    PersistenceExtensionId,
    persistence_ids,
)
from perdure.testkit import ScriptedStore
from support.actors import is_stopped, new_system, tell_all
from support.checks import raises
from support.persistence import (
    Clerk,
    clerk,
    new_rig,
    persisting,
    replayed,
    was_logged,
)


def in_memory(**settings):
    stores = InMemoryJournal(), InMemorySnapshotStore()
    return PersistenceExtensionId(stores[0], stores[1], **settings)


def test_the_extension_makes_the_two_store_actors_once():
    system = new_system()
    extension = system.register_extension(in_memory())
    assert isinstance(extension, Extension)
    assert system.register_extension(in_memory()) is extension
    refs = [extension.journal_actor, extension.snapshot_actor]
    assert all(isinstance(ref, ActorRef) for ref in refs)
    assert [ref.path for ref in refs] == ["/system/journal", "/system/snapshots"]

    def look(actor):
        actor.note([actor.journal_actor_ref, actor.snapshot_actor_ref])
        actor.note([actor.base.journal_actor_ref, actor.base.snapshot_actor_ref])

    seen = []
    tell_all(system, system.spawn(lambda: Clerk(seen)), look)
    assert seen == [refs, refs]


def test_only_the_store_actors_call_the_stores_and_poll_their_futures():
    def highest(name):
        turns.append(rig.system.ready[0].path)
        return 0
        yield

    def load(name, criteria):
        turns.append(rig.system.ready[0].path)
        return ready(None)

    rig, turns = new_rig(), []
    rig.journal.store.highest_sequence_nr = lambda name: Future(highest(name))
    rig.snapshots.store.load_snapshot = load
    ref, seen = clerk(rig)
    assert turns == ["/system/snapshots", "/system/journal"]
    tell_all(rig.system, ref, lambda actor: seen.extend(actor.base.__dict__.values()))
    assert seen and not any(isinstance(value, ScriptedStore) for value in seen)


def test_the_extension_refuses_bad_settings():
    with raises(TypeError, "write_messages"):
        PersistenceExtensionId(InMemoryJournal, InMemorySnapshotStore())
    with raises(TypeError, "load_snapshot"):
        PersistenceExtensionId(InMemoryJournal(), InMemoryJournal())
    with raises(ValueError, "max_concurrent_recoveries"):
        in_memory(max_concurrent_recoveries=0)
    with raises(ValueError, "timeout"):
        in_memory(journal_timeout_ms=0)


def test_a_system_without_a_journal_says_how_to_get_one():
    system = new_system()
    assert is_stopped(system, system.spawn(lambda: Clerk([]), "meter"))
    (line,) = system.toolbox.logged
    assert "/user/meter" in line and "perdure.boot()" in line


def test_a_missing_blank_or_overlong_id_fails_the_start_by_name():
    for bad in "", " \t", None, 7, "é" * 128:
        rig = new_rig()
        ref, _ = clerk(rig, name="meter", persistence_id=bad)
        assert is_stopped(rig.system, ref)
        assert was_logged(rig, "/user/meter needs a persistence_id")
        assert not rig.journal.calls
    assert not is_stopped(rig.system, clerk(rig, persistence_id="x" * 255)[0])


def test_a_second_actor_with_the_same_id_fails_and_the_first_goes_on():
    rig = new_rig()
    first, seen = clerk(rig, name="first")
    assert is_stopped(rig.system, clerk(rig, name="second")[0])
    assert was_logged(rig, "/user/second", "'p'", "/user/first")
    tell_all(rig.system, first, persisting("a"))
    assert seen == ["a"]
    assert is_stopped(rig.system, clerk(rig, name="third")[0])


def test_an_id_passes_to_a_successor_as_soon_as_its_holder_is_told_to_stop():
    rig = new_rig()
    first, _ = clerk(rig)
    release = rig.journal.hold("write_messages")
    tell_all(rig.system, first, persisting("a"))
    rig.system.stop(first)
    second, seen = clerk(rig)
    release()
    tell_all(rig.system, second, persisting("b"))
    assert seen == replayed("a") + ["b"] and rig.events("p") == ["a", "b"]


def test_a_shutdown_still_serves_what_post_stop_asks():
    class Tidy(Clerk):
        def post_stop(self):
            self.save_snapshot("last")

    rig = new_rig()
    tell_all(rig.system, clerk(rig, Tidy)[0], persisting("a"))
    rig.system.shutdown()
    ((name, (metadata, data)),) = rig.snapshots.calls[-1:]
    assert (name, metadata.sequence_nr, data) == ("save_snapshot", 1, "last")


def test_a_shutdown_waits_for_a_slow_store_and_not_for_ever():
    rig = new_rig()
    rig.journal.delay("write_messages", 50)
    rig.journal.hold("write_messages")
    for name in "slow", "hanging":
        tell_all(rig.system, clerk(rig, persistence_id=name)[0], persisting("a"))
    assert rig.system.shutdown().poll() is None
    assert rig.events("slow") == ["a"] and rig.toolbox.now_ms() == 10_000
    with raises(PersistenceError, "shut down"):
        persistence_ids(rig.system).poll()


def test_under_asyncio_a_shutdown_leaves_the_waiting_to_the_systems_task():
    async def main():
        task = asyncio.create_task(system.run())
        await asyncio.sleep(0)
        closed = system.shutdown()
        assert closed.poll() is PENDING
        gate.set_result(None)
        await closed
        await task

    system, journal, gate = ActorSystem(), InMemoryJournal(), Future()
    journal.write_messages = lambda messages, after: gate
    system.register_extension(PersistenceExtensionId(journal, InMemorySnapshotStore()))
    tell_all(system, system.spawn(lambda: Clerk([])), persisting("a"))
    asyncio.run(main())


def test_an_object_with_only_some_methods_of_a_journal_is_told_to_extend_journal():
    class Partial:
        def write_messages(self, messages, after=None):
            return ready(None)

    with raises(TypeError, "extends Journal"):
        PersistenceExtensionId(Partial(), InMemorySnapshotStore())


def test_a_store_actor_polls_a_pending_future_again_only_in_its_own_turn():
    def highest():
        yield
        turns.append(rig.system.ready[0].path)
        yield from gate
        turns.append(rig.system.ready[0].path)
        return 0

    rig, turns, gate = new_rig(), [], Future()
    rig.journal.store.highest_sequence_nr = lambda name: Future(highest())
    clerk(rig)
    rig.system.run_for(5)
    gate.set_result(None)
    rig.system.run_until_idle()
    assert turns == ["/system/journal"] * 2


def test_positions_gives_each_running_actors_number_or_only_the_recovering_ones():
    rig = new_rig()
    extension = rig.system.extension(PersistenceExtensionId)
    running, _ = clerk(rig, persistence_id="running")
    tell_all(rig.system, running, persisting("a", "b"))
    rig.journal.hold("highest_sequence_nr")
    clerk(rig, persistence_id="recovering")
    assert sorted(extension.positions()) == [("recovering", 0), ("running", 2)]
    assert extension.positions(recovering_only=True) == [("recovering", 0)]
    rig.system.stop(running)
    rig.system.run_until_idle()
    assert extension.positions() == [("recovering", 0)]


def test_an_object_that_is_both_stores_is_attached_once():
    class Database(InMemoryJournal, InMemorySnapshotStore):
        def attach(self, system):
            attached.append(system)

    attached, system, database = [], new_system(), Database()
    system.register_extension(PersistenceExtensionId(database, database))
    assert attached == [system]
