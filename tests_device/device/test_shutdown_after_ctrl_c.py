"""A shutdown finishes even if Ctrl-C has interrupted the library between two steps."""

from perdure.persistence.lanes import StoreActor
from perdure.testkit import Rig
from support.checks import raises
from support.counting_app import Counter, add


def test_a_request_that_was_queued_and_never_begun_does_not_hold_up_a_shutdown():
    rig, closed = Rig(quiet=True), []
    system = rig.system
    system.on_shutdown(lambda: closed.append(True))
    counter = system.spawn(Counter)
    assert rig.ask(counter, 1) == 1
    admit = StoreActor._admit

    def admit_then_ctrl_c(actor, request):
        admit(actor, request)
        raise KeyboardInterrupt

    StoreActor._admit = admit_then_ctrl_c
    try:
        counter.tell(2)
        with raises(KeyboardInterrupt):
            system.run_until_idle()
    finally:
        StoreActor._admit = admit
    began_ms = system.toolbox.now_ms()
    assert system.shutdown().poll() is None
    assert closed == [True] and system.toolbox.now_ms() - began_ms <= 10
    assert add(rig.reboot(), 4) == 7
