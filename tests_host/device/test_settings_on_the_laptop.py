"""The laptop reads settings as any editor saves them, and explains each mistake."""

import json
import subprocess
import sys

import pytest

from perdure_tools.deploy.app import read_app
from perdure_tools.errors import CommandError
from perdure_tools.settings import for_board, parse_settings, read_settings

NAME, SECRETS = "perdure.json", "perdure.secrets.json"
TEXT = """{
  "node_name": "Küche",
  "wifi": {"ssid": "Café 🌧", "country": "de"},
  "app": {"folder": "C:\\\\ud83c\\\\udf27", "scale": -1.5e1}
}
"""
AS_WINDOWS_SAVES_IT = {
    encoding: ("\ufeff" + TEXT.replace("\n", "\r\n")).encode(encoding)
    for encoding in ("utf-8", "utf-16-le", "utf-16-be")
}
FORMS = AS_WINDOWS_SAVES_IT | {
    "clean": TEXT.encode(),
    "old Mac": TEXT.replace("\n", "\r").encode(),
    "escaped": TEXT.replace("🌧", "\\ud83c\\uDF27").encode(),
}


def refusal(text, secrets="{}"):
    files = {NAME: text, SECRETS: secrets}
    with pytest.raises(CommandError) as caught:
        parse_settings(
            {n: t if isinstance(t, bytes) else t.encode() for n, t in files.items()}, ""
        )
    return str(caught.value)


@pytest.mark.parametrize("form", FORMS)
def test_a_board_is_sent_the_same_lines_in_plain_utf8(form, tmp_path):
    (tmp_path / "main.py").touch()
    for name in NAME, SECRETS:
        (tmp_path / name).write_bytes(FORMS[form])
    app = read_app(tmp_path)
    for name in NAME, SECRETS:
        assert app.files[name].splitlines() == TEXT.encode().splitlines()
    assert (app.settings.wifi.ssid, app.settings.wifi.country) == ("Café 🌧", "DE")
    assert app.settings.app == {"folder": "C:\\ud83c\\udf27", "scale": -15.0}


@pytest.mark.parametrize(
    "third_line, reason",
    [
        ('"a": 1,', "JSON allows no comma before }"),
        ('"a": [1,]', "JSON allows no comma before ]"),
        ('"a": 1 "b": 2', "expected a comma or }"),
        ('"a" 1', "expected a colon after the key"),
        ("a: 1", "expected a key in double quotes"),
        ("'a': 1", 'the only quotation mark in JSON is "'),
        ("“a”: 1", 'the only quotation mark in JSON is "'),
        ("// note", "JSON has no comments"),
        ('"a":\xa01', "but found a no-break space"),
        ('"a":\u200b1', "but found the invisible character U+200B"),
        ('"a": "open', "a string lacks its closing double quote"),
        ('"a": "C:\\Users"', "a backslash in a string must be written as \\\\"),
        ('"a": "\\ud83c"', "only half of a character"),
        ('"a": "\t"', "a tab or another control character"),
        ('"a": [1 2]', "expected a comma or ]"),
        ('"a": 1, "a": 2', '"a" is given twice'),
        ('"a": [[[[[1]]]]]', "nested more than 6 deep"),
        pytest.param('"a": ' + "[" * 7000, "nested more than 6 deep", id="very deep"),
        ('"a": ' + "9" * 41, "a number has over 40 digits"),
        pytest.param('"a": ' + "9" * 5000, "a number has over 40 digits", id="long"),
        ('"a": 1e999', "a number is too large"),
    ],
)
def test_a_syntax_error_is_reported_with_its_line(third_line, reason):
    for newline in "\n", "\r\n", "\r":
        message = refusal(newline.join(("{", '"app": {', third_line, "}}")))
        assert message.startswith("perdure.json, line 3: ")
        assert message.endswith(reason)


def test_words_that_are_not_json_are_refused():
    words = "True NaN -Infinity 01 1. .5 +1 0x10 1e 1_000 - --1 1.2.3 nul é"
    for word in words.split():
        assert "line 1: expected text" in refusal('{"app": {"a": %s}}' % word), word


def test_a_file_that_was_cut_short_is_reported_with_a_line():
    for data in FORMS["clean"].rstrip(), FORMS["utf-16-le"][:-4]:
        for length in range(len(data)):
            assert ", line " in refusal(data[:length])


def test_another_encoding_is_refused_and_not_guessed():
    for wrong in b"K\xfcche", b"Caf\xe9", b"\xc0\xaf", b"\xed\xa0\x80":
        for start in b"", b"\xef\xbb\xbf":
            assert refusal(start + b'{\n"node_name": "' + wrong + b'"}') == (
                "perdure.json, line 2: this is not UTF-8; save the file in that encoding"
            )


@pytest.mark.parametrize(
    "text, hint",
    [
        ('{"jornal_kib": 64}', 'did you mean "journal_kib"?'),
        ('{"WiFi": {}}', 'did you mean "wifi"?'),
        ('{"watchdog": 8000}', 'did you mean "watchdog_ms"?'),
        ('{"name": "a"}', 'did you mean "node_name"?'),
        ('{"wifi": {"pasword": "a"}}', 'did you mean "password"?'),
        ('{"ssid": "a"}', 'did you mean "ssid" inside "wifi"?'),
        ('{"user": "a"}', 'did you mean "user" inside "mqtt" or "nats"?'),
        ('{"wifi.ssid": "a"}', 'did you mean "ssid" inside "wifi"?'),
        ('{"wifi": {"board": "a"}}', 'did you mean "board" at the top level?'),
        (
            '{"wifi": {"channel": 1}}',
            "the keys here are country, password, ssid, wake_budget_ms",
        ),
        ('{"pulse_pin": 15}', 'Your own values go inside "app".'),
        ('{"cluster": {"seed": []}}', 'unknown key "seed"; did you mean "seeds"?'),
        ('{"nats": {"server": []}}', 'did you mean "servers"?'),
        ('{"mqtt": {"brocker": "a"}}', 'did you mean "broker"?'),
    ],
)
def test_a_misspelt_key_gets_a_suggestion(text, hint):
    assert refusal(text).endswith(hint)


def test_the_first_mistake_in_the_file_is_the_one_reported():
    assert refusal('{\n"bord": 1,\n"aap": 2,\n"zzz": 3}') == (
        'perdure.json, line 2: unknown key "bord"; did you mean "board"?'
    )


@pytest.mark.parametrize(
    "public, secrets, message",
    [
        ({"watchdog_ms": 8}, {}, 'perdure.json, line 2: "watchdog_ms" must be a whole'),
        ({"app": {"wifi": 1}, "wifi": {}}, {}, 'perdure.json, line 5: "wifi" lacks'),
        ({}, {"wifi": {"ssid": 1}}, 'perdure.secrets.json, line 3: "wifi.ssid" must'),
        ({"cluster": {"port": 1}}, {}, 'perdure.json, line 2: "cluster.name" is miss'),
        ({"nats": {"token": "t"}}, {}, 'perdure.json, line 3: "nats.token" belongs in'),
        ({"mqtt": {"user": "a"}}, {}, 'perdure.json, line 2: "mqtt" lacks its'),
        (
            {"board": "esp32", "cluster": {"uart": 1, "name": "a", "tx": 4}},
            {"cluster": {"key": "k" * 16}},
            "perdure.json, line 4: an ESP32 has its flash on UART 1's default pins",
        ),
        ([], {}, "perdure.json, line 1: the settings must be one object"),
    ],
)
def test_a_broken_rule_is_reported_with_its_file_and_line(public, secrets, message):
    texts = (json.dumps(each, indent=1) for each in (public, secrets))
    assert refusal(*texts).startswith(message)


def test_no_error_quotes_a_password():
    for value in "hunter22", '"hunter22', '"hunter22\\q"', '["hunter22"]', "'hunter22'":
        message = refusal("{}", '{"wifi": {"password": %s}}' % value)
        assert message.startswith("perdure.secrets.json, line 1: ")
        assert "hunter" not in message


def test_an_empty_huge_or_unreadable_file_is_refused(tmp_path):
    assert "line 1: the file is empty" in refusal(" \n")
    assert refusal(b" " * 8191 + b"{}") == "perdure.json has over 8192 bytes"
    larger_as_utf8 = ('{"app": {"a": "%s"}}' % ("水" * 3000)).encode("utf-16")
    with pytest.raises(CommandError, match="has over 8192 bytes"):
        for_board(NAME, larger_as_utf8)
    (tmp_path / NAME).mkdir()
    with pytest.raises(CommandError, match="perdure.json cannot be read"):
        read_settings(tmp_path)


def test_a_traceback_from_python_itself_shows_no_part_of_a_secret(tmp_path):
    (tmp_path / SECRETS).write_bytes(b'{"wifi": {"password": "hunter\xe9"}}')
    program = "import perdure.device; perdure.device.current_settings()"
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stderr.count("Traceback") == 1 and "0xe9" not in done.stderr
    assert done.stderr.endswith(
        "secrets.json: this is not UTF-8. `perdure run` shows the line.\n"
    )
