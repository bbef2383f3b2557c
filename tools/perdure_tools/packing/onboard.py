"""Joins the packed library, and reads its messages from flash when they are needed."""

# A full mailbox or link gives one message over and over.
_latest = -1, ""


def _packed_line(offset: int) -> str:
    try:
        with open(__file__[: __file__.rfind("/")] + "/messages.txt", "rb") as file:
            file.seek(offset)
            line = file.readline()
    except OSError:
        line = b""
    # Windows line ends have moved every offset.
    if line[-1:] != b"\n" or b"\r" in line:
        raise ImportError("perdure/messages.txt is missing or altered")
    return line[:-1].decode()


def _packed_text(offset: int, *values: object) -> str:
    """The message at `offset`, and `% values[0]` if that is given."""
    global _latest
    try:
        if _latest[0] != offset:
            _latest = offset, _packed_line(offset)
        return _latest[1] % values[0] if values else _latest[1]
    except Exception:
        # The fault that is being told of may be a full heap, or failing flash.
        return "byte %d of perdure/messages.txt %r" % (offset, values)
