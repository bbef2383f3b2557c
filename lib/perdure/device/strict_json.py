"""JSON as RFC 8259 has it, with line numbers.

MicroPython's `json` accepts invalid text, cannot say where a mistake is, and splits
escaped emoji. No error here quotes a value, which may be a password.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Each level takes a frame of a Pico's small stack.
MAX_DEPTH = 6
_MAX_NUMBER_LENGTH = 40
_DIGITS = b"0123456789"


class JsonError(Exception):
    """Its arguments are a line number and a reason."""


class Parser:
    """Works on bytes, since indexing text takes linear time on MicroPython."""

    def __init__(self, data: bytes) -> None:
        if data[:2] in (b"\xff\xfe", b"\xfe\xff"):
            data = _from_utf16(data)  # What `>` writes in Windows PowerShell.
        elif data[:3] == b"\xef\xbb\xbf":
            data = data[3:]
        self._data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        self._at = 0
        # The line of each key of the top two levels, under a name like "wifi.ssid".
        self.lines: dict[str, int] = {}

    def document(self) -> "Any":
        if not self._next():
            raise JsonError(1, "the file is empty; the least that it can hold is {}")
        value = self._value("", 0)
        if self._next():
            raise self._unexpected("the end of the file")
        return value

    def _value(self, prefix: str, depth: int) -> "Any":
        opening = self._next()
        if opening == b'"':
            return self._string()
        if opening not in (b"{", b"["):
            return self._word()
        if depth == MAX_DEPTH:
            raise self._error("values are nested more than %d deep" % MAX_DEPTH)
        closing = b"}" if opening == b"{" else b"]"
        found: Any = {} if opening == b"{" else []
        self._at += 1
        if self._take(closing):
            return found
        while True:
            if opening == b"[":
                found.append(self._value(prefix + "[].", depth + 1))
            else:
                key = self._key(found)
                if depth < 2:
                    self.lines[prefix + key] = self._line()
                found[key] = self._value(prefix + key + ".", depth + 1)
            if self._take(closing):
                return found
            if not self._take(b","):
                raise self._unexpected("a comma or " + closing.decode())
            comma = self._at
            if self._next() == closing:
                self._at = comma
                raise self._error("JSON allows no comma before " + closing.decode())

    def _key(self, found: "dict[str, Any]") -> str:
        if self._next() != b'"':
            raise self._unexpected("a key in double quotes")
        key = self._string()
        if key in found:
            raise self._error("%s is given twice" % quoted(key))
        if not self._take(b":"):
            raise self._unexpected("a colon after the key")
        return key

    def _string(self) -> str:
        data, text = self._data, bytearray()
        while True:
            self._at += 1
            byte = data[self._at : self._at + 1]
            if byte == b'"':
                self._at += 1
                return self._decoded(bytes(text))
            if byte in (b"", b"\n"):
                raise self._error("a string lacks its closing double quote")
            if byte < b" ":
                raise self._error("a string holds a tab or another control character")
            text.extend(self._escape().encode() if byte == b"\\" else byte)

    def _escape(self) -> str:
        self._at += 1
        letter = self._data[self._at : self._at + 1]
        known = b'"\\/bfnrt'.find(letter) if letter else -1
        if known >= 0:
            return '"\\/\b\f\n\r\t'[known]
        code = self._code_unit()
        if 0xD800 <= code < 0xDC00 and self._data[self._at + 1 :][:2] == b"\\u":
            self._at += 2
            code = _joined(code, self._code_unit())
        if 0xD800 <= code < 0xE000:
            raise self._error("a \\u escape gives only half of a character")
        return chr(code)

    def _code_unit(self) -> int:
        escape = self._data[self._at : self._at + 5]
        if len(escape) < 5 or escape[0] != 117 or escape[1:].lower().strip(_HEX):
            raise self._error("a backslash in a string must be written as \\\\")
        self._at += 4
        return int(escape[1:].decode(), 16)

    def _decoded(self, raw: bytes) -> str:
        try:
            text = raw.decode()
            # MicroPython's own check lets surrogates and overlong forms through.
            codes = [ord(letter) for letter in text]
            again = "".join(chr(code) for code in codes if code >> 11 != 0x1B)
            if again.encode() == raw:
                return text
        except ValueError:
            pass
        raise self._error("this is not UTF-8; save the file in that encoding")

    def _word(self) -> "Any":
        end = self._at
        while self._data[end : end + 1] not in b",]} \t\n":
            end += 1
        word = self._data[self._at : end]
        if word in (b"true", b"false", b"null"):
            self._at = end
            return None if word == b"null" else word == b"true"
        if not _is_number(word):
            raise self._unexpected("text in double quotes, a number, true or false")
        if len(word) > _MAX_NUMBER_LENGTH:
            raise self._error("a number has over %d digits" % _MAX_NUMBER_LENGTH)
        self._at = end
        return (int if word.lstrip(b"-").isdigit() else float)(word.decode())

    def _next(self) -> bytes:
        """The next byte that is not white space, or none at the end."""
        while self._data[self._at : self._at + 1] in (b" ", b"\t", b"\n"):
            self._at += 1
        return self._data[self._at : self._at + 1]

    def _take(self, byte: bytes) -> bool:
        found = self._next() == byte
        self._at += found
        return found

    def _unexpected(self, expected: str) -> JsonError:
        ahead = self._data[self._at : self._at + 3]
        if not ahead:
            self._at = len(self._data.rstrip())
            expected += ", but the file ends"
        elif ahead[:1] in b"/#":
            expected += "; JSON has no comments"
        elif ahead[:1] == b"'" or ahead in _CURLY_QUOTES:
            expected += '; the only quotation mark in JSON is "'
        elif ahead[:2] == b"\xc2\xa0":
            expected += ", but found a no-break space"
        return self._error("expected " + expected)

    def _error(self, reason: str) -> JsonError:
        return JsonError(self._line(), reason)

    def _line(self) -> int:
        return self._data[: self._at].count(b"\n") + 1


_HEX = _DIGITS + b"abcdef"
_CURLY_QUOTES = (b"\xe2\x80\x98", b"\xe2\x80\x9c", b"\xe2\x80\x9d", b"\xe2\x80\x9e")


def quoted(text: str) -> str:
    """`text` for a message: short, and with nothing that a terminal would obey."""
    shown = [
        "\\u%04x" % ord(letter) if is_control(letter) else letter
        for letter in text[:40]
    ]
    return '"%s%s"' % ("".join(shown), "..." if text[40:] else "")


def is_control(letter: str) -> bool:
    code = ord(letter)
    return code < 32 or 127 <= code < 160 or 0x2028 <= code <= 0x202E


def _is_number(word: bytes) -> bool:
    parts = word.lower().split(b"e", 1)
    exponent = parts[1] if parts[1:] else b"0"
    if exponent[:1] in (b"+", b"-"):
        exponent = exponent[1:]
    digits = (parts[0][1:] if word[:1] == b"-" else parts[0]).split(b".", 1)
    if digits[0][:1] == b"0" and digits[0][1:]:
        return False
    return exponent.isdigit() and digits[0].isdigit() and digits[-1].isdigit()


def _joined(high: int, low: int) -> int:
    """The character of a surrogate pair, or `high` again if this is no pair."""
    return 0x10000 + ((high & 0x3FF) << 10) + (low & 0x3FF) if low >> 10 == 55 else high


def _from_utf16(data: bytes) -> bytes:
    low = 0 if data[0] == 0xFF else 1
    text, code = bytearray(), 0
    for at in range(2, len(data) - 1, 2):
        unit = data[at + low] | data[at + 1 - low] << 8
        if unit >> 10 == 54 and not code:
            code = unit
            continue
        code = _joined(code, unit) if code else unit
        # Half a character becomes a byte that the parser refuses, with its line.
        text.extend(b"\xff" if code >> 11 == 0x1B else chr(code).encode())
        code = 0
    return bytes(text)
