"""Serves an echo on UART 1."""

import gc

from machine import UART

from perdure import Actor, ActorSystem
from perdure.remote import RemoteExtensionId, UartTransport


class Echo(Actor):
    def receive(self, message):
        self.reply(message)

    def post_stop(self):
        gc.collect()
        print("stopped with", gc.mem_free(), "bytes")


system = ActorSystem()
uart = UART(1, 115200, tx=4, rx=5, rxbuf=2560, txbuf=2560)
remote = system.register_extension(
    RemoteExtensionId(UartTransport(uart), b"sixteen byte key")
)
remote.expose("echo", system.spawn(Echo))
print("ready")
system.run_forever()
