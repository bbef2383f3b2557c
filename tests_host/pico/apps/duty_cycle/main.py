import sys
import time

import perdure
from perdure.device import DutyCycle, set_clock

with DutyCycle(60_000, awake_ms=8000, radio_every=3) as cycle:
    began_ms = time.ticks_ms()
    store = perdure.open_store()
    log = store.log("wakes")
    number = log.append(None)
    stored_ms = time.ticks_ms()
    print("wake", number, cycle.has_radio, began_ms, stored_ms, end=";\n")
    time.sleep_ms(100 * number)
    if number == 2:
        print("loaded", *sys.modules, end=";\n")
    if cycle.has_radio:
        perdure.boot()
    while number == 3:
        pass
    if number == 5:
        set_clock(store, 1_782_907_200_000)
    if number == 7:
        print("times", [entry.time_ms for entry in log.entries()], end=";\n")
