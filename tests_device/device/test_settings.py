import json

from perdure.device.settings import SettingsError, load
from perdure.toolbox import MICROPYTHON
from support.checks import raises, temporary_folder

ADVICE = ". `perdure %s` shows the line." % ("doctor" if MICROPYTHON else "run")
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
    """The error's message, without the temporary folder's path and the advice."""
    with raises(SettingsError) as caught:
        read(text, secrets)
    message = str(caught.error)
    return message[message.index("/perdure.") + 1 :].replace(ADVICE, "")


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


def test_a_byte_order_mark_and_any_line_ending_read_the_same():
    assert_is_full(read(b"\xef\xbb\xbf" + FULL.replace("\n", "\r\n").encode()))
    assert_is_full(read(FULL.replace("\n", "\r")))


def test_utf16_reads_the_same_on_cpython_and_is_named_on_micropython():
    units = [0xFEFF]
    for letter in FULL:
        units += [0xD83C, 0xDF27] if letter == "🌧" else [ord(letter)]
    for order in "little", "big":
        data = b"".join(unit.to_bytes(2, order) for unit in units)
        if MICROPYTHON:
            assert refusal(data) == "perdure.json: this is not UTF-8"
        else:
            assert_is_full(read(data))


def test_escapes_give_the_same_text_as_the_letters_themselves():
    assert_is_full(read(FULL.replace("ü", "\\u00FC")))
    assert read('{"app": {"a": "\\"\\\\\\/\\n"}}').app == {"a": '"\\/\n'}
    assert read('{"app": {"a": "\\\\ud83c\\\\"}}').app == {"a": "\\ud83c\\"}


def test_an_escaped_emoji_is_read_on_cpython_and_never_split_on_micropython():
    text = FULL.replace("🌧", "\\ud83c\\uDF27")
    if MICROPYTHON:
        assert "an emoji written as \\u escapes" in refusal(text)
    else:
        assert_is_full(read(text))
    assert refusal('{"app": {"a": "\\ud83c"}}').startswith("perdure.json: ")


def test_text_that_micropythons_json_would_misread_is_refused():
    for members in (
        '"a": 8,000',
        '"a": 1,5, "b": 2',
        '"a": [1 000]',
        '"a": [1true]',
        '"a": [1,,2]',
        '"a": 1,',
        '"a":',
        '"a": , "b": 2',
        '"a": 1 "b": 2',
        '"a", "b": "c": "d"',
        '"a" 1',
        "1: 2",
        '"a": [1}',
        '"a": ["b": 1]',
        '"a": "open\n"',
        '"a": "\t"',
        '"a": "C:\\Users"',
        '"a": "C:\\users"',
        '"a": NaN',
        '"a": -e2',
        '"a": 1 // note',
        "'a': 1",
    ):
        message = refusal('{"app": {%s}}' % members)
        assert message == "perdure.json: this is not valid JSON", members


def test_a_key_that_is_given_twice_is_refused():
    for text in '{"board": "a", "board": "a"}', '{"app": {"a": [{"b": 1, "b": 2}]}}':
        assert refusal(text) == "perdure.json: a key is given twice"


def test_punctuation_in_strings_and_empty_containers_are_read():
    app = {'":,{[': ["]}", {}, [], [[1, -2], {"k": None}], "", 'v\\"'], "": False}
    assert read(json.dumps({"app": app})).app == app


def test_a_file_that_was_cut_short_is_never_accepted():
    for data in FULL.encode().rstrip(), b'{"watchdog_ms": 80000}':
        for length in range(len(data)):
            assert refusal(data[:length]).startswith("perdure.json: this is not ")


def test_values_may_be_nested_six_deep_and_no_more():
    assert read('{"app": {"a": [[[[1]]]]}}').app == {"a": [[[[1]]]]}
    assert refusal('{"app": {"a": [[[[[1]]]]]}}') == (
        "perdure.json: values are nested more than 6 deep"
    )


def test_another_encoding_is_refused_and_not_guessed():
    for wrong in b"K\xfcche", b"Caf\xe9":
        text = b'{\n"node_name": "' + wrong + b'"}'
        assert refusal(text) == "perdure.json: this is not UTF-8"


def test_an_unknown_key_is_named_with_the_command_that_explains_it():
    for text, key in (
        ('{"jornal_kib": 64}', "jornal_kib"),
        ('{"wifi.ssid": "a"}', "wifi.ssid"),
        ('{"wifi": {"board": null}}', "board"),
        ('{"secret_texts": []}', "secret_texts"),
    ):
        with raises(SettingsError, '/perdure.json: unknown key "%s"' % key + ADVICE):
            read(text)


def test_a_country_may_be_in_lower_case():
    assert_is_full(read(FULL.replace('"DE"', '"de"')))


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
            assert message.startswith('perdure.json: "%s" must be ' % key), message
    for country in "D", "DEU", "ü", "49":
        text = '{"wifi": {"ssid": "a", "country": "%s"}}' % country
        assert '"wifi.country" must be' in refusal(text)
    assert refusal('{"wifi": {}}') == 'perdure.json: "wifi" lacks its "ssid"'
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
        assert message.startswith("perdure.secrets.json: ")
        assert "hunter" not in message


def test_control_characters_in_a_key_do_not_reach_the_terminal():
    assert 'unknown key "\\u001b[2J"' in refusal('{"\\u001b[2J": 1}')


def test_a_missing_empty_or_huge_file_is_refused():
    assert refusal(None) == "perdure.json does not exist"
    assert refusal(" \n") == "perdure.json: this is not valid JSON"
    assert refusal(b" " * 8191 + b"{}") == "perdure.json has over 8192 bytes"
