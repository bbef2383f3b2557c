"""What 0.5.0 stored of values, timers and schedules opens in every later release."""

import hashlib
from binascii import hexlify

from perdure.device import DurableTimer, Schedule, set_clock
from perdure.testkit import Rig, SimulatedFlash
from support.flash_golden import image
from support.stores import NOON_MS, times_of, values_of


def released_rig():
    data = image("store/golden-v1.zlib")
    assert hexlify(hashlib.sha256(data).digest()[:8]) == b"22126d5d29af802e"
    flash = SimulatedFlash(8)
    flash.load_image(data)
    return Rig(flash=flash)


def test_released_values_have_their_entries_and_times_and_go_on():
    store = released_rig().store
    soil, litres = store.log("soil"), store.counter("litres")
    assert values_of(soil) == ["undated", {"moisture": 512}]
    assert times_of(soil) == [None, NOON_MS - 500]
    assert (litres.latest().time_ms, litres.add(2**31)) == (NOON_MS, 301 * 2**31)
    assert dict(store.dict("config").items()) == {"minutes": 5, 7: [None]}


def test_a_released_timer_keeps_its_deadline_and_a_schedule_its_changed_times():
    system, fired = released_rig().system, []
    set_clock(system, NOON_MS + 60_000)
    assert DurableTimer(system, "off", fired.append, "off").remaining_ms == 540_000
    Schedule(system, "water", fired.append, "water", at="6:00", zone="UTC0")
    system.run_for(600_000)
    assert fired == ["water", "off"]
