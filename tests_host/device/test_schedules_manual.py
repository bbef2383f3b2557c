"""The samples of docs/schedules.md, and timers under asyncio on the real clock."""

from support.manual import printed_by, samples

ON_A_LAPTOP = """
import sys
import perdure
from perdure.device import TimeZone, set_clock
from perdure.testkit import Rig

class Pin:
    OUT = 0
    def __init__(self, *arguments, **options): pass
    def on(self): print("valve on")
    def off(self): print("valve off")

class machine:
    Pin = Pin

def boot():
    system = rig.reboot()
    set_clock(system, TimeZone("<+02>-2").timestamp_ms(2026, 6, 1, 5, minute))
    return system

rig = Rig()
sys.modules["machine"] = machine
perdure.boot = boot
perdure.ActorSystem.run_forever = lambda system: system.run_for(5 * 60_000)
for minute in 58, 67:
    print("boot")
    exec(%r, globals())
%s
pump = rig.spawn(Pump)
pump.tell("on")
system.run_for(30_000)
%s
%s
"""


def test_the_samples_water_through_a_reboot_and_print_what_they_show(
    interpreter, tmp_path
):
    (tmp_path / "perdure.json").write_text('{"time_zone": "<+02>-2"}')
    app, pump, change, test = samples("schedules.md")
    code = ON_A_LAPTOP % (app, pump, change, test)
    shown = [line.split("# ")[1] for line in change.splitlines()[1:]]
    assert printed_by(interpreter, code, tmp_path).splitlines() == [
        *("boot", "valve on", "boot", "valve on", "valve off"),
        *("off", "on", "off"),
        *shown,
    ]


UNDER_ASYNCIO = """
import asyncio
import perdure
from perdure.device import DurableTimer, Schedule, local_time, local_zone

async def main():
    system, fired = perdure.boot(), asyncio.Event()
    timer = DurableTimer(system, "off", fired.set)
    schedule = Schedule(system, "water", lambda: timer.start(20), at=[])
    running = asyncio.create_task(system.run())
    await asyncio.sleep(0.05)
    timer.start(20)
    await asyncio.wait_for(fired.wait(), 30)
    print("timer", timer.remaining_ms)
    fired.clear()
    while not schedule.at or schedule.next_time.time_ms > soon.time_ms:
        soon = local_zone().local_time(local_time(system).time_ms + 1100)
        schedule.change("%d:%02d:%02d" % (soon.hour, soon.minute, soon.second))
    await asyncio.wait_for(fired.wait(), 30)
    print("schedule")
    system.shutdown()
    await running

asyncio.run(main())
"""


def test_a_call_from_an_asyncio_task_wakes_a_sleeping_system(interpreter, tmp_path):
    assert printed_by(interpreter, UNDER_ASYNCIO, tmp_path) == "timer None\nschedule\n"
