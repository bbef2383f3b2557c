from perdure import (
    ESCALATE,
    RESTART,
    RESUME,
    STOP,
    Actor,
    ActorInitializationError,
    AllForOne,
    OneForOne,
)
from support.actors import (
    Puppet,
    Traced,
    child_of,
    drain,
    inside,
    is_stopped,
    new_system,
    puppet,
    tell_all,
)
from support.checks import raises


def family(strategy, *names):
    """A parent with this strategy, and traced children."""
    system, seen = new_system(), []
    parent = system.spawn(lambda: Traced(seen, "parent", strategy), "parent")
    children = [
        child_of(system, parent, lambda name=name: Traced(seen, name), name)
        for name in names
    ]
    drain(seen)
    return [system, seen, parent] + children


def restart_of(name):
    hooks = "pre_restart", "post_stop", "new", "post_restart", "pre_start"
    return [name + " " + hook for hook in hooks]


def test_a_failure_is_logged_with_its_path_and_the_mailbox_survives_the_restart():
    system, seen, _, child = family(None, "c")
    tell_all(system, child, "a", ValueError("bad"), "b")
    assert seen == ["a"] + restart_of("c") + ["b"]
    assert system.toolbox.logged == ["/user/parent/c failed: ValueError: bad"]


def test_resume_keeps_the_instance():
    system, seen, _, child = family(OneForOne(lambda error: RESUME), "c")
    before = inside(system, child, lambda actor: actor)
    tell_all(system, child, ValueError(), "next")
    assert seen == ["next"] and inside(system, child, lambda actor: actor) is before


def test_stop_ends_the_child_and_spares_its_sibling():
    system, seen, _, first, second = family(OneForOne(lambda error: STOP), "a", "b")
    tell_all(system, first, ValueError(), "lost")
    tell_all(system, second, "fine")
    assert seen == ["a post_stop", "fine"] and is_stopped(system, first)


def test_escalation_an_unmatched_error_and_a_broken_decider_fail_the_parent():
    for decide in lambda e: ESCALATE, lambda e: None, lambda e: 1 // 0, lambda e: 7:
        system, seen, _, child = family(OneForOne(decide), "c")
        tell_all(system, child, ValueError(), "lost")
        expected = restart_of("parent")
        assert seen == expected[:2] + ["c post_stop"] + expected[2:]


def test_descendants_are_suspended_until_the_decision():
    system, seen = new_system(), []
    top, _ = puppet(system, strategy=OneForOne(lambda e: seen.append("top") or RESUME))
    strategy = OneForOne(lambda error: seen.append("middle") or ESCALATE)
    middle = child_of(system, top, lambda: Puppet(seen, strategy))
    first = child_of(system, middle, lambda: Puppet(seen))
    below = child_of(system, first, lambda: Puppet(seen))
    first.tell(ValueError())
    first.tell("first goes on")
    tell_all(system, below, "below goes on")
    assert seen[:2] == ["middle", "top"]
    assert sorted(seen[2:]) == ["below goes on", "first goes on"]


def test_a_child_does_not_run_while_its_parent_restarts():
    class Keeper(Traced):
        def pre_restart(self, error):
            self.seen.append("keeps its children")

    system, seen = new_system(), []
    parent = system.spawn(lambda: Keeper(seen, "parent"))
    child = child_of(system, parent, lambda: Traced(seen, "c"))
    drain(seen)
    parent.tell(ValueError())
    tell_all(system, child, "waited")
    parents = ["keeps its children"] + restart_of("parent")[2:]
    assert seen == parents + restart_of("c") + ["waited"]


def test_a_restart_waits_for_the_children_so_that_their_names_are_free():
    class Parent(Traced):
        def pre_start(self):
            self.watch(self.spawn(lambda: Traced(self.seen, "c"), "c"))

    system, seen = new_system(), []
    parent = system.spawn(lambda: Parent(seen, "p"))
    tell_all(system, parent, lambda actor: drain(seen), ValueError(), "after")
    assert seen == [
        "p pre_restart",
        "p post_stop",
        "c post_stop",
        "p new",
        "p post_restart",
        "c new",
        "c pre_start",
        "after",
    ]


def test_an_actor_that_cannot_start_is_stopped():
    class Broken(Actor):
        def pre_start(self):
            self.start_timer("t", "tick", 5, repeat=True)
            self.spawn(lambda: Traced(seen, "c"))
            raise OSError("no sensor")

    system, seen = new_system(), []
    for factory in Broken, lambda: 1 // 0, lambda: "no actor":
        assert is_stopped(system, system.spawn(factory, "b"))
    assert seen == ["c new", "c pre_start", "c post_stop"]
    assert system.scheduler.alarms == []
    assert system.toolbox.logged[0] == "/user/b could not start: OSError: no sensor"
    assert "not an Actor" in system.toolbox.logged[2]


def test_a_failed_start_is_tried_again_if_the_parent_says_so():
    for directive in RESTART, RESUME:
        errors, seen, attempts = [], [], [1, 0, 0]

        def decide(error, errors=errors, directive=directive):
            errors.append(error)
            return directive

        def factory(seen=seen, attempts=attempts):
            return 1 // attempts.pop() and Puppet(seen)

        system = new_system()
        parent, _ = puppet(system, strategy=OneForOne(decide))
        tell_all(system, child_of(system, parent, factory), "started")
        assert seen == ["started"]
        assert [type(error) for error in errors] == [ActorInitializationError] * 2
        assert type(errors[0].cause) is ZeroDivisionError


def test_a_child_that_never_stops_failing_does_not_starve_the_others():
    system = new_system()
    parent, _ = puppet(system, strategy=OneForOne(lambda error: RESTART))
    other, seen = puppet(system)
    parent.tell(lambda actor: actor.spawn(lambda: 1 // 0))
    tell_all(system, other, "ran", lambda actor: system.stop(parent))
    assert seen == ["ran"] and is_stopped(system, parent)


def test_failing_hooks_are_logged_and_do_not_block_a_restart_or_a_stop():
    class Clumsy(Puppet):
        def post_stop(self):
            raise KeyError("oops")

    system, seen = new_system(), []
    ref = system.spawn(lambda: Clumsy(seen), "c")
    tell_all(system, ref, ValueError(), "alive", lambda actor: actor.stop())
    assert seen == ["alive"] and is_stopped(system, ref)
    assert [line.split(":")[0] for line in system.toolbox.logged[1:]] == [
        "/user/c failed in pre_restart",
        "/user/c failed in post_stop",
    ]


def test_all_for_one_restarts_or_stops_every_sibling():
    system, seen, _, first, _ = family(AllForOne(), "a", "b")
    tell_all(system, first, ValueError())
    assert sorted(seen) == sorted(restart_of("a") + restart_of("b"))
    system, seen, _, first, _ = family(AllForOne(lambda error: STOP), "a", "b")
    tell_all(system, first, ValueError())
    assert seen == ["b post_stop", "a post_stop"]


def test_the_failure_after_the_last_allowed_restart_stops_the_child():
    for allowed in 0, 2:
        system, seen, _, child = family(OneForOne(max_restarts=allowed), "c")
        tell_all(system, child, *[ValueError()] * (allowed + 1))
        assert seen == restart_of("c") * allowed + ["c post_stop"]
        assert "failed too often" in system.toolbox.logged[-1]


def test_the_restart_window_opens_at_the_first_failure_and_reopens_after_it_ends():
    system, _, _, child = family(OneForOne(max_restarts=2, within_ms=100), "c")
    for wait_ms in 500, 60, 41, 50:
        system.run_for(wait_ms)
        tell_all(system, child, ValueError())
        assert not is_stopped(system, child)
    system.run_for(50)
    tell_all(system, child, ValueError())
    assert is_stopped(system, child)


def test_ctrl_c_passes_through_and_the_system_can_go_on():
    system = new_system()
    ref, seen = puppet(system)
    with raises(KeyboardInterrupt):
        tell_all(system, ref, "a", KeyboardInterrupt(), "b")
    assert seen == ["a"] and system.toolbox.logged == []
    system.run_until_idle()
    assert seen == ["a", "b"]


def test_a_memory_error_is_an_ordinary_failure():
    system, seen, _, child = family(None, "c")
    tell_all(system, child, MemoryError(), "b")
    assert seen == restart_of("c") + ["b"]


def test_bad_strategies_are_refused():
    with raises(TypeError, "decide must be a function"):
        OneForOne(RESTART)
    with raises(ValueError, "within_ms needs max_restarts"):
        OneForOne(within_ms=5)


def test_a_decider_that_raises_is_asked_once_even_if_its_actor_is_resumed():
    def broken(error):
        asked.append(error)
        if len(asked) < 100:
            raise IndexError
        return RESUME

    system, asked, seen = new_system(), [], []
    top, _ = puppet(system, strategy=OneForOne(lambda error: RESUME))
    parent = child_of(system, top, lambda: Puppet([], OneForOne(broken)))
    child = child_of(system, parent, lambda: Puppet(seen))
    tell_all(system, child, ValueError(), "on")
    assert len(asked) == 1 and seen == ["on"]
    assert any("IndexError" in line for line in system.toolbox.logged)


def hungry(seen, failures):
    class Hungry(Puppet):
        def pre_start(self):
            self.spawn(Actor, "child")
            seen.append(self.system.toolbox.now_ms())
            if len(seen) <= failures:
                raise MemoryError

        def post_restart(self, error):
            seen.append("post_restart")

    return lambda: Hungry(seen)


def test_a_start_that_runs_out_of_heap_is_retried_with_growing_pauses():
    system, seen = new_system(), []
    system.spawn(hungry(seen, 3)).tell("kept")
    system.run_for(1000)
    assert seen == [0, 10, 30, 70, "kept"] and len(system.toolbox.logged) == 1


def test_a_start_that_never_finds_heap_fails_like_any_other_after_20_seconds():
    system, seen = new_system(), []
    ref = system.spawn(hungry(seen, 100))
    system.run_for(60_000)
    assert (len(seen), seen[-1]) == (12, 20_470) and is_stopped(system, ref)
    assert "could not start: MemoryError" in system.toolbox.logged[-1]
