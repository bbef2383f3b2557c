"""Shows what a board prints: decoded, and without its secrets or escape sequences."""

from collections.abc import Mapping

from perdure_tools.deploy.maps import ReadFile, decoder_for
from perdure_tools.terminal import masked, printable

# Longer than any secret, as a settings file has at most 8 KiB.
_MAX_LINE_BYTES = 1 << 14


class Log:
    def __init__(self, prefix: str = "") -> None:
        self._prefix = printable(prefix)
        self._secrets: list[str] = []
        self._unfinished = b""
        self._decoder = decoder_for()

    def decode_with(self, files: Mapping[str, bytes]) -> None:
        """Takes the map from among the files that the board now has."""
        self.decode_from(lambda path, _: files.get(path, b""))

    def decode_from(self, read_file: ReadFile) -> None:
        self._decoder = decoder_for(read_file)

    def hide(self, secrets: list[str]) -> None:
        """Hide these as well. The old ones stay hidden, since the old app may still
        run."""
        self._secrets = sorted({*self._secrets, *secrets})

    def add(self, data: bytes) -> None:
        """Only whole lines are shown, since half a secret would not be recognised."""
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        if len(self._unfinished) > _MAX_LINE_BYTES:
            lines.append(self._unfinished)
            self._unfinished = b""
        for line in lines:
            self.show(line.decode(errors="replace").rstrip("\r"))

    def show(self, line: str) -> None:
        print(self._prefix + self.readable(line), flush=True)

    def readable(self, line: str) -> str:
        return printable(masked(self._decoder.decode(line), self._secrets).expandtabs())

    def forget_unfinished_line(self) -> None:
        self._unfinished = b""
