"""Four kinds of work for Perdure on CPython. Each gives the seconds for one item."""

import asyncio
from time import perf_counter

from perdure import Actor, ActorRef, ActorSystem

RING = 1000


class Player(Actor):
    last: int | None = None

    def receive(self, left: int) -> None:
        if left:
            self.reply(left - 1)
        else:
            Player.last = left


def ping_pong(trips: int) -> float:
    system, Player.last = ActorSystem(), None
    ping, pong = system.spawn(Player), system.spawn(Player)
    system.run_until_idle()
    began = perf_counter()
    ping.tell(2 * trips, pong)
    system.run_until_idle()
    assert Player.last == 0
    return (perf_counter() - began) / trips


class Echo(Actor):
    def receive(self, message: int) -> None:
        self.reply(message)


def ask(requests: int) -> float:
    system = ActorSystem()
    echo = system.spawn(Echo)
    system.run_until_idle()
    began = perf_counter()
    for number in range(requests):
        reply = echo.ask(number)
        system.run_until_idle()
        assert reply.poll() == number
    return (perf_counter() - began) / requests


async def awaited_ask(requests: int) -> float:
    system = ActorSystem()
    echo, running = system.spawn(Echo), asyncio.create_task(system.run())
    await echo.ask(0)
    began = perf_counter()
    for number in range(requests):
        assert await echo.ask(number) == number
    took = perf_counter() - began
    system.shutdown()
    await running
    return took / requests


class Link(Actor):
    last: int | None = None

    def receive(self, message: int | ActorRef) -> None:
        if not isinstance(message, int):
            self.next = message
        elif message:
            self.next.tell(message - 1)
        else:
            Link.last = message


def ring(hops: int) -> float:
    system, Link.last = ActorSystem(), None
    links = [system.spawn(Link) for _ in range(RING)]
    for place, link in enumerate(links):
        links[place - 1].tell(link)
    system.run_until_idle()
    began = perf_counter()
    links[0].tell(hops)
    system.run_until_idle()
    assert Link.last == 0
    return (perf_counter() - began) / hops


def spawn(actors: int) -> float:
    """Times spawning, until each actor has handled its first message."""
    system, greeted = ActorSystem(), list[int]()

    class Newcomer(Actor):
        def receive(self, number: int) -> None:
            greeted.append(number)

    began = perf_counter()
    for number in range(actors):
        system.spawn(Newcomer).tell(number)
    system.run_until_idle()
    assert len(greeted) == actors
    return (perf_counter() - began) / actors
