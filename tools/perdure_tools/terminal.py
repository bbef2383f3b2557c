"""Keeps text from files and boards from controlling the user's terminal."""

import sys


def printable(text: str) -> str:
    """Returns `text` on one line, with control characters written as escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def remark(text: str) -> None:
    """Says what the tool is doing, in a way that stands apart from an app's output."""
    print(f"-- {printable(text)}", flush=True)


def complain(text: str) -> None:
    print(f"perdure: {printable(text)}", file=sys.stderr, flush=True)
