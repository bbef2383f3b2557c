"""Reaches the journal of a board through mpremote. The board needs no Perdure."""

import base64
import contextlib
import hashlib
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mpremote.transport import TransportError, TransportExecError
from mpremote.transport_serial import SerialTransport
from serial.tools.list_ports import comports

from perdure.device.board import FOLDER_NAME, PARTITION_LABEL
from perdure.flash.regions.region import BLOCK_SIZE
from perdure_tools.errors import CommandError

_SILENCE_SECONDS = 20
_PIECE_SIZE = 1024

# Runs on the board. A path of None stands for the partition.
_AGENT = """
import binascii, hashlib, os, sys, vfs
def names(path):
    try:
        return [e[0] for e in os.ilistdir(path)]
    except OSError as error:
        if error.errno != 2:
            raise
def find_partition(label):
    esp32 = __import__('esp32') if sys.platform == 'esp32' else sys.modules.get('esp32')
    found = esp32 and esp32.Partition.find(esp32.Partition.TYPE_DATA, label=label)
    return found[0] if found else None
def load(path, index):
    if path is None:
        data = bytearray(4096)
        partition.readblocks(index, data, 0)
        return bytes(data)
    with open(path, 'rb') as file:
        return file.read(4097)
def digest(path, index):
    return hashlib.sha256(load(path, index)).digest()
def send(path, index):
    data = load(path, index)
    text = binascii.b2a_base64(data.rstrip(b'\\xff'))
    return len(data), text, hashlib.sha256(data).digest()
def store(path, index, data):
    data += b'\\xff' * (4096 - len(data))
    if path is None:
        partition.writeblocks(index, data)
    else:
        with open(path, 'wb') as file:
            file.write(data)
    return digest(path, index)
def remove(folder):
    found = names(folder)
    if found is not None:
        for name in found:
            os.remove(folder + '/' + name)
        os.rmdir(folder)
"""


@dataclass(frozen=True)
class BoardFacts:
    machine: str
    root: str
    partition_blocks: int

    @property
    def folder(self) -> str:
        return self.root + FOLDER_NAME


class BoardLink:
    def __init__(self, port: str, transport: Any) -> None:
        self.port = port
        self._transport = transport
        self._run(_AGENT)
        self._run(f"partition = find_partition({PARTITION_LABEL!r})")
        mounts = self._ask("[path for _, path in vfs.mount()]")
        if "/" not in mounts and "/flash" not in mounts:
            raise CommandError(f"the board on {port} has no filesystem mounted")
        self.facts = BoardFacts(
            machine=self._ask("sys.implementation._machine"),
            root="/" if "/" in mounts else "/flash/",
            partition_blocks=self._ask("partition.ioctl(4, 0) if partition else 0"),
        )

    def names(self, folder: str) -> list[str] | None:
        """What the folder holds, or None if there is no such folder."""
        names: list[str] | None = self._ask(f"names({folder!r})")
        return names

    def free_blocks(self) -> int:
        status = self._ask(f"tuple(os.statvfs({self.facts.root!r}))")
        return int(status[4] * status[1] // max(status[1], BLOCK_SIZE))

    def read(self, path: str | None, index: int = 0) -> bytes:
        """A file of up to one block, or with no path a block of the partition."""
        length, text, digest = self._ask(f"send({path!r}, {index})")
        data = base64.b64decode(text).ljust(min(length, BLOCK_SIZE + 1), b"\xff")
        if hashlib.sha256(data).digest() != digest:
            raise CommandError(f"bytes were garbled on {self.port}. Try again.")
        return data

    def write(self, path: str | None, index: int, block: bytes) -> None:
        """Store a block as `read` would find it, and check that it reads back."""
        used = block.rstrip(b"\xff")
        self._run("data = b''")
        for start in range(0, len(used), _PIECE_SIZE):
            text = base64.b64encode(used[start : start + _PIECE_SIZE])
            self._run(f"data += binascii.a2b_base64({text!r})")
        stored = self._ask(f"store({path!r}, {index}, data)")
        if stored != hashlib.sha256(block).digest():
            where = path or f"block {index} of the partition"
            raise CommandError(f"{where} on {self.port} did not read back as written")

    def make_folder(self, folder: str) -> None:
        self._run(f"os.mkdir({folder!r})")

    def remove_folder(self, folder: str) -> None:
        self._run(f"remove({folder!r})")

    def rename(self, old: str, new: str) -> None:
        self._run(f"os.rename({old!r}, {new!r})")

    def _run(self, code: str) -> None:
        self._transport.exec(code)

    def _ask(self, expression: str) -> Any:
        try:
            return self._transport.eval(expression)
        except (SyntaxError, ValueError):
            raise CommandError(f"bytes were garbled on {self.port}. Try again.")


@contextlib.contextmanager
def connect(port: str, restart: bool) -> Iterator[BoardLink]:
    """Stops the board's app for as long as the link is used, and may restart it."""
    port = _only_board() if port == "auto" else port
    try:
        transport: Any = SerialTransport(port)  # type: ignore[no-untyped-call]
    except (TransportError, ValueError):
        raise CommandError(f"cannot open {port}. Is another program using it?")
    # Without a limit, a board that has lost power would be waited for for ever.
    transport.serial.timeout = _SILENCE_SECONDS
    transport.serial.write_timeout = _SILENCE_SECONDS
    try:
        # mpremote prints what it did not expect, which would spoil --json.
        with contextlib.redirect_stdout(io.StringIO()):
            transport.enter_raw_repl(soft_reset=True)
        yield BoardLink(port, transport)
    except TransportExecError as error:
        reason = error.error_output.strip().splitlines()[-1]
        raise CommandError(f"the board on {port} reported {reason}")
    except TransportError:
        raise CommandError(f"no answer from MicroPython on {port}")
    except OSError as error:
        if error.filename is not None:  # One of the laptop's files, not the port.
            raise
        raise CommandError(f"lost the board on {port}: {error}")
    finally:
        with contextlib.suppress(OSError):
            if transport.in_raw_repl:
                transport.exit_raw_repl()
                if restart:
                    transport.read_until(1, b">>> ", timeout=1)
                    transport.serial.write(b"\x04")
                    transport.read_until(1, b"soft reboot", timeout=1)
        try:
            transport.close()
        except OSError:
            transport.serial.close()


def _only_board() -> str:
    ports = sorted(str(port.device) for port in comports() if port.vid is not None)
    if not ports:
        raise CommandError("no board is attached. Name a port, a folder or a file.")
    if len(ports) > 1:
        raise CommandError(f"several boards are attached; name one: {', '.join(ports)}")
    return ports[0]
