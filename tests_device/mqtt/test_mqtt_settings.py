import json

from perdure.device.settings import SettingsError, load
from support.checks import raises, temporary_folder


def read(public, secret=None, node_name="north"):
    with temporary_folder() as folder:
        with open(folder + "/perdure.json", "w") as file:
            json.dump({"node_name": node_name, "mqtt": public}, file)
        with open(folder + "/perdure.secrets.json", "w") as file:
            json.dump({"mqtt": secret}, file)
        return load(folder + "/perdure.json")


def at_hub(**rest):
    return dict(rest, broker="mqtt://hub")


def test_the_mqtt_settings_need_only_a_broker():
    for broker in "mqtt://Hub.local", "mqtts://10.0.0.2:8883", "mqtt://hub:1/":
        own = read({"broker": broker}).mqtt
        assert (own.broker, own.user, own.keep_alive_ms) == (broker, None, 60_000)
    assert read(None).mqtt is None
    assert read(at_hub(), node_name=None).mqtt.client_id is None


def test_the_password_is_hidden_and_belongs_in_the_secrets():
    kept = read(at_hub(user="u"), {"password": "sesame"})
    assert (kept.mqtt.password, kept.secret_texts) == ("sesame", ("sesame",))
    assert kept.exposed_secrets == () and "sesame" not in repr(kept.mqtt)
    exposed = read(at_hub(user="u", password="sesame"))
    assert (exposed.exposed_secrets, exposed.secret_texts) == (
        ("mqtt.password",),
        ("sesame",),
    )


def test_a_mistake_is_named_with_its_file():
    for public, cause in (
        ("mqtt://hub", '"mqtt" must be an object'),
        ({}, 'lacks its "broker"'),
        ({"brocker": "a"}, 'unknown key "brocker"'),
        ({"broker": "hub"}, 'such as "mqtt://'),
        ({"broker": "mqtt://"}, 'such as "mqtt://'),
        ({"broker": "mqtt://a b"}, 'such as "mqtt://'),
        ({"broker": "mqtt://hub:65536"}, 'such as "mqtt://'),
        ({"broker": "mqtt://u:sesame@hub"}, "without a user or password"),
        (at_hub(password="sesame"), 'lacks a "user"'),
        (at_hub(ca_file="ca.der"), "lacks an mqtts://"),
        (at_hub(keep_alive_ms=60), "from 1000"),
        (at_hub(topic_prefix="a/#"), "without + or #"),
    ):
        with raises(SettingsError, cause) as caught:
            read(public)
        assert "perdure.json: " in str(caught.error)
        assert "sesame" not in str(caught.error)
