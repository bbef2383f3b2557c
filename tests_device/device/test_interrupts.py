from perdure import Actor, Kill
from perdure.device import InterruptCounter, InterruptOverflow, InterruptQueue
from perdure.testkit import Rig
from support.checks import raises
from support.counting_app import Counter


def listener(rig, on_message=lambda actor, message: None):
    class Listener(Actor):
        def receive(self, message):
            is_overflow = isinstance(message, InterruptOverflow)
            heard.append("%d lost" % message.lost if is_overflow else message)
            on_message(self, message)

    heard = []
    return rig.spawn(Listener, mailbox_size=1), heard


def test_a_counter_tells_how_many_came_since_its_last_message():
    rig = Rig()
    ref, heard = listener(rig)
    pulses = InterruptCounter(ref)
    named = InterruptCounter(ref, lambda count: ("rain", count))
    for count in 1, 5000, 0:
        for _ in range(count):
            assert pulses.increment()
        rig.system.run_until_idle()
    named.increment("a pin")
    rig.system.run_until_idle()
    assert heard == [1, 5000, ("rain", 1)]


def test_pulses_that_come_during_a_write_make_one_event():
    class Pulsed(Counter):
        def receive_command(self, count):
            self.persist(count, self.receive_recover)
            for _ in range(7 if count == 1 else 0):
                pulses.increment()

    rig = Rig()
    pulses = InterruptCounter(rig.spawn(Pulsed))
    pulses.increment()
    rig.system.run_until_idle()
    assert rig.events("counter") == [1, 7]


def test_a_counter_crosses_its_wrap_and_reports_what_it_cannot_hold():
    rig = Rig(quiet=True)
    ref, heard = listener(rig)
    pulses = InterruptCounter(ref)
    pulses._taken, pulses._put = 2, (1 << 29) - 1
    assert [pulses.increment() for _ in range(4)] == [True, True, False, False]
    rig.system.run_until_idle()
    assert heard == ["2 lost", (1 << 29) - 1]


def test_a_queue_keeps_the_order_and_reports_a_loss_where_it_happened():
    def post_more(actor, message):
        if message == "a":
            assert queue.post("f") and not queue.post("g")

    rig = Rig(quiet=True)
    ref, heard = listener(rig, post_more)
    queue = InterruptQueue(ref, 3)
    assert [queue.post(letter) for letter in "abcde"] == [True] * 3 + [False] * 2
    rig.system.run_until_idle()
    assert heard == ["a", "b", "c", "2 lost", "f", "1 lost"]
    assert len(rig.toolbox.logged) == 1 and "lost 2 interrupts" in rig.toolbox.logged[0]


def test_a_full_mailbox_and_a_restart_lose_no_interrupt():
    rig = Rig(quiet=True)
    ref, heard = listener(rig, lambda actor, message: 1 // (message != 1))
    queue = InterruptQueue(ref)
    assert ref.tell("first") and not ref.tell("refused")
    for number in range(4):
        queue.post(number)
    rig.system.run_until_idle()
    assert heard == ["first", 0, 1, 2, 3]


def test_closing_a_source_delivers_pending_interrupts_and_accepts_no_more():
    rig = Rig()
    ref, heard = listener(rig)
    queue = InterruptQueue(ref)
    queue.post("a")
    queue.post("b")
    queue.close()
    assert not queue.post("c")
    rig.system.run_until_idle()
    assert heard == ["a", "b"]


def test_interrupts_for_a_stopped_actor_are_reported_and_then_refused():
    rig = Rig(quiet=True)
    ref, _ = listener(rig)
    pulses = InterruptCounter(ref)
    ref.tell(Kill)
    rig.system.run_until_idle()
    pulses.increment()
    rig.system.run_until_idle()
    assert rig.toolbox.logged[-1].endswith("has stopped, and misses interrupts")
    assert not pulses.increment()


def test_attach_asks_for_a_hard_interrupt_where_the_port_has_them():
    class Rp2Pin:
        def irq(self, handler=None, trigger=12, hard=False):
            self.handler, self.asked = handler, (trigger, hard)

    class Esp32Pin:
        def irq(self, handler=None, trigger=3, wake=None):
            self.handler, self.asked = handler, (trigger, False)

    for pin, hard in (Rp2Pin(), True), (Esp32Pin(), False):
        rig = Rig()
        ref, heard = listener(rig)
        pulses = InterruptCounter(ref)
        pulses.attach(pin, 2)
        assert pin.asked == (2, hard)
        pin.handler(pin)
        with raises(RuntimeError, "has a pin already"):
            pulses.attach(pin, 2)
        pulses.close()
        rig.system.run_until_idle()
        assert heard == [1] and pin.handler is None


def test_bad_arguments_and_too_many_sources_are_refused():
    rig = Rig()
    ref, _ = listener(rig)
    with raises(TypeError, "a local actor's ref"):
        InterruptCounter(Counter)
    with raises(TypeError, "make_message must be callable"):
        InterruptCounter(ref, "pulse")
    for size in 0, 4097, 1.0:
        with raises(ValueError, "size must be 1 to 4096"):
            InterruptQueue(ref, size)
    for _ in range(64):
        InterruptCounter(ref)
    with raises(RuntimeError, "is a close() missing"):
        InterruptCounter(ref)
    rig.system.stop(ref)
    assert InterruptCounter(listener(rig)[0]).increment()
