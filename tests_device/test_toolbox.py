import time

from perdure import Toolbox
from perdure.testkit import VirtualToolbox
from perdure.toolbox import TICKS_MASK
from support.checks import raises


def test_the_clock_runs_on_when_ticks_wrap():
    ticks = [TICKS_MASK - 1]
    toolbox = Toolbox(lambda: ticks[0])
    ticks[0] = 3
    assert toolbox.now_ms() == 5


def test_a_real_sleep_lasts_as_long_as_asked():
    toolbox = Toolbox()
    toolbox.sleep(20, lambda: False)
    assert toolbox.now_ms() >= 19


def test_no_sleep_begins_when_there_is_work():
    Toolbox().sleep(None, lambda: True)
    virtual = VirtualToolbox()
    virtual.sleep(50, lambda: True)
    assert virtual.now_ms() == 0


def test_wall_time_is_whole_milliseconds_since_1970():
    ms = Toolbox().wall_time_ms()
    assert type(ms) is int
    years = ms // (86_400_000 * 36525 // 100)
    assert abs(1970 + years - time.gmtime()[0]) <= 1


def test_a_seed_gives_the_same_random_bytes_on_every_interpreter():
    assert list(VirtualToolbox(7).random_bytes(4)) == [77, 73, 125, 170]
    assert list(VirtualToolbox(8).random_bytes(4)) != [77, 73, 125, 170]


def test_virtual_time_refuses_to_sleep_for_ever():
    with raises(RuntimeError, "nothing can happen"):
        VirtualToolbox().sleep(None, lambda: False)
