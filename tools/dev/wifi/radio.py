"""The radio chip that the firmware's driver talks to. See tools/dev/wifi_board."""

from collections import deque

from dev.emulator.chip import RAM_ADDRESS, Chip

SSID, PASSWORD = "lab", "correct horse"

_ADDRESS, _INTERRUPT = 0x40070000, 26
_BUFFER, _SEND, _RECEIVE, _LINK, _POWER, _JOIN, _LEAVE, _RSSI = range(0, 0x20, 4)
_ID_LOW, _ID_HIGH, _HEAP, _LED, _SCAN = range(0x20, 0x34, 4)
_IDLE, _JOINING, _JOINED, _NOT_FOUND, _WRONG_PASSWORD = 0, 1, 3, -2, -3
_JOIN_S = 1.5
_MOST_FRAMES = 32


class Radio:
    """Clear `in_range` for a dead link. Set `is_hung` for a radio that says it is
    joined, and passes nothing until it is told to join again."""

    def __init__(self, chip_id: bytes, heap_bytes: int) -> None:
        self.in_range = True
        self.is_hung = self.is_powered = False
        self.heap_bytes = heap_bytes
        self.joins = 0
        self.powered_s = 0.0
        self.sent: list[bytes] = []
        self._chip_id = chip_id
        self._received: deque[bytes] = deque()
        self._link = self._link_read = _IDLE
        self._login = b""
        self._joining_s = 0.0
        self._buffer = 0

    def plug_into(self, chip: Chip) -> None:
        self._rp2040 = chip.rp2040
        self._write(_POWER, 0)
        chip.attach(_ADDRESS, self._read, self._write)

    @property
    def carries_frames(self) -> bool:
        return self._link == _JOINED and not self.is_hung

    def receive(self, frame: bytes) -> None:
        if self.carries_frames and len(self._received) < _MOST_FRAMES:
            self._received.append(frame)

    def advance(self, seconds: float) -> None:
        self.powered_s += seconds * self.is_powered
        if self._link == _JOINED and not self.in_range:
            self._link, self._joining_s = _JOINING, 0
        elif self._link == _JOINING:
            self._joining_s += seconds
            if self._joining_s >= _JOIN_S:
                self._link = self._outcome()
        self._update_interrupt()

    def _outcome(self) -> int:
        ssid, password = self._login[1:][: self._login[0]], self._login[1:][len(SSID) :]
        if not self.in_range or ssid != SSID.encode():
            return _NOT_FOUND
        return _JOINED if password == PASSWORD.encode() else _WRONG_PASSWORD

    def _update_interrupt(self) -> None:
        has_news = bool(self._received) or self._link != self._link_read
        self._rp2040.set_interrupt(_INTERRUPT, has_news)

    def _memory(self, size: int) -> memoryview:
        memory: memoryview = self._rp2040.sram[self._buffer : self._buffer + size]
        return memory

    def _hand_over(self, data: bytes) -> int:
        self._memory(len(data))[:] = data
        return len(data)

    def _read(self, register: int) -> int:
        if register == _RECEIVE:
            value = self._hand_over(self._received.popleft()) if self._received else 0
        elif register == _LINK:
            value = self._link_read = self._link
        elif register == _SCAN:
            value = self._hand_over(SSID.encode()) if self.in_range else 0
        elif register in (_ID_LOW, _ID_HIGH):
            value = int.from_bytes(self._chip_id[register - _ID_LOW :][:4], "little")
        else:
            value = {_RSSI: -60, _HEAP: self.heap_bytes}[register]
        self._update_interrupt()
        return value & 0xFFFFFFFF

    def _write(self, register: int, value: int) -> None:
        if register == _BUFFER:
            self._buffer = value - RAM_ADDRESS
        elif register == _SEND and self.carries_frames:
            self.sent.append(bytes(self._memory(value)))
        elif register == _JOIN:
            self._login = bytes(self._memory(value))
            self._link, self._joining_s, self.is_hung = _JOINING, 0, False
            self.joins += 1
        elif register == _LEAVE or (register == _POWER and not value):
            self._link = _IDLE
            self._received.clear()
        if register == _POWER:
            self.is_powered = bool(value)
