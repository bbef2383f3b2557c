"""Imported before an app, it adds an actor whose ticks show the lab that actors run."""

import gc
import micropython  # type: ignore[import-not-found]

import machine  # type: ignore[import-not-found]

import perdure

_TICK, _RESUME = 0x40074000, 0x40074004
_boot = perdure.boot


class Probe(perdure.Actor):
    def pre_start(self) -> None:
        self.ref.tell("tick")

    def receive(self, message: object) -> None:
        wait_ms = machine.mem32[_TICK]
        if not wait_ms:
            gc.collect()
            micropython.mem_info()
            wait_ms = machine.mem32[_RESUME]
        self.start_timer("tick", "tick", wait_ms)


def boot(**options: object) -> perdure.ActorSystem:
    system = _boot(**options)  # type: ignore[arg-type]
    system.spawn(Probe, "probe", mailbox_size=1)
    return system


perdure.boot = boot  # type: ignore[assignment]
