"""Counts a reed switch in PIO, and by plain interrupts, while the flash is kept erasing."""

import sys
import time

import rp2
from machine import Pin

import perdure
from perdure.device import count_pulses

REED, CLEAN_COPY, FAST, FINISH = 15, 16, 17, 18


@rp2.asm_pio()
def own_program():
    pull()  # noqa: F821
    mov(isr, invert(osr))  # noqa: F821
    push()  # noqa: F821


def count_falls(number):
    seen = [0]

    def handler(_):
        seen[0] += 1

    Pin(number, Pin.IN, Pin.PULL_UP).irq(handler, Pin.IRQ_FALLING, hard=True)
    return seen


def sleep_deep_in_the_stack(frames, ms):
    if frames:
        return sleep_deep_in_the_stack(frames - 1, ms)
    time.sleep_ms(ms)


# The first state machine that count_pulses would take.
own = rp2.StateMachine(7, own_program, freq=100_000)
own.active(1)

store = perdure.open_store()
litres, turns = store.counter("litres"), store.counter("turns")
filler = store.log("log")
bouncing, clean = count_falls(REED), count_falls(CLEAN_COPY)
totals = []
reed = count_pulses(REED, litres, batch_ms=200, on_change=totals.append)
fast = count_pulses(FAST, turns, debounce_ms=0)
more = []
if litres.value:  # At the second boot, more pins than there are state machines.
    more = [store.counter(f"pin {pin}") for pin in range(4)]
    print("more", *(count_pulses(*each).in_hardware for each in enumerate(more)))
    print("idle", *(n for n in range(8) if not rp2.StateMachine(n).active()))
finish = Pin(FINISH, Pin.IN, Pin.PULL_UP)
print("ready", litres.value, reed.in_hardware)

while finish():
    filler.append(bytes(1900))
    sleep_deep_in_the_stack(20, 150)
    time.sleep_ms(150)
time.sleep_ms(1200)
own.put(~42)
print("stored", litres.value, totals[-1:], turns.value)
print("interrupts", bouncing[0], clean[0])
print("own", own.get(), "actors", "perdure.actor" in sys.modules)
store.close()
print("others", *(counter.value for counter in more))
print("done")
