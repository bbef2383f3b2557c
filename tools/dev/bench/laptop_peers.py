"""The work of laptop_workloads.py, as users of asyncio, Pykka and Thespian write it."""

import asyncio
import contextlib
import threading
from collections.abc import Iterator
from time import perf_counter
from typing import Any

import pykka
from thespian import actors as thespian

from dev.bench.laptop_workloads import RING

Queue = asyncio.Queue[Any]  # For annotations: calling it is slower than the class.


class Asyncio:
    """A task for each actor, with an unbounded queue that is filled by `put_nowait`."""

    @staticmethod
    async def _pass_on(size: int, hops: int) -> float:
        async def link(inbox: Queue, outbox: Queue) -> None:
            while left := await inbox.get():
                outbox.put_nowait(left - 1)
            done.set()

        done = asyncio.Event()
        queues: list[Queue] = [asyncio.Queue() for _ in range(size)]
        tasks = [
            asyncio.create_task(link(queues[place - 1], queue))
            for place, queue in enumerate(queues)
        ]
        await asyncio.sleep(0)
        began = perf_counter()
        queues[0].put_nowait(hops)
        await done.wait()
        took = perf_counter() - began
        for task in tasks:
            task.cancel()
        return took / hops

    def ping_pong(self, trips: int) -> float:
        return 2 * asyncio.run(self._pass_on(2, 2 * trips))

    def ring(self, hops: int) -> float:
        return asyncio.run(self._pass_on(RING, hops))

    def ask(self, requests: int, timeout_s: float | None = None) -> float:
        async def echo(inbox: Queue) -> None:
            while True:
                message, reply = await inbox.get()
                reply.set_result(message)

        async def client() -> float:
            inbox: Queue = asyncio.Queue()
            loop = asyncio.get_running_loop()
            server = asyncio.create_task(echo(inbox))
            began = perf_counter()
            for number in range(requests):
                reply = loop.create_future()
                inbox.put_nowait((number, reply))
                if timeout_s is None:
                    assert await reply == number
                else:
                    async with asyncio.timeout(timeout_s):
                        assert await reply == number
            took = perf_counter() - began
            server.cancel()
            return took / requests

        return asyncio.run(client())

    def spawn(self, actors: int) -> float:
        greeted = []

        async def newcomer(inbox: Queue) -> None:
            while True:
                greeted.append(await inbox.get())

        async def parent() -> float:
            began, tasks = perf_counter(), []
            for number in range(actors):
                inbox: Queue = asyncio.Queue()
                tasks.append(asyncio.create_task(newcomer(inbox)))
                inbox.put_nowait(number)
            await asyncio.sleep(0)
            assert len(greeted) == actors
            return (perf_counter() - began) / actors

        return asyncio.run(parent())


class _PykkaLink(pykka.ThreadingActor):
    def __init__(self, done: threading.Event) -> None:
        super().__init__()
        self.done = done

    def on_receive(self, message: Any) -> None:
        if not isinstance(message, int):
            self.next = message
        elif message:
            self.next.tell(message - 1)
        else:
            self.done.set()


class _PykkaEcho(pykka.ThreadingActor):
    def on_receive(self, message: Any) -> Any:
        return message


class Pykka:
    """A thread for each actor. Plain messages, since its proxies are slower."""

    @contextlib.contextmanager
    def _stopping(self) -> Iterator[None]:
        try:
            yield
        finally:
            pykka.ActorRegistry.stop_all()

    def _pass_on(self, size: int, hops: int) -> float:
        with self._stopping():
            done = threading.Event()
            links = [_PykkaLink.start(done) for _ in range(size)]
            for place, link in enumerate(links):
                links[place - 1].ask(link)
            began = perf_counter()
            links[0].tell(hops)
            done.wait()
            return (perf_counter() - began) / hops

    def ping_pong(self, trips: int) -> float:
        return 2 * self._pass_on(2, 2 * trips)

    def ring(self, hops: int) -> float:
        return self._pass_on(RING, hops)

    def ask(self, requests: int) -> float:
        with self._stopping():
            echo, began = _PykkaEcho.start(), perf_counter()
            for number in range(requests):
                assert echo.ask(number) == number
            return (perf_counter() - began) / requests

    def spawn(self, actors: int) -> float:
        with self._stopping():
            began = perf_counter()
            replies = [_PykkaEcho.start().ask(n, block=False) for n in range(actors)]
            assert list(pykka.get_all(replies)) == list(range(actors))
            return (perf_counter() - began) / actors


class _ThespianLink(thespian.Actor):  # type: ignore[misc]
    last: int | None = None

    def receiveMessage(self, message: Any, sender: Any) -> None:
        if not isinstance(message, int):
            self.next = message
        elif message:
            self.send(self.next, message - 1)
        else:
            _ThespianLink.last = message


class _ThespianEcho(thespian.Actor):  # type: ignore[misc]
    def receiveMessage(self, message: Any, sender: Any) -> None:
        if isinstance(message, int):
            self.send(sender, message)


class Thespian:
    """Its quickest base, which runs actors in the caller's thread and has no socket."""

    @contextlib.contextmanager
    def _system(self) -> Iterator[Any]:
        system = thespian.ActorSystem("simpleSystemBase", logDefs=False)
        try:
            yield system
        finally:
            system.shutdown()

    def _pass_on(self, size: int, hops: int) -> float:
        with self._system() as system:
            links = [system.createActor(_ThespianLink) for _ in range(size)]
            for place, link in enumerate(links):
                system.tell(links[place - 1], link)
            _ThespianLink.last, began = None, perf_counter()
            system.tell(links[0], hops)
            assert _ThespianLink.last == 0
            return (perf_counter() - began) / hops

    def ping_pong(self, trips: int) -> float:
        return 2 * self._pass_on(2, 2 * trips)

    def ring(self, hops: int) -> float:
        return self._pass_on(RING, hops)

    def ask(self, requests: int) -> float:
        with self._system() as system:
            echo, began = system.createActor(_ThespianEcho), perf_counter()
            for number in range(requests):
                assert system.ask(echo, number) == number
            return (perf_counter() - began) / requests

    def spawn(self, actors: int) -> float:
        greeted = []

        class Newcomer(thespian.Actor):  # type: ignore[misc]
            def receiveMessage(self, message: Any, sender: Any) -> None:
                greeted.append(message)

        with self._system() as system:
            began = perf_counter()
            for number in range(actors):
                system.tell(system.createActor(Newcomer), number)
            assert len(greeted) == actors
            return (perf_counter() - began) / actors
