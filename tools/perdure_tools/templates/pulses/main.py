"""Counts a litre for each pulse of a reed switch between pin 15 and ground."""

import time

import perdure
from perdure.device import count_pulses

litres = perdure.open_store().counter("litres")
count_pulses(15, litres, on_change=lambda total: print(total, "litres"))
print("counting on from", litres.value)

while True:
    time.sleep(60)
