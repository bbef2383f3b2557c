"""Shows text from files and boards, which must not control the user's terminal."""

import io
import os
import shlex
import sys


def accept_any_text() -> None:
    """Keeps a letter that the output's encoding lacks from ending a command."""
    # Redirected, Windows' streams have a code page that lacks most of the world's letters.
    is_utf8 = sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            encoding = "utf-8" if is_utf8 else None
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def quoted(word: str) -> str:
    """`word` as it is typed in this system's shells."""
    if sys.platform == "win32":  # cmd knows no single quotes.
        return word if word.isalnum() else f'"{word}"'
    return shlex.quote(word)


def printable(text: str) -> str:
    """Returns `text` on one line, with control characters written as escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def masked(text: str, secrets: list[str]) -> str:
    """The longest go first, since one may hold another."""
    for secret in sorted(secrets, key=len, reverse=True):
        for spelling in secret, repr(secret)[1:-1], ascii(secret)[1:-1]:
            text = text.replace(spelling, "***")
    return text


def remark(text: str) -> None:
    """Says what the tool is doing, in a way that stands apart from an app's output."""
    print(f"-- {printable(text)}", flush=True)


def complain(text: str) -> None:
    print(f"perdure: {printable(text)}", file=sys.stderr, flush=True)
