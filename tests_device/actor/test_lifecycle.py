from perdure import Actor, AskTimeout, DeadLetter, PoisonPill, Terminated
from support.actors import (
    Puppet,
    Traced,
    child_of,
    drain,
    inside,
    is_stopped,
    new_system,
    puppet,
    subscriber,
    tell_all,
)
from support.checks import raises


def test_a_stop_finishes_the_handler_then_children_post_stop_mailbox_and_watchers():
    system, seen = new_system(), []
    parent = system.spawn(lambda: Traced(seen, "parent"), "parent")
    older = child_of(system, parent, lambda: Traced(seen, "older"))
    child_of(system, parent, lambda: Traced(seen, "newer"))
    child_of(system, older, lambda: Traced(seen, "grandchild"))
    observer = subscriber(system, DeadLetter)
    observer.watch(parent)
    system.run_until_idle()
    drain(seen)
    tell_all(system, parent, lambda actor: (actor.stop(), seen.append("rest")), "left")
    names = "newer", "grandchild", "older", "parent"
    assert seen == ["rest"] + [name + " post_stop" for name in names]
    observer.expect(DeadLetter, Terminated)


def test_a_duplicate_name_is_refused_and_the_first_actor_goes_on():
    system = new_system()
    ref, seen = puppet(system, "meter")
    with raises(ValueError, "/user/meter already exists"):
        system.spawn(Actor, "meter")
    tell_all(system, ref, "fine")
    assert seen == ["fine"]


def test_a_name_is_free_after_terminated_and_old_refs_miss_the_successor():
    system = new_system()
    old, _ = puppet(system, "valve")
    tell_all(system, old, PoisonPill)
    new, seen = puppet(system, "valve")
    assert old.tell("stale") is False
    system.run_until_idle()
    assert seen == [] and old.path == new.path and system.find(old.path) is new


def test_bad_arguments_to_spawn_are_named():
    system = new_system()
    for name in "", "a/b", "$1", "a\nb", "\x1b[2J", "x" * 256, 7:
        with raises(ValueError, "a name is 1 to 255"):
            system.spawn(Actor, name)
    with raises(ValueError, "give a class or a function"):
        system.spawn(Actor())
    with raises(ValueError, "mailbox_size"):
        system.spawn(Actor, mailbox_size=0)
    assert system.spawn(Actor, "vanne d'été").path == "/user/vanne d'été"


def test_actors_are_found_by_path_named_or_not():
    system = new_system()
    parent, _ = puppet(system, "a")
    child = child_of(system, parent, Actor)
    assert child.path.startswith("/user/a/$") and system.find(child.path) is child
    for path in "", "/user", "/user/b", "/user/a/b/c", "user/a", "/system/journal":
        assert system.find(path) is None


def test_a_watcher_gets_one_terminated_after_the_targets_last_messages():
    system = new_system()
    (watcher, seen), (target, _) = puppet(system), puppet(system, "t")
    inside(system, watcher, lambda actor: (actor.watch(target), actor.watch(target)))
    tell_all(system, target, ValueError())
    assert seen == []
    tell_all(system, target, lambda actor: watcher.tell("last words"), PoisonPill)
    assert drain(seen) == ["last words", "terminated /user/t"]
    inside(system, watcher, lambda actor: (actor.watch(target), actor.watch(target)))
    assert seen == ["terminated /user/t"]


def test_unwatch_suppresses_a_terminated_that_is_already_queued():
    system = new_system()
    (watcher, seen), (target, _) = puppet(system), puppet(system)
    inside(system, watcher, lambda actor: actor.watch(target))
    system.stop(target)
    inside(system, watcher, lambda actor: actor.unwatch(target))
    assert seen == [] and is_stopped(system, target)


def test_a_stopped_watcher_is_forgotten():
    system = new_system()
    (watcher, _), (target, _) = puppet(system), puppet(system)
    tell_all(system, watcher, lambda actor: actor.watch(target), PoisonPill)
    assert target._watchers == []


def test_a_hierarchy_200_deep_starts_restarts_and_stops():
    class Link(Puppet):
        def pre_start(self):
            self.seen.append(self.ref)
            if len(self.seen) % 200:
                self.spawn(lambda: Link(self.seen), "l")

    system, refs = new_system(), []
    top = system.spawn(lambda: Link(refs))
    tell_all(system, top, ValueError())
    assert len(refs) == 400
    tell_all(system, top, PoisonPill)
    assert not any(ref.is_alive() for ref in refs)


def test_shutdown_stops_every_actor_and_fails_pending_asks():
    system, seen = new_system(), []
    ref = system.spawn(lambda: Traced(seen, "a"))
    system.on_shutdown(lambda: seen.append("first closer"))
    system.on_shutdown(lambda: seen.append("second closer"))
    asked = ref.ask("unanswered")
    system.run_until_idle()
    assert system.shutdown().poll() is None
    assert seen[-3:] == ["a post_stop", "second closer", "first closer"]
    with raises(AskTimeout, "shut down"):
        asked.poll()
    with raises(RuntimeError, "has stopped"):
        system.spawn(Actor)
    assert system.shutdown().poll() is None


def test_shutdown_from_a_handler_ends_run_forever():
    system = new_system()
    ref, seen = puppet(system)
    ref.tell(lambda actor: actor.start_timer("t", lambda _: system.shutdown(), 50))
    system.run_forever()
    assert system.toolbox.now_ms() == 50 and not ref.tell("late")


def test_a_handler_cannot_drive_the_system():
    def drive(actor):
        with raises(RuntimeError, "already running"):
            system.run_until_idle()

    system = new_system()
    inside(system, puppet(system)[0], drive)


def test_an_actor_with_its_own_ref_sender_or_system_attribute_is_refused():
    for name in "ref", "sender", "system":
        system, actor = new_system(), Actor()
        setattr(actor, name, 3.3)
        assert is_stopped(system, system.spawn(lambda actor=actor: actor))
        assert "%r is set by the system" % name in system.toolbox.logged[0]


def test_an_actor_that_assigns_to_its_ref_harms_only_itself():
    system = new_system()
    ref, seen = puppet(system)
    tell_all(system, ref, lambda actor: setattr(actor, "ref", 3.3), ValueError(), "on")
    assert seen == ["on"]


def test_an_async_handler_or_hook_is_a_failure():
    class Receiving(Actor):
        async def receive(self, message):
            pass

    class Starting(Actor):
        async def pre_start(self):
            pass

    for kind in Receiving, Starting:
        system = new_system()
        tell_all(system, system.spawn(kind), "go")
        assert "cannot be async" in system.toolbox.logged[0]


def test_one_instance_cannot_run_as_two_actors():
    system, seen = new_system(), []
    actor = Puppet(seen)
    first, second = system.spawn(lambda: actor, "first"), system.spawn(lambda: actor)
    tell_all(system, first, lambda actor: seen.append(actor.ref))
    assert is_stopped(system, second) and seen == [first]
    assert "runs as /user/first" in system.toolbox.logged[0]
