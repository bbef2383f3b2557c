"""At a pulse on pin 16, breaks the free heap into pieces of 7 KiB, as hours of use do."""

import gc

from machine import Pin

kept = []


def litter(pin):
    blocks = [None] * 200
    gc.collect()
    try:
        for at in range(len(blocks)):
            blocks[at] = bytearray(1024)
    except MemoryError:
        pass
    for at in range(len(blocks)):
        if at % 7:
            blocks[at] = None
    kept.append(blocks)
    print("littered")


Pin(16, Pin.IN).irq(litter, Pin.IRQ_FALLING)
