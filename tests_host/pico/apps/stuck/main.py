"""Hangs in a handler when pin 15 falls."""

import time

from machine import Pin

import perdure
from perdure.device import InterruptCounter


class Valve(perdure.Actor):
    def pre_start(self):
        print("ready")

    def receive(self, pulses):
        while True:
            time.sleep_ms(100)


system = perdure.boot()
counter = InterruptCounter(system.spawn(Valve, "valve"))
counter.attach(Pin(15, Pin.IN, Pin.PULL_UP), Pin.IRQ_FALLING)
system.run_forever()
