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
        # An error may show its bytes or its repr, which are the longer forms.
        for form in repr(secret.encode())[2:-1], repr(secret)[1:-1], secret:
            text = text.replace(form, "***")
    return text
