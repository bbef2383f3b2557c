"""Reads perdure.json and the secrets file with the interpreter's own `json`.

An error here names the file and the cause, and quotes no value, which may be a password.
Finding the line and suggesting a fix is left to `perdure_tools.settings`.
"""

import json

from perdure.device.errors import SettingsError
from perdure.device.schema import find_mistakes, merge
from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_FILE_BYTES = 8192
# Each level takes some of a board's small stack.
MAX_DEPTH = 6
_ENOENT = 2
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_json: "Any" = json

# JSON's grammar for an outline: k is a key with its colon, v a value, m a member.
_REDUCTIONS = (
    (b"kv", b"m"),
    (b"m,m", b"m"),
    (b"v,v", b"v"),
    (b"{m}", b"v"),
    (b"[v]", b"v"),
    (b"{}", b"v"),
    (b"[]", b"v"),
)


def read_values(path: str, secrets_path: str, required: bool) -> "dict[str, Any]":
    """The checked and merged values of both files. Only the first can be `required`."""
    public, secrets = _read(path, required), _read(secrets_path, False)
    for mistake in find_mistakes(public, secrets):
        raise _error(secrets_path if mistake.in_secrets else path, mistake.reason)
    return merge(public, secrets)


def _read(path: str, required: bool) -> "Any":
    try:
        with open(path, "rb") as file:
            # In pieces, since MicroPython allocates all that is asked for.
            data = piece = file.read(256)
            while piece and len(data) <= MAX_FILE_BYTES:
                piece = file.read(256)
                data += piece
    except OSError as error:
        if error.errno != _ENOENT:
            raise SettingsError("%s cannot be read (errno %s)" % (path, error.errno))
        if required:
            raise SettingsError("%s does not exist" % path)
        return {}
    if len(data) > MAX_FILE_BYTES:
        raise SettingsError("%s has over %d bytes" % (path, MAX_FILE_BYTES))
    try:
        return _parse(data)
    except SettingsError as error:
        reason = str(error)
    except UnicodeError:
        reason = "this is not UTF-8"
    except ValueError:
        reason = "this is not valid JSON"
    # Outside the handlers, since CPython would print their errors, which quote values.
    raise _error(path, reason)


def _error(path: str, reason: str) -> SettingsError:
    tool = "doctor" if MICROPYTHON else "run"
    return SettingsError("%s: %s. `perdure %s` shows the line." % (path, reason, tool))


def _parse(data: bytes) -> object:
    """Like `json.loads`, but it raises for text that `json` would misread.

    MicroPython's skips commas and colons, and 1.25 needs no closing brace. So it reads
    `{"ms": 8,000}` as 8, and a file that was cut short as if it were whole.
    """
    if not MICROPYTHON:
        data = data.decode(_json.detect_encoding(data)).encode()
    elif b"\0" in data:
        raise UnicodeError  # UTF-16, most likely.
    elif data.startswith(_BYTE_ORDER_MARK):
        data = data[len(_BYTE_ORDER_MARK) :]
    outline, depth = _outline(data), 0
    for mark in outline.replace(b"[", b"{").replace(b"]", b"}"):
        depth += (mark == ord("{")) - (mark == ord("}"))
        if depth > MAX_DEPTH:
            raise SettingsError("values are nested more than %d deep" % MAX_DEPTH)
    if _reduced(outline) != b"v":
        raise ValueError
    document = json.loads(data)
    if not MICROPYTHON:
        _json.dumps(document, ensure_ascii=False).encode()  # Refuses half a \u pair.
    if _outline(json.dumps(document).encode()).count(b"k") != outline.count(b"k"):
        raise SettingsError("a key is given twice")
    return document


def _outline(data: bytes) -> bytes:
    """The brackets and commas, with k for each key and colon, and v for each scalar."""
    for letter in b'\\"/bfnrt':
        data = data.replace(b"\\" + bytes([letter]), b"_")
    for escape in data.split(b"\\")[1:]:
        digits = escape[1:5].lower()
        if escape[:1] != b"u" or len(digits) < 4 or digits.strip(b"0123456789abcdef"):
            raise ValueError
        if MICROPYTHON and b"d800" <= digits <= b"dfff":
            raise SettingsError(
                "MicroPython cannot read an emoji written as \\u escapes"
            )
    between_strings = []
    for number, part in enumerate(data.split(b'"')):
        if number % 2 == 0:
            between_strings.append(part)
        elif part and min(part) < 32:
            raise ValueError  # Such as a line's end, where a closing quote is missing.
    outline = b'"'.join(between_strings).lower()
    for word in b"true", b"false", b"null":
        outline = outline.replace(word, b"v")
    for digit in b"123456789":
        outline = outline.replace(bytes([digit]), b"0")
    while b"00" in outline:
        outline = outline.replace(b"00", b"0")
    for form in b"0.0", b"0e-0", b"0e+0", b"0e0", b"-0":
        outline = outline.replace(form, b"0")
    outline = b"".join(outline.split()).replace(b'":', b"k")
    return outline.replace(b'"', b"v").replace(b"0", b"v")


def _reduced(outline: bytes) -> bytes:
    """One v if the outline is that of valid JSON."""
    while True:
        before = outline
        for parts, whole in _REDUCTIONS:
            outline = outline.replace(parts, whole)
        if outline == before:
            return outline
