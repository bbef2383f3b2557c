"""Remoting between real processes over a serial line."""

import random

import pytest
import serial

from perdure import ActorSystem
from perdure.remote import RemoteError, RemoteExtensionId, UartTransport
from perdure.remote.uart import stuff, unstuff
from support.remote_nodes import KEY, Laptop, Node, check_driver
from support.serial_wire import Wire


@pytest.fixture
def wire():
    wire = Wire()
    yield wire
    wire.cut()


@pytest.fixture
def laptop(wire):
    with serial.Serial(wire.ends[1], timeout=0) as port:
        with Laptop(UartTransport(port, 1_000_000)) as laptop:
            yield laptop


@pytest.mark.parametrize("driver", ["run_until_idle", "run_for", "run_forever", "run"])
def test_every_driver_serves_the_uart_and_sleeps(interpreter, driver, wire, laptop):
    with Node(interpreter, wire.ends[0], driver) as node:
        check_driver(node, laptop, "uart", driver)


def test_two_boards_talk_through_noise(micropython32, wire):
    chance = random.Random(1)
    kinds = [
        lambda piece: chance.randbytes(50) + piece,
        lambda piece: b"boot message\r\n" * 150 + piece,
        lambda piece: piece[:-5],
        lambda piece: piece[:9] + bytes([piece[-1] ^ 4]) + piece[10:],
        lambda piece: piece + piece,
    ]
    wire.faults = [fault for kind in kinds for fault in (kind, *[bytes] * 5)]
    with Node(micropython32, wire.ends[0], "run_forever"):
        with Node(micropython32, wire.ends[1], "client", "uart") as client:
            assert client.line() == "exercised"
    assert wire.faults == []


def test_the_link_comes_back_after_the_board_is_killed(micropython32, wire, laptop):
    for number in range(2):
        with Node(micropython32, wire.ends[0], "run_forever"):
            laptop.system.toolbox._now_ms += 1000  # As long as a board takes to boot.
            assert laptop.ask("uart", "echo", number) == number
            laptop.system.run_for(5)


def test_an_unplugged_port_is_logged_and_does_not_keep_the_system_awake(
    wire, laptop, capsys
):
    wire.cut()
    laptop.run_until(lambda: not laptop.system.toolbox._streams)
    assert "the serial port is lost" in capsys.readouterr().err


def test_a_port_that_cannot_be_polled_is_read_on_a_timer():
    with serial.serial_for_url("loop://", timeout=0) as loop:
        with Laptop(UartTransport(loop)) as laptop:
            laptop.remote.ref("uart", "echo").tell(1)
            laptop.system.run_for(30)
            assert laptop.remote.dropped["reflected"] >= 1


def test_a_port_whose_reads_block_is_refused(wire):
    with serial.Serial(wire.ends[0]) as port:
        with pytest.raises(RemoteError, match="timeout=0"):
            ActorSystem().register_extension(
                RemoteExtensionId(UartTransport(port), KEY)
            )


def test_stuffing_leaves_no_zero_and_is_undone():
    chance = random.Random(1)
    runs = [0, 1, 2, 253, 254, 255, 507, 508, 509]
    for _ in range(500):
        pieces = [b"x" * chance.choice(runs) for _ in range(chance.randint(1, 4))]
        data = b"\0".join(pieces)
        assert 0 not in stuff(data) and unstuff(stuff(data)) == data
    assert stuff(b"\x11\x22\0\x33") == b"\x03\x11\x22\x02\x33"
    assert len(stuff(b"x" * 1204)) == 1209
