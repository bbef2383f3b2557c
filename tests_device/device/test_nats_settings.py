import json

from perdure.device.settings import SettingsError, load
from support.checks import raises, temporary_folder

SECRET = "a secret of 20 bytes"
SERVERS = ["nats://10.0.0.5:4222", "nats://Barn.local"]


def read(nats, secrets=None, **rest):
    hidden = {"nats": secrets}
    if "cluster" in rest:
        hidden["cluster"] = {"key": SECRET}
    with temporary_folder() as folder:
        with open(folder + "/perdure.json", "w") as file:
            json.dump(dict(rest, nats=nats), file)
        with open(folder + "/perdure.secrets.json", "w") as file:
            json.dump(hidden, file)
        return load(folder + "/perdure.json")


def refusal(*arguments, **more):
    with raises(SettingsError) as caught:
        read(*arguments, **more)
    message = str(caught.error)
    assert SECRET not in message
    return message[message.index(".json: ") + 7 : message.index(". `perdure ")]


def with_servers(**rest):
    return dict({"servers": SERVERS}, **rest)


def test_servers_alone_keep_the_journal_on_flash():
    own = read(with_servers()).nats
    assert (own.servers, own.journal, own.replicas) == (SERVERS, "flash", 1)
    assert (own.namespace, own.token, own.user, own.ca_file) == (
        "perdure",
        None,
        None,
        None,
    )
    assert read(None).nats is None


def test_every_nats_setting_is_read_and_the_secret_ones_are_hidden():
    given = {
        "servers": ["tls://nats.example.org"],
        "ca_file": "certs/ca.der",
        "user": "north",
        "namespace": "Farm_2",
        "replicas": 3,
        "max_message_bytes": 65536,
        "journal": "jetstream",
    }
    settings = read(given, {"password": SECRET})
    assert {key: getattr(settings.nats, key) for key in given} == given
    assert (settings.nats.password, settings.secret_texts) == (SECRET, (SECRET,))
    assert repr(settings.nats) == "<NatsSettings>"
    assert read(with_servers(), {"token": SECRET}).secret_texts == (SECRET,)


def test_a_secret_in_the_public_file_or_in_an_address_is_refused():
    assert refusal(with_servers(token=SECRET)).startswith(
        '"nats.token" belongs in perdure.secrets.json'
    )
    for server in "nats://me:pw@host", "nats://token@host:1":
        assert "hold no user or password" in refusal({"servers": [server]})


def test_a_wrong_value_is_refused_by_name():
    for key, value in (
        ("servers", []),
        ("servers", "nats://host"),
        ("servers", ["host:4222"]),
        ("servers", ["http://host"]),
        ("servers", ["nats://host:0"]),
        ("replicas", "3"),
        ("replicas", 6),
        ("journal", "JetStream"),
        ("namespace", "a.b"),
        ("ca_file", "../ca.pem"),
    ):
        given = with_servers()
        given[key] = value
        assert refusal(given).startswith('"nats.%s" must be' % key)
    assert refusal({"server": SERVERS}) == 'unknown key "server"'


def test_settings_that_do_not_go_together_are_refused():
    assert refusal({}) == '"nats.servers" is missing'
    assert "all begin with tls://" in refusal({"servers": ["tls://a", "nats://b"]})
    assert "has no use unless" in refusal(with_servers(ca_file="ca.der"))
    assert '"nats.password" is missing' in refusal(with_servers(user="north"))
    assert 'needs a "user"' in refusal(with_servers(), {"password": SECRET})
    assert '"journal_kib" has no use' in refusal(
        with_servers(journal="jetstream"), journal_kib=64
    )


def test_a_cluster_on_nats_takes_no_seeds_and_its_client_needs_none():
    assert read(with_servers(), cluster={"name": "farm", "client": True}).cluster.client
    gossip = {"name": "farm", "seeds": ["10.0.0.1:4001"]}
    assert refusal(with_servers(), cluster=gossip, node_name="north") == (
        '"cluster.seeds" has no use with "nats"'
    )
