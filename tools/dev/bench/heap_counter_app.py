"""The README's counter, which feeds itself. It is the main.py of `heap_lives.Counter`."""

import time

import perdure

ADDS_TO_WRAP = 5000

store = perdure.open_store()
litres = store.counter("litres")
print("recovered", litres.value)
is_first_boot = not litres.value
for _ in range(ADDS_TO_WRAP):
    litres.add(1)
print("litres", litres.value)
while is_first_boot:  # until the power is cut
    time.sleep(1)
print("history", sum(entry.value == entry.sequence_nr for entry in litres.entries()))
store.close()
print("stopped")
