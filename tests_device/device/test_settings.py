from perdure.device.settings import SettingsError, load
from support.checks import raises, temporary_folder

FULL = """{
  "board": "pico_w",
  "journal_kib": 128,
  "node_name": "Küche",
  "watchdog_ms": 8000,
  "wifi": {"ssid": "Café 🌧", "country": "DE"},
  "app": {"pins": [2, 3], "scale": -1.5e1, "on": true, "unit": null}
}
"""


def read(text, secrets=None):
    with temporary_folder() as folder:
        for name, data in ("perdure.json", text), ("perdure.secrets.json", secrets):
            if data is not None:
                with open(folder + "/" + name, "wb") as file:
                    file.write(data if isinstance(data, bytes) else data.encode())
        return load(folder + "/perdure.json")


def refusal(text, secrets=None):
    """The message, less the temporary folder."""
    with raises(SettingsError) as caught:
        read(text, secrets)
    message = str(caught.error)
    return message[message.index("/perdure.") + 1 :]


def assert_is_full(settings):
    assert (settings.board, settings.journal_kib) == ("pico_w", 128)
    assert (settings.node_name, settings.watchdog_ms) == ("Küche", 8000)
    wifi = settings.wifi
    assert (wifi.ssid, wifi.password, wifi.country) == ("Café 🌧", "", "DE")
    assert settings.app == {"pins": [2, 3], "scale": -15.0, "on": True, "unit": None}


def test_every_setting_is_read():
    assert_is_full(read(FULL))


def test_what_is_left_out_or_null_has_its_default():
    for text in "{}", '{"board": null, "wifi": null, "watchdog_ms": null}':
        settings = read(text)
        assert settings.board is settings.wifi is settings.watchdog_ms is None
        assert settings.journal_kib is settings.node_name is None
        assert settings.app == {}


def test_files_from_windows_and_old_macs_read_the_same():
    assert_is_full(read(b"\xef\xbb\xbf" + FULL.replace("\n", "\r\n").encode()))
    assert_is_full(read(FULL.replace("\n", "\r")))
    units = [0xFEFF]
    for letter in FULL:
        units += [0xD83C, 0xDF27] if letter == "🌧" else [ord(letter)]
    for order in "little", "big":
        assert_is_full(read(b"".join(unit.to_bytes(2, order) for unit in units)))


def test_escapes_give_the_same_text_as_the_letters_themselves():
    assert_is_full(read(FULL.replace("ü", "\\u00FC").replace("🌧", "\\ud83c\\udf27")))
    assert read('{"app": {"a": "\\"\\\\\\/\\n"}}').app == {"a": '"\\/\n'}


def test_a_syntax_error_is_reported_with_its_line():
    for third_line, reason in (
        ('"a": 1,', "JSON allows no comma before }"),
        ('"a": 1 "b": 2', "expected a comma or }"),
        ('"a" 1', "expected a colon after the key"),
        ("a: 1", "expected a key in double quotes"),
        ("'a': 1", 'the only quotation mark in JSON is "'),
        ("“a”: 1", 'the only quotation mark in JSON is "'),
        ("// note", "JSON has no comments"),
        ('"a": "open', "a string lacks its closing double quote"),
        ('"a": "C:\\Users"', "a backslash in a string must be written as \\\\"),
        ('"a": "\\ud83c"', "only half of a character"),
        ('"a": "\t"', "a tab or another control character"),
        ('"a": [1 2]', "expected a comma or ]"),
        ('"a": 1, "a": 2', '"a" is given twice'),
        ('"a": [[[[[1]]]]]', "nested more than 6 deep"),
        ('"a": ' + "9" * 41, "a number has over 40 digits"),
    ):
        for newline in "\n", "\r\n":
            message = refusal(newline.join(("{", '"app": {', third_line, "}}")))
            assert message.startswith("perdure.json, line 3: "), message
            assert message.endswith(reason), message


def test_words_that_are_not_json_are_refused():
    for word in "True NaN 01 1. .5 +1 0x10 1e 1_000 - --1 1.2.3 nul é".split():
        assert "line 1: expected text" in refusal('{"app": {"a": %s}}' % word), word


def test_a_file_that_was_cut_short_is_never_accepted():
    data = FULL.encode().rstrip()
    for length in range(0, len(data), 3):
        assert ", line " in refusal(data[:length])


def test_another_encoding_is_refused_and_not_guessed():
    for wrong in b"K\xfcche", b"Caf\xe9", b"\xc0\xaf", b"\xed\xa0\x80":
        assert refusal(b'{\n"node_name": "' + wrong + b'"}') == (
            "perdure.json, line 2: this is not UTF-8; save the file in that encoding"
        )


def test_a_misspelt_key_gets_a_suggestion():
    for text, hint in (
        ('{"jornal_kib": 64}', 'did you mean "journal_kib"?'),
        ('{"WiFi": {}}', 'did you mean "wifi"?'),
        ('{"watchdog": 8000}', 'did you mean "watchdog_ms"?'),
        ('{"name": "a"}', 'did you mean "node_name"?'),
        ('{"wifi": {"pasword": "a"}}', 'did you mean "password"?'),
        ('{"ssid": "a"}', 'did you mean "ssid" inside "wifi"?'),
        ('{"wifi.ssid": "a"}', 'did you mean "ssid" inside "wifi"?'),
        ('{"wifi": {"board": "a"}}', 'did you mean "board" at the top level?'),
        ('{"wifi": {"channel": 1}}', "the keys here are country, password, ssid"),
    ):
        assert refusal(text).endswith(hint), refusal(text)


def test_the_first_mistake_in_the_file_is_the_one_reported():
    assert refusal('{\n"bord": 1,\n"aap": 2,\n"zzz": 3}') == (
        'perdure.json, line 2: unknown key "bord"; did you mean "board"?'
    )


def test_a_wrong_value_is_refused_with_what_is_expected():
    for key, values in (
        ("journal_kib", ('"256"', "256.0", "66", "60", "4000", "true")),
        ("watchdog_ms", ("8", "600001", "false")),
        ("board", ('"Pico W"', '"../pico"', '"a/b"', '""', "2")),
        ("node_name", ('" "', '"a\\nb"', '"%s"' % ("ü" * 33), "[]")),
        ("wifi", ('"home"',)),
        ("app", ("[]",)),
    ):
        for value in values:
            message = refusal('{\n"%s": %s}' % (key, value))
            assert 'line 2: "%s" must be ' % key in message, message
    assert '"wifi.country" must be' in refusal('{"wifi": {"country": "de"}}')
    assert refusal('{"wifi": {}}').endswith('line 1: "wifi" lacks its "ssid"')
    assert refusal("[]").endswith("the settings must be one object, {...}")


def test_the_secrets_file_adds_to_the_settings_and_wins():
    settings = read(
        '{"wifi": {"ssid": "farm"}, "app": {"a": 1, "token": ""}}',
        '{"wifi": {"password": "hunter22"}, "app": {"token": "t0ken"}}',
    )
    assert (settings.wifi.ssid, settings.wifi.password) == ("farm", "hunter22")
    assert settings.app == {"a": 1, "token": ""}
    assert settings.secrets["token"] == settings.secrets.get("token") == "t0ken"
    assert "a" not in settings.secrets and settings.secrets.get("a", 2) == 2
    with raises(KeyError, "perdure.secrets.json has no"):
        settings.secrets["a"]
    assert settings.exposed_secrets == ()
    shown = repr([settings, settings.wifi, settings.secrets, settings.app])
    assert "t0ken" not in shown and "hunter22" not in shown


def test_a_password_in_the_main_file_works_and_is_flagged():
    settings = read('{"wifi": {"ssid": "farm", "password": "hunter22"}}')
    assert settings.wifi.password == "hunter22"
    assert settings.exposed_secrets == ("wifi.password",)


def test_no_error_quotes_a_password():
    for value in "hunter22", '"hunter22', '"hunter22\\q"', '["hunter22"]', "'hunter22'":
        message = refusal("{}", '{"wifi": {"password": %s}}' % value)
        assert message.startswith("perdure.secrets.json, line 1: ")
        assert "hunter" not in message


def test_control_characters_in_a_key_do_not_reach_the_terminal():
    assert 'unknown key "\\u001b[2J"' in refusal('{"\\u001b[2J": 1}')


def test_a_missing_empty_or_huge_file_is_refused():
    assert refusal(None) == "perdure.json does not exist"
    assert "the file is empty" in refusal(" \n")
    assert refusal(b" " * 8191 + b"{}") == "perdure.json has over 8192 bytes"
