import json

from perdure.device.settings import SettingsError, load
from support.checks import raises, temporary_folder

KEY = "a key of 16 bytes"


def read(cluster, secrets=KEY, node_name="north"):
    if type(secrets) is str:
        secrets = {"key": secrets}
    with temporary_folder() as folder:
        with open(folder + "/perdure.json", "w") as file:
            json.dump({"node_name": node_name, "cluster": cluster}, file)
        if secrets:
            with open(folder + "/perdure.secrets.json", "w") as file:
                json.dump({"cluster": secrets}, file)
        return load(folder + "/perdure.json")


def refusal(*arguments, **more):
    with raises(SettingsError) as caught:
        read(*arguments, **more)
    message = str(caught.error)
    assert KEY not in message and "\n" not in message
    return message[message.index("/perdure.") + 1 : message.index(". `perdure ")]


def farm(**rest):
    return dict(rest, name="farm")


def test_a_name_and_a_key_make_a_member_that_listens_on_every_interface():
    own = read(farm()).cluster
    assert (own.name, own.key, own.second_key) == ("farm", KEY, None)
    assert (own.client, own.host, own.uart, len(own.seeds)) == (
        False,
        "0.0.0.0",
        None,
        0,
    )
    assert read(None, None).cluster is None


def test_every_cluster_setting_is_read():
    udp = farm(seeds=["10.0.0.7:4001", "Barn.local:1"], host="127.0.0.1", port=9)
    uart = farm(uart=0, baudrate=9600, tx=0, rx=1, client=True)
    tuned = farm(gossip_interval_ms=500, heartbeat_expiry_ms=1500)
    for given in udp, uart, tuned, farm(idle_timeout_ms=5, max_activations=3):
        own = read(given).cluster
        assert {key: getattr(own, key) for key in given} == given


def test_the_keys_are_hidden_from_logs_and_reprs():
    settings = read(farm(), {"key": KEY, "second_key": KEY + " and more"})
    assert settings.secret_texts == (KEY + " and more", KEY)
    assert repr(settings.cluster) == "<ClusterSettings>"


def test_a_key_that_is_missing_short_or_in_the_wrong_file_is_refused():
    assert '"cluster.key" is missing. Put {"cluster": {"key"' in refusal(farm(), None)
    assert refusal(farm(), KEY[:15]) == (
        'perdure.secrets.json: "cluster.key" must be text of 16 to 256 bytes'
    )
    for secrets in None, KEY:
        assert refusal(farm(key=KEY), secrets) == (
            'perdure.json: "cluster.key" belongs in perdure.secrets.json, to '
            "keep it out of git"
        )


def test_a_seed_is_a_host_and_a_port():
    for seed in "barn", "barn:", ":1", "a:0", "a:65536", "1.2.3:4", "1.2.3.256:4", 7:
        assert '"cluster.seeds" must be a list' in refusal(farm(seeds=[seed])), seed
    for seeds in "barn:1", ["udp://barn:1"], ["a b:1"], ["barn:1"] * 17:
        assert '"cluster.seeds" must be a list' in refusal(farm(seeds=seeds)), seeds


def test_settings_that_do_not_fit_together_are_refused():
    assert refusal({}).endswith('"cluster.name" is missing')
    assert refusal(farm(client=True)).endswith('needs "seeds" or a "uart"')
    assert refusal(farm(uart=0, port=1)).endswith('port" has no use with "uart"')
    assert refusal(farm(tx=4)).endswith('"cluster.tx" has no use without "uart"')
    assert "must be 12000 or more" in refusal(farm(gossip_interval_ms=4000))
    assert refusal(farm(seed=[])).endswith('unknown key "seed"')
    assert read(farm(client=True, uart=1), node_name=None).cluster.client
