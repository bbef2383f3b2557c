"""Wires an emulated Pico's UART 1 to a pseudo-terminal, at 115,200 baud."""

import contextlib
import os
import pty
import tty

import serial

_BYTES_PER_MS = 11
_TX_INTERRUPT = 1 << 5


@contextlib.contextmanager
def serial_line(pico):
    """A `serial.Serial`. Open it before waiting for an app that uses the UART.

    The wire lasts until the next power cycle.
    """
    near, far = pty.openpty()
    tty.setraw(far)
    os.set_blocking(near, False)
    chip = pico._chip
    uart = chip.uart[1]

    def feed():
        with contextlib.suppress(BlockingIOError):
            for byte in os.read(near, _BYTES_PER_MS):
                uart.feed_byte(byte)
        alarm.schedule(1_000_000)

    def check_interrupts():
        # rp2040py keeps the transmit interrupt raised, so that MicroPython would never
        # leave its handler. Its FIFO is never full, so none is needed.
        uart._interrupt_status &= ~_TX_INTERRUPT
        chip.set_interrupt(
            uart.irq, bool(uart._interrupt_status & uart._interrupt_mask)
        )

    def connect():
        uart.check_interrupts = check_interrupts
        uart.on_byte = lambda byte: os.write(near, bytes([byte]))
        feed()

    def disconnect():
        uart.on_byte = None
        alarm.cancel()

    alarm = chip.clock.create_alarm(feed)
    pico._between_batches(connect)
    try:
        with serial.Serial(os.ttyname(far), timeout=0) as port:
            yield port
    finally:
        pico._between_batches(disconnect)
        os.close(near)
        os.close(far)
