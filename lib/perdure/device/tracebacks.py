"""An error's traceback as text that is safe to show."""

import io
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_io: "Any" = io
_sys: "Any" = sys


def traceback_of(error: BaseException, secrets: "tuple[str, ...]") -> str:
    stream = _io.StringIO()
    if sys.implementation.name == "micropython":
        _sys.print_exception(error, stream)
    else:
        __import__("traceback").print_exception(error, file=stream)
    text: str = stream.getvalue().rstrip()
    for secret in secrets:
        # An error may show its repr, or that of its bytes.
        for form in secret, repr(secret)[1:-1], repr(secret.encode())[2:-1]:
            text = text.replace(form, "***")
    return text
