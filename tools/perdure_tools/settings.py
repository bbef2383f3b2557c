"""Reads an app's settings on a laptop, and explains a mistake by file, line and cause.

The rules are the board's own, from `perdure.device.schema`. No message quotes a value,
which may be a password.
"""

import difflib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from perdure.device.schema import RULES, Mistake, find_mistakes, merge
from perdure.device.settings import FILE_NAME, SECRETS_FILE_NAME, Settings
from perdure.device.settings_files import MAX_DEPTH, MAX_FILE_BYTES
from perdure.device.zones import TimeZone
from perdure_tools.errors import CommandError
from perdure_tools.time_zones import zone_mistake

FILE_NAMES = (FILE_NAME, SECRETS_FILE_NAME)
_MAX_NUMBER_LENGTH = 40

_TOKEN = re.compile(
    r'(?P<string>"(?:[^"\\]|\\.)*")(?P<colon>\s*:)?|[][{}]|(?P<word>[-+.\w]+)'
)
# An escaped backslash is matched too, so that its second half starts no escape.
_SURROGATE_PAIR = re.compile(
    r"\\\\|(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})"
)
_A_VALUE = "text in double quotes, a number, true or false"
_EXPECTED = {
    "Expecting value": _A_VALUE,
    "Expecting property name enclosed in double quotes": "a key in double quotes",
    "Expecting ':' delimiter": "a colon after the key",
    "Extra data": "the end of the file",
}


def read_settings(folder: Path, to_boot: bool = True) -> Settings:
    """The app's settings. With `to_boot` false, they need no credentials."""
    files = {}
    for name in FILE_NAMES:
        try:
            with (folder / name).open("rb") as file:
                files[name] = file.read(MAX_FILE_BYTES + 1)
        except FileNotFoundError:
            pass
        except OSError as error:
            raise CommandError(f"{folder / name} cannot be read: {error.strerror}")
    prefix = "" if folder == Path() else os.path.join(folder, "")
    return parse_settings(files, prefix, to_boot)


def parse_settings(
    files: Mapping[str, bytes], prefix: str, to_boot: bool = True
) -> Settings:
    """`files` has either file or both, by name. Messages put `prefix` before a name."""
    public, secrets = (_File(prefix + n, files.get(n, b"{}")) for n in FILE_NAMES)

    def file_of(mistake: Mistake) -> _File:
        return secrets if mistake.in_secrets else public

    mistakes = find_mistakes(public.document, secrets.document, to_boot)
    if mistakes:
        first = min(mistakes, key=lambda m: (m.in_secrets, file_of(m).offsets[m.keys]))
        file = file_of(first)
        raise file.error(file.offsets[first.keys], first.reason + _hint(first.keys))
    for file in public, secrets:
        if (zone := file.document.get("time_zone")) and (why := zone_mistake(zone)):
            raise file.error(file.offsets["time_zone",], f'"time_zone" {why}')
    settings = Settings(merge(public.document, secrets.document))
    cluster = settings.cluster
    if settings.board == "esp32" and cluster and cluster.uart == 1:
        if cluster.tx is None or cluster.rx is None:
            file = secrets if ("cluster", "uart") in secrets.offsets else public
            reason = (
                'an ESP32 has its flash on UART 1\'s default pins: set "tx" and "rx"'
            )
            raise file.error(file.offsets["cluster", "uart"], reason)
    return settings


def for_board(path: str, data: bytes) -> bytes:
    """The same lines in the form that MicroPython reads: UTF-8, with emoji unescaped,
    and with a time zone's rule in place of its name."""
    file = _File(path, data)
    text = file.text
    if zone := file.document.get("time_zone"):
        tokens = _TOKEN.finditer(text, file.offsets["time_zone",])
        _key, value = next(tokens), next(tokens)
        rule = json.dumps(TimeZone(zone).rule)
        text = text[: value.start()] + rule + text[value.end() :]
    if len(text.encode()) > MAX_FILE_BYTES:
        raise CommandError(
            f"{path} has over {MAX_FILE_BYTES} bytes with the zone's rule"
        )
    return text.encode()


def with_setting(folder: Path, key: str, value: object) -> bytes:
    """The app's perdure.json with this value at the top level, and its layout kept."""
    path, secrets = (folder / name for name in FILE_NAMES)
    file = _File(str(path), path.read_bytes() if path.exists() else b"{}")
    text, written = file.text, json.dumps(value)
    if key in file.document:
        start = text.index(":", file.offsets[key,]) + 1
        start += len(text[start:]) - len(text[start:].lstrip())
        end = json.JSONDecoder().raw_decode(text, start)[1]
        text = text[:start] + written + text[end:]
    else:
        line_end = "\r\n" if "\r\n" in text else "\n"
        indent = re.search(r"\n([ \t]+)", text)
        text = text.rstrip()[:-1].rstrip() + "," * bool(file.document) + line_end
        text += (
            f'{indent[1] if indent else "  "}"{key}": {written}{line_end}}}{line_end}'
        )
    files = {FILE_NAME: text.encode()}
    if secrets.exists():
        files[SECRETS_FILE_NAME] = secrets.read_bytes()
    if getattr(parse_settings(files, os.path.join(folder, ""), False), key) != value:
        raise CommandError(f'{secrets} has "{key}" too, and wins. Remove it there.')
    return files[FILE_NAME]


class _File:
    """One file of valid JSON. `offsets` has each key's place in `text`."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path = path
        self.offsets: dict[tuple[str, ...], int] = {(): 0}
        self._decode(data)
        try:
            # As text, since `int` refuses a huge number without saying where it is.
            json.loads(self.text, parse_int=str)
        except json.JSONDecodeError as error:
            raise self._syntax_error(error) from None
        except RecursionError:
            pass  # The next step reports it, with its line.
        self._check_tokens()
        self.document: Any = json.loads(self.text)

    def error(self, offset: int, reason: str) -> CommandError:
        line = len(re.findall(r"\r\n?|\n", self.text[:offset])) + 1
        return CommandError(f"{self.path}, line {line}: {reason}")

    def _decode(self, data: bytes) -> None:
        too_large = CommandError(f"{self.path} has over {MAX_FILE_BYTES} bytes")
        if len(data) > MAX_FILE_BYTES:
            raise too_large
        try:
            text = data.decode(json.detect_encoding(data))
        except UnicodeDecodeError as error:
            self.text = error.object[: error.start].decode(error.encoding, "replace")
            reason = "this is not UTF-8; save the file in that encoding"
            raise self.error(len(self.text), reason) from None
        self.text = _SURROGATE_PAIR.sub(
            lambda found: json.loads(f'"{found[1]}"') if found[1] else found[0], text
        )
        if len(self.text.encode()) > MAX_FILE_BYTES:
            raise too_large

    def _check_tokens(self) -> None:
        """Notes where the keys are, and refuses what `json` takes but a board does not."""
        # For each open bracket, the keys so far with their order kept.
        brackets: list[list[str]] = []
        for token in _TOKEN.finditer(self.text):
            at, word = token.start(), token["word"]
            if word:
                if word.endswith(("NaN", "Infinity")):
                    raise self.error(at, f"expected {_A_VALUE}")
                if len(word) > _MAX_NUMBER_LENGTH:
                    raise self.error(
                        at, f"a number has over {_MAX_NUMBER_LENGTH} digits"
                    )
                if abs(json.loads(word) or 0) == float("inf"):
                    raise self.error(at, "a number is too large")
            elif token["string"]:
                string = json.loads(token["string"])
                if re.search("[\ud800-\udfff]", string):
                    raise self.error(at, "a \\u escape gives only half of a character")
                if token["colon"]:
                    if string in brackets[-1]:
                        raise self.error(
                            at, f"{json.dumps(string[:40])} is given twice"
                        )
                    brackets[-1].append(string)
                    keys = tuple(each[-1] if each else "" for each in brackets)
                    self.offsets[keys] = at
            elif token[0] in "]}":
                brackets.pop()
            elif len(brackets) < MAX_DEPTH:
                brackets.append([])
            else:
                raise self.error(at, f"values are nested more than {MAX_DEPTH} deep")

    def _syntax_error(self, error: json.JSONDecodeError) -> CommandError:
        """The error in words that say what to change, which Python's own do not."""
        at, message = error.pos, error.msg
        if message.startswith("Illegal trailing comma"):  # Since Python 3.13.
            at = len(self.text) - len(self.text[at + 1 :].lstrip())
        before, ahead = self.text[:at].rstrip(), self.text[at : at + 1]
        if not self.text.strip():
            return self.error(0, "the file is empty; the least that it can hold is {}")
        if message.startswith("Invalid \\"):
            return self.error(at, "a backslash in a string must be written as \\\\")
        if message.startswith("Invalid control") and ahead not in "\r\n":
            return self.error(at, "a string holds a tab or another control character")
        if message.startswith(("Invalid control", "Unterminated")):
            return self.error(at, "a string lacks its closing double quote")
        if ahead in ("]", "}") and before.endswith(","):
            return self.error(len(before), f"JSON allows no comma before {ahead}")
        if not before:
            expected = "{"
        elif message in _EXPECTED:
            expected = _EXPECTED[message]
        elif re.fullmatch(r"\d[.\w]", self.text[at - 1 : at + 1]):
            expected = _A_VALUE  # What began as a number, such as 0x10, is none.
        else:
            expected = f"a comma or {_closing_bracket(before)}"
        if not ahead:
            return self.error(len(before), f"expected {expected}, but the file ends")
        if ahead in "/#":
            expected += "; JSON has no comments"
        elif ahead in "'\u2018\u201c\u201d\u201e":
            expected += '; the only quotation mark in JSON is "'
        elif ahead == "\xa0":
            expected += ", but found a no-break space"
        elif not ahead.isprintable():
            expected += f", but found the invisible character U+{ord(ahead):04X}"
        return self.error(at, f"expected {expected}")


def _closing_bracket(text: str) -> str:
    """The closing bracket for the innermost one that `text` leaves open."""
    closing = []
    for token in _TOKEN.finditer(text):
        if token[0] in ("[", "{"):
            closing.append("]" if token[0] == "[" else "}")
        elif token[0] in ("]", "}"):
            closing.pop()
    return closing[-1]


def _hint(keys: tuple[str, ...]) -> str:
    """For an unknown key, what was probably meant. Otherwise empty."""
    here = RULES[keys[0]] if len(keys) == 2 else RULES
    if not keys or keys[-1] in here:
        return ""
    typed = keys[-1][:40].lower().rpartition(".")[2]
    sections = {name: rule for name, rule in RULES.items() if isinstance(rule, dict)}
    known = set(RULES).union(*sections.values())
    close = difflib.get_close_matches(typed, here, 1)
    # A key that exists elsewhere is misplaced, not misspelt, unless it is a short form.
    if close and (typed not in known or typed in close[0]):
        return f'; did you mean "{close[0]}"?'
    if close := difflib.get_close_matches(typed, known, 1, cutoff=0.8):
        homes = [f'"{name}"' for name in sections if close[0] in sections[name]]
        place = "inside " + " or ".join(homes) if homes else "at the top level"
        return f'; did you mean "{close[0]}" {place}?'
    listed = "; the keys here are " + ", ".join(sorted(here))
    return listed + ('. Your own values go inside "app".' if here is RULES else "")
