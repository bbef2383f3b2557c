"""Keeps text from files and boards from controlling the user's terminal."""


def printable(text: str) -> str:
    """Returns `text` on one line, with control characters written as escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
