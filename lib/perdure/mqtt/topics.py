"""MQTT's strings, topics and filters (sections 1.5.3 and 4.7 of its standard)."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def topic_level(text: str) -> str:
    """Any text as one level of a topic, percent-encoded as in a URL."""
    level = ""
    for byte in text.encode():
        char = chr(byte)
        is_plain = byte < 128 and (char.isalpha() or char.isdigit() or char in "-_")
        level += char if is_plain else "%%%02X" % byte
    return level


def field(text: "Any", what: str) -> bytes:
    """`text` with its length in front. It refuses what a broker would hang up on."""
    is_valid = type(text) is str
    for char in text if is_valid else "":
        code = ord(char)
        if code < 32 or code > 126 and _is_forbidden(code):
            is_valid = False
    data: bytes = text.encode() if is_valid else b""
    if not 0 < len(data) <= 512:
        raise ValueError(
            what + " is 1 to 512 bytes of text, without control characters"
        )
    return len(data).to_bytes(2, "big") + data


def _is_forbidden(code: int) -> bool:
    """Controls, surrogates and non-characters."""
    return (
        code < 160
        or 0xD800 <= code < 0xE000
        or 0xFDD0 <= code < 0xFDF0
        or code & 0xFFFE == 0xFFFE
    )


def topic_field(topic: str) -> bytes:
    data = field(topic, "a topic")
    if "+" in topic or "#" in topic:
        raise ValueError("the topic %r has a wildcard; use topic_level()" % topic)
    return data


def filter_field(pattern: str) -> bytes:
    data = field(pattern, "a filter")
    levels = pattern.split("/")
    if levels[-1] == "#":
        levels.pop()
    for level in levels:
        if "#" in level or "+" in level and level != "+":
            raise ValueError("in %r, + must be a whole level, and # the last" % pattern)
    return data


def matches(pattern: str, topic: str) -> bool:
    if topic[0] == "$" and pattern[0] != "$":
        return False
    levels = topic.split("/")
    for wanted in pattern.split("/"):
        if wanted == "#":
            return True
        if not levels or wanted not in (levels.pop(0), "+"):
            return False
    return not levels
