"""Stands in for an Espressif chip's serial bootloader, so that the real esptool runs.

It listens on a loopback port of its own, and keeps the chip's flash in `flash`.
"""

import contextlib
import hashlib
import socket
import struct
import threading
import zlib

from esptool.loader import ESPLoader
from esptool.targets import CHIP_DEFS

_COMMANDS = {code: name for name, code in ESPLoader.ESP_CMDS.items()}
_ONLY_ACKNOWLEDGED = """
MEM_BEGIN MEM_DATA CHANGE_BAUDRATE SPI_ATTACH SPI_SET_PARAMS FLASH_BEGIN FLASH_DEFL_END
""".split()
_READ_JEDEC_ID = 0x9F


class EspBootloader:
    def __init__(self, chip, flash_mib=4):
        self.flash = bytearray(b"\xff" * (flash_mib << 20))
        # Hangs up when it is sent this command.
        self.unplug_at = None
        self._chip = CHIP_DEFS[chip.lower().replace("-", "")]
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = f"socket://127.0.0.1:{self._listener.getsockname()[1]}"
        self._closing = False
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self):
        self._listener.settimeout(0.05)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._closing = True
        self._thread.join(30)
        self._listener.close()

    def _serve(self):
        while not self._closing:
            with contextlib.suppress(OSError), self._listener.accept()[0] as self._wire:
                self._wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._registers = {}
                for packet in self._packets():
                    # Shorter packets are not commands: they acknowledge data read.
                    if len(packet) >= 8:
                        if _COMMANDS[packet[1]] == self.unplug_at:
                            break
                        self._obey(packet[1], packet[8:])

    def _packets(self):
        unfinished = b""
        while data := self._wire.recv(65536):
            *frames, unfinished = (unfinished + data).split(b"\xc0")
            for frame in frames:
                yield frame.replace(b"\xdb\xdc", b"\xc0").replace(b"\xdb\xdd", b"\xdb")

    def _send(self, data):
        data = bytes(data).replace(b"\xdb", b"\xdb\xdd").replace(b"\xc0", b"\xdb\xdc")
        self._wire.sendall(b"\xc0" + data + b"\xc0")

    def _obey(self, code, data):
        def reply(value=0, body=b"", status=b"\0\0"):
            header = struct.pack("<BBHI", 1, code, len(body) + 2, value)
            self._send(header + body + status)

        name = _COMMANDS[code]
        words = struct.unpack("<4I", data[:16].ljust(16, b"\0"))
        if name == "SYNC":
            for _ in range(8):
                reply(1)
        elif name == "GET_SECURITY_INFO" and not self._chip.USES_MAGIC_VALUE:
            reply(body=struct.pack("<12xII", self._chip.IMAGE_CHIP_ID, 0))
        elif name == "READ_REG":
            reply(self._read_register(words[0]))
        elif name == "WRITE_REG":
            self._registers[words[0]] = words[1]
            reply()
        elif name == "MEM_END":
            reply()
            self._send(b"OHAI")  # esptool's own loader has started.
        elif name == "READ_FLASH":
            reply()
            found = self.flash[words[0] : words[0] + words[1]]
            for at in range(0, len(found), words[2]):
                self._send(found[at : at + words[2]])
            self._send(hashlib.md5(found).digest())
        elif name == "FLASH_DEFL_BEGIN":
            self._at, self._inflater = words[3], zlib.decompressobj()
            sectors = -(-words[0] // 4096) * 4096
            assert self._at % 4096 == 0 and self._at + sectors <= len(self.flash)
            self.flash[self._at : self._at + sectors] = b"\xff" * sectors
            reply()
        elif name == "FLASH_DEFL_DATA":
            written = self._inflater.decompress(data[16:])
            self.flash[self._at : self._at + len(written)] = written
            self._at += len(written)
            reply()
        elif name == "SPI_FLASH_MD5":
            found = self.flash[words[0] : words[0] + words[1]]
            reply(body=hashlib.md5(found).digest())
        else:
            reply(status=b"\0\0" if name in _ONLY_ACKNOWLEDGED else b"\1\5")

    def _read_register(self, address):
        chip = self._chip
        if address == chip.CHIP_DETECT_MAGIC_REG_ADDR and chip.USES_MAGIC_VALUE:
            return chip.MAGIC_VALUE
        command = self._registers.get(chip.SPI_REG_BASE + chip.SPI_USR2_OFFS, 0) & 0xFF
        if (address - chip.SPI_REG_BASE, command) == (chip.SPI_W0_OFFS, _READ_JEDEC_ID):
            return (len(self.flash).bit_length() - 1) << 16 | 0x40EF
        return 0
