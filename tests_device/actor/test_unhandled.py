from perdure import Actor
from perdure.testkit import Rig


def test_unhandled_messages_are_logged_without_their_contents_and_within_a_limit():
    rig = Rig(quiet=True)
    meter = rig.spawn(Actor, "meter")
    for _ in range(100):
        meter.tell(2.5)
    rig.system.run_until_idle()
    logged = rig.toolbox.logged
    assert logged[0] == "/user/meter did not handle a message (float)"
    assert len(logged) == 10 and "no more are logged" in logged[-1]
    assert rig.system.event_stream.dead_letter_count == 0
