"""Shows what a board prints, without its secrets and without its escape sequences."""

from perdure_tools.terminal import printable

# Longer than any secret, as a settings file has at most 8 KiB.
_MAX_LINE_BYTES = 1 << 14


class Log:
    def __init__(self) -> None:
        self._secrets: list[str] = []
        self._unfinished = b""

    def hide(self, secrets: list[str]) -> None:
        """Adds to the secrets: the old app may still be running."""
        self._secrets = sorted({*self._secrets, *secrets}, key=len, reverse=True)

    def add(self, data: bytes) -> None:
        """Only whole lines are shown, since half a secret would not be recognised."""
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        if len(self._unfinished) > _MAX_LINE_BYTES:
            lines.append(self._unfinished)
            self._unfinished = b""
        for line in lines:
            self.show(line.decode(errors="replace").rstrip("\r"))

    def show(self, line: str) -> None:
        for secret in self._secrets:
            for spelling in (secret, repr(secret)[1:-1], ascii(secret)[1:-1]):
                line = line.replace(spelling, "***")
        print(printable(line.expandtabs()), flush=True)

    def forget_unfinished_line(self) -> None:
        self._unfinished = b""
