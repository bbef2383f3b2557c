"""A network in virtual time, whose faults repeat from a seed."""

import heapq

from perdure.remote import Transport
from perdure.testkit.virtual_toolbox import Random

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.system import ActorSystem

_REORDERING_MS = 300


class SimulatedNetwork:
    """`loss`, `duplication` and `reordering` are each frame's chances, from 0 to 1.

    A frame takes from `delay_ms[0]` to `delay_ms[1]`; a reordered one takes up to
    300 ms more. All four are attributes, and may be changed at any time.
    """

    # Called with the source, the destination and the bytes of each frame sent.
    tap: "Callable[[str, str, bytes], object] | None" = None

    def __init__(
        self,
        seed: int = 0,
        loss: float = 0,
        duplication: float = 0,
        reordering: float = 0,
        delay_ms: "tuple[int, int]" = (1, 3),
    ) -> None:
        self.loss = loss
        self.duplication = duplication
        self.reordering = reordering
        self.delay_ms = delay_ms
        self.now_ms = 0
        self._random = Random(seed)
        self._serial = 0
        self._under_way: list[tuple[int, int, str, str, bytes]] = []
        self._transports: dict[str, SimulatedTransport] = {}
        self._cuts: set[tuple[str, str]] = set()

    def transport(self, address: str) -> "SimulatedTransport":
        """Once opened it replaces any other at `address`, as a reboot does."""
        return SimulatedTransport(self, address)

    def cut(self, sources: "str | list[str]", destinations: "str | list[str]") -> None:
        """Lose every frame that goes this one way, until `heal`."""
        for source in [sources] if isinstance(sources, str) else sources:
            for to in [destinations] if isinstance(destinations, str) else destinations:
                self._cuts.add((source, to))

    def partition(self, side: "str | list[str]", other: "str | list[str]") -> None:
        self.cut(side, other)
        self.cut(other, side)

    def heal(self) -> None:
        self._cuts = set()

    def inject(self, source: str, destination: str, frame: bytes) -> None:
        """Have `frame` arrive next, as if from `source`, whatever the faults."""
        self._schedule(0, source, destination, frame)

    def next_ms(self) -> "int | None":
        """What `now_ms` will be when the next frame arrives."""
        return self._under_way[0][0] if self._under_way else None

    def advance(self, ms: int) -> "list[SimulatedTransport]":
        """Move only the network's clock. Returns the transports that got frames."""
        self.now_ms += ms
        reached = []
        while self._under_way and self._under_way[0][0] <= self.now_ms:
            _, _, source, destination, frame = heapq.heappop(self._under_way)
            transport = self._transports.get(destination)
            if transport and len(transport._inbox) < transport.queue_size:
                transport._inbox.append((frame, source))
                transport.system.notify()
                if transport not in reached:
                    reached.append(transport)
        return reached

    def run_for(self, ms: int) -> None:
        """Run the system of each open transport, on `VirtualToolbox`es kept in step."""
        end_ms = self.now_ms + ms
        while True:
            self.advance(0)
            systems = [self._transports[at].system for at in sorted(self._transports)]
            times = [end_ms]
            for system in systems:
                idle_ms = system.run_slice()
                while idle_ms == 0:
                    idle_ms = system.run_slice()
                if idle_ms:
                    times.append(self.now_ms + idle_ms)
            next_ms = self.next_ms()
            if self.now_ms == end_ms and next_ms != end_ms:
                return
            step_ms = min(times if next_ms is None else times + [next_ms]) - self.now_ms
            for system in systems:
                toolbox: Any = system.toolbox
                toolbox.advance(step_ms)
            self.now_ms += step_ms

    def _carry(self, source: str, destination: str, frame: bytes) -> None:
        if self.tap:
            self.tap(source, destination, frame)
        if (source, destination) in self._cuts:
            return
        least, most = self.delay_ms
        for _ in range(1 + self._happens(self.duplication)):
            if not self._happens(self.loss):
                delay_ms = least + self._random.below(most - least + 1)
                if self._happens(self.reordering):
                    delay_ms += self._random.below(_REORDERING_MS + 1)
                self._schedule(delay_ms, source, destination, frame)

    def _happens(self, chance: float) -> bool:
        # Rounded, so that a board's short floats give the same run.
        return chance > 0 and self._random.below(10_000) < round(chance * 10_000)

    def _schedule(self, ms: int, source: str, destination: str, frame: bytes) -> None:
        self._serial += 1
        flight = self.now_ms + ms, self._serial, source, destination, frame
        heapq.heappush(self._under_way, flight)


class SimulatedTransport(Transport):
    """One node's transport on a `SimulatedNetwork`. After `close` it carries no frame."""

    # How many frames wait for a system that is not running. More are lost.
    queue_size = 16
    system: "ActorSystem"

    def __init__(self, network: SimulatedNetwork, address: str) -> None:
        self.address = address
        self.frames_sent = self.bytes_sent = 0
        self._network = network
        self._inbox: list[tuple[bytes, str]] = []

    def open(self, system: "ActorSystem") -> None:
        self.system = system
        self._network._transports[self.address] = self

    def close(self) -> None:
        if self._network._transports.get(self.address) is self:
            del self._network._transports[self.address]
        self._inbox = []

    def send(self, address: str, frame: bytes) -> None:
        if self._network._transports.get(self.address) is self:
            self.frames_sent += 1
            self.bytes_sent += len(frame)
            self._network._carry(self.address, address, frame)

    def receive(self) -> "tuple[bytes, str] | None":
        return self._inbox.pop(0) if self._inbox else None
