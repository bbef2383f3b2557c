import gc
import micropython
import sys

from perdure import Actor, ActorSystem, failed
from perdure._io.sleep import Sleeper
from support.actors import new_system, puppet, tell_all
from support.checks import raises

# Objects are twice the size on the 64-bit unix port.
SCALE = 2 if sys.maxsize > 2**32 else 1


def used():
    gc.collect()
    return gc.mem_alloc()


class Player(Actor):
    finished = 0

    def receive(self, left):
        if left:
            self.reply(left - 1)
        else:
            Player.finished += 1


def test_ping_pong_allocates_nothing():
    system = ActorSystem()
    first, second = system.spawn(Player), system.spawn(Player)
    Player.finished = 0
    first.tell(10, second)
    system.run_until_idle()
    micropython.heap_lock()
    try:
        first.tell(2000, second)
        system.run_until_idle()
    finally:
        micropython.heap_unlock()
    assert Player.finished == 2


def test_an_idle_actor_takes_at_most_256_bytes():
    system = ActorSystem()
    system.spawn(Player)
    system.run_until_idle()
    before = used()
    for _ in range(100):
        system.spawn(Player).tell(0)
    system.run_until_idle()
    assert (used() - before) / 100 <= 256 * SCALE


def test_a_mailbox_takes_memory_as_it_fills_and_gives_it_back():
    system = new_system()
    ref = system.spawn(Player)
    tell_all(system, ref, 0)
    idle = used()
    for _ in range(1000):
        ref.tell(0)
    assert 8000 * SCALE <= used() - idle <= 8400 * SCALE
    system.run_until_idle()
    assert used() - idle <= 64 * SCALE


def fill_heap(actor, smallest=0):
    """Allocates until MemoryError. The large buffers are not linked to the small ones:
    a stale pointer to a small one, left on the C stack, would keep them all alive."""
    actor.bulk, actor.crumbs = [], None
    for size in 100_000, 1000:
        try:
            while True:
                actor.bulk.append(bytes(size))
        except MemoryError:
            pass
    while True:
        actor.crumbs = actor.crumbs, bytes(smallest)


def test_an_actor_that_fills_the_heap_is_restarted_and_the_rest_go_on():
    system = new_system()
    (greedy, seen), (other, other_seen) = puppet(system), puppet(system)
    for _ in range(2):
        greedy.tell(fill_heap)
        greedy.tell("restarted")
        tell_all(system, other, "fine")
    assert seen == ["restarted"] * 2 and other_seen == ["fine"] * 2


def test_an_actor_that_has_filled_the_heap_can_shut_the_system_down():
    def give_up(actor):
        spare = [bytes(64) for _ in range(4)]
        # A stale pointer on the C stack may keep the actor itself alive.
        actor.post_stop = lambda: actor.bulk.clear()
        try:
            fill_heap(actor)
        except MemoryError:
            spare.clear()
        closed[0] = actor.system.shutdown()

    system, closed = new_system(), [None]
    tell_all(system, puppet(system)[0], give_up)
    assert not system.toolbox.logged and closed[0].poll() is None


def test_messages_from_interrupt_handlers_are_neither_lost_nor_mixed_up():
    def interrupt(jumps_left):
        # It reschedules itself, so MicroPython runs it at each bytecode jump of the
        # interrupted code.
        if not jumps_left:
            sent.append(len(sent))
            target.tell(sent[-1], target)
        if len(sent) < 500:
            micropython.schedule(interrupt, (jumps_left or 5 + len(sent) % 97) - 1)

    system, sent = new_system(), []
    target, seen = puppet(system)
    micropython.schedule(interrupt, 0)
    while len(sent) < 500:
        tell_all(system, target, lambda actor: None)
    system.run_until_idle()
    assert seen == sent


def test_a_boards_sleep_ends_when_an_interrupt_handler_wakes_it():
    sleeper, woken = Sleeper(interrupts=True), []

    def wake(_):
        woken.append(True)
        sleeper.wake()

    sleeper.sleep(3_600_000, lambda: micropython.schedule(wake, None))
    assert woken


class Hoarder(Actor):
    def __init__(self, children, size):
        self.children, self.size = children, size

    def pre_start(self):
        for number in range(self.children):
            self.watch(self.spawn(Player, "child-%d" % number))
        self.start_timer("later", "later", 100_000)

    def receive(self, message):
        if message == "hoard":
            fill_heap(self, self.size)
        self.reply(len(self.ref._children or ()))


def test_a_parent_that_fills_the_heap_is_restarted_with_new_children_and_logged():
    for children, size in (0, 20), (1, 0), (8, 0), (60, 20):
        system = new_system()
        ref = system.spawn(lambda c=children, s=size: Hoarder(c, s), "hoarder")
        ref.tell("hoard")
        count = ref.ask("count")
        system.run_until_idle()
        assert count.poll() == children
        assert "/user/hoarder failed: MemoryError" in system.toolbox.logged[0]


def test_polling_a_failed_future_for_ever_takes_no_memory():
    def poll(times):
        for _ in range(times):
            with raises(ValueError):
                future.poll()
        return used()

    future = failed(ValueError())
    settled = poll(20)
    assert poll(1000) <= settled + 64


def test_the_last_message_can_be_collected_once_it_has_been_handled():
    def by_timer(actor):
        actor.start_timer("large", bytes(10_000), 0)

    def directly(actor):
        actor.ref.tell(bytes(10_000))

    system = new_system()
    ref, seen = puppet(system)
    tell_all(system, ref, lambda actor: actor.start_timer("loads", int, 60_000))
    before = used()
    for send in by_timer, directly:
        tell_all(system, ref, send)
        assert len(seen) == 1
        seen.clear()
        assert used() - before < 5000
