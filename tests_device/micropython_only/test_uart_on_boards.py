"""A write to a board's UART never waits, although polling says that there is room."""

import io

from perdure import PENDING, ActorSystem
from perdure.remote import RemoteExtensionId, UartTransport
from perdure.testkit import VirtualToolbox
from support.remoting import KEY, Echo

_POLL, _WRITABLE = 3, 4


class Uart(io.IOBase):
    """As ports/esp32 and ports/rp2 have it. `waited` counts the bytes that did not fit."""

    def __init__(self, port, txbuf):
        self.port, self.txbuf = port, txbuf
        self.unsent = self.received = b""
        self.waited = 0

    def __repr__(self):
        size = "txbuf=%d, " % self.txbuf if self.port != "other" else ""
        return "UART(1, baudrate=9600, %srxbuf=256, timeout=0)" % size

    def ioctl(self, request, wanted):
        if request != _POLL:
            return -1
        has_room = self.port == "esp32" or len(self.unsent) < self.txbuf
        return wanted & _WRITABLE if has_room else 0

    def txdone(self):
        return not self.unsent

    def write(self, data):
        self.unsent += data
        self.waited += max(len(self.unsent) - self.txbuf, 0)
        return len(data)

    def any(self):
        return len(self.received)

    def read(self, count):
        data, self.received = self.received[:count], self.received[count:]
        return data


def echo_over(port, txbuf):
    """How long 4 KiB take there and back, at 11 bytes a millisecond."""
    uarts = Uart(port, txbuf), Uart(port, txbuf)
    systems = [ActorSystem(VirtualToolbox(seed, quiet=True)) for seed in (1, 2)]
    near, far = [
        system.register_extension(RemoteExtensionId(UartTransport(uart), KEY))
        for system, uart in zip(systems, uarts)
    ]
    far.expose("echo", systems[1].spawn(Echo))
    asked = near.ref("uart", "echo").ask(bytes(4096))
    while asked.poll() is PENDING:
        for system, own, other in zip(systems, uarts, reversed(uarts)):
            system.run_for(1)
            other.received += own.unsent[:11]
            own.unsent = own.unsent[11:]
            # Waiting for a port that always polls as writable would never sleep.
            assert system.toolbox._streams == ((own, 1),)
    assert asked.poll() == bytes(4096) and near.dropped == far.dropped == {}
    assert [uart.waited for uart in uarts] == [0, 0]
    return systems[0].toolbox.now_ms()


def test_no_write_waits_for_a_buffer_of_any_size_and_the_line_stays_busy():
    for port in "esp32", "rp2":
        assert echo_over(port, 2560) < 950
        assert echo_over(port, 256) < 1050
    assert echo_over("rp2", 32) < 1250


def test_a_uart_that_does_not_show_its_buffers_size_is_written_in_small_pieces():
    assert echo_over("other", 32) < 1250
