"""As much of Ethernet, IPv4, UDP and TCP as the lab's faults need."""

import struct

ARP, IPV4 = 0x0806, 0x0800
TCP, UDP = 6, 17
FIN, SYN, RST = 1, 2, 4


class Frame:
    """A field that its protocol lacks is 0. `payload` is that of UDP or TCP."""

    protocol = source_port = port = sequence = acknowledged = flags = 0
    payload = b""

    def __init__(self, data: bytes, seconds: float) -> None:
        self.data = data
        self.seconds = seconds
        self.to_mac, self.from_mac, self.type = struct.unpack_from("!6s6sH", data)
        if self.type != IPV4:
            return
        size, fragment, self.protocol = struct.unpack_from("!H2xHxB", data, 16)
        self._start = start = 14 + (data[14] & 15) * 4
        if self.protocol not in (TCP, UDP) or fragment & 0x1FFF:
            return
        self.source_port, self.port = struct.unpack_from("!HH", data, start)
        header = 8
        if self.protocol == TCP:
            fields = struct.unpack_from("!IIBB", data, start + 4)
            self.sequence, self.acknowledged, words, self.flags = fields
            header = (words >> 4) * 4
        self.payload = data[start + header : 14 + size]

    def replace_udp_payload(self, payload: bytes) -> None:
        """By one of the same size. The checksum becomes 0, which means none."""
        assert len(payload) == len(self.payload)
        self.data = self.data[: self._start + 6] + bytes(2) + payload
        self.payload = payload


class Handshakes:
    """When boards were in TLS handshakes: from their hello to their first data."""

    _HANDSHAKE, _DATA = b"\x16\x03", b"\x17\x03"
    # From the probe's last tick to a frame, or from a frame to its next tick.
    _MARGIN_S = 0.3

    def __init__(self) -> None:
        self._spans: list[list[float]] = []
        self._open: dict[int, list[float]] = {}

    def watch(self, frame: Frame, is_from_board: bool) -> None:
        if frame.protocol != TCP or not frame.payload:
            return
        port = frame.source_port if is_from_board else frame.port
        if port in self._open:
            self._open[port][1] = frame.seconds
            if is_from_board and frame.payload.startswith(self._DATA):
                del self._open[port]
        elif is_from_board and frame.payload.startswith(self._HANDSHAKE):
            self._spans.append(self._open.setdefault(port, [frame.seconds] * 2))

    def cover(self, seconds: float) -> bool:
        margin = self._MARGIN_S
        return any(
            start - margin < seconds < end + margin for start, end in self._spans
        )
