import perdure
from perdure.homeassistant import Device
from perdure.testkit import Rig
from support.checks import raises
from support.devices import Site, config_topic


def blank():
    site = Site(lambda site, device: None)
    return site, site.device


def test_a_counter_is_described_as_a_total_of_its_device():
    site, device = blank()
    litres = site.rig.store.counter("litres")
    device.sensor("litres", litres, device_class="water", unit="L", icon="mdi:water")
    assert site.config("sensor/litres") == {
        "name": "litres",
        "uniq_id": "perdure_north_litres",
        "dev": {"ids": "perdure_north", "name": "Garden"},
        "o": {"name": "Perdure", "sw": perdure.__version__},
        "stat_t": "perdure/north/sensor/litres/state",
        "avty_t": "perdure/north/status",
        "dev_cla": "water",
        "unit_of_meas": "L",
        "stat_cla": "total",
        "ic": "mdi:water",
        "value_template": "{{value}}",
    }


def test_a_sensor_of_numbers_gets_a_state_class_that_suits_it():
    site, device = blank()
    counter = site.rig.store.counter("count")
    for name, source, options, expected in (
        ("a", None, {}, None),
        ("b", None, {"unit": "rpm"}, "measurement"),
        ("c", counter, {}, "total"),
        ("d", None, {"device_class": "energy", "unit": "Wh"}, "total"),
        ("e", counter, {"device_class": "battery", "unit": "%"}, "measurement"),
        ("f", counter, {"state_class": "total_increasing"}, "total_increasing"),
        ("g", None, {"device_class": "timestamp"}, None),
    ):
        device.sensor(name, source, **options)
        assert site.config("sensor/" + name).get("stat_cla") == expected


def test_the_micro_sign_of_a_keyboard_is_taken_for_the_greek_letter():
    site, device = blank()
    device.sensor("dust", device_class="pm25", unit="\u00b5g/m³")
    assert site.config("sensor/dust")["unit_of_meas"] == "\u03bcg/m³"


def test_extra_keys_reach_the_config_unchecked():
    site, device = blank()
    device.sensor("new", extra={"device_class": "from_a_later_release"})
    assert site.config("sensor/new")["device_class"] == "from_a_later_release"
    device.sensor("tens", extra={"value_template": "{{ value | int * 10 }}"})
    assert site.config("sensor/tens")["value_template"] == "{{ value | int * 10 }}"


def test_any_text_is_a_name_and_each_gets_an_id_of_its_own():
    site, device = blank()
    names = ["a b", "a_b", "a-b", "a/b", "+", "#", "Küche", "水", '"{{ 1 }}\\', "a\n\0"]
    names += ["x" * 254 + end for end in "12"]
    ids = [device.switch(name).id for name in names]
    assert len(set(ids)) == len(names)
    for name, entity_id in zip(names, ids):
        key = entity_id[len("switch/") :]
        assert len(key) <= 41
        assert all(c in "-0123456789" or "a" <= c.lower() <= "z" for c in key)
        assert site.config(entity_id)["name"] == name
        site.command(entity_id, "ON")
        assert site.states(entity_id) == ["OFF", "ON"]


def test_ids_are_the_same_on_every_interpreter_and_in_every_release():
    _, device = blank()
    assert device.sensor("Tank2").id == "sensor/Tank2"
    assert device.sensor("soil moisture").id == "sensor/soil-moisture-1103569"
    assert device.sensor("Küche").id == "sensor/K--che-f7213924"


def test_a_wrong_declaration_names_its_cause_and_declares_nothing():
    site, d = blank()
    config, counter = site.rig.store.dict("config"), site.rig.store.counter("count")

    async def later(value):
        pass

    for declare, cause in (
        (lambda: d.sensor(" "), "not blank"),
        (lambda: d.sensor("x" * 256), "1 to 255 characters"),
        (lambda: d.sensor("a", device_class="watter"), "'watter', which Home"),
        (lambda: d.sensor("a", device_class="water", unit="l"), "It can have: L, m³"),
        (lambda: d.sensor("a", device_class="water"), "cannot have the unit None"),
        (lambda: d.sensor("a", device_class="ph", unit="pH"), "It can have: None"),
        (lambda: d.sensor("a", device_class="date", unit="d"), "is no number"),
        (lambda: d.sensor("a", unit=""), "the unit of sensor 'a' is text"),
        (lambda: d.sensor("a", state_class="sum"), "state_class 'sum'"),
        (lambda: d.sensor("a", category="config"), "It can have: diagnostic"),
        (lambda: d.sensor("a", icon="water"), "mdi:water"),
        (lambda: d.sensor("a", counter, key="x"), "needs a dict or a log"),
        (lambda: d.sensor("a", bool, every_ms=0), "every_ms"),
        (lambda: d.binary_sensor("a", device_class="leak"), "moisture"),
        (lambda: d.valve("a", device_class="door"), "It can have: gas, water"),
        (lambda: d.text("a", device_class="door"), "It can have: None"),
        (lambda: d.number("a", device_class="date"), "does not know for a number"),
        (lambda: d.number("a", min=5, max=1), "with the step from"),
        (lambda: d.number("a", step="1"), "needs numbers"),
        (lambda: d.number("a", default=101), "from 0 to 100, not 101"),
        (lambda: d.switch("a", default="on"), "True or False"),
        (lambda: d.switch("a", safe=False, default=True), "has a safe state"),
        (lambda: d.switch("a", config, safe=False), "has a safe state"),
        (lambda: d.switch("a", queued=True, safe=False), "has a safe state"),
        (lambda: d.switch("a", key="x"), "needs a dict"),
        (lambda: d.select("a", "low"), "a list of different texts"),
        (lambda: d.select("a", ["low", "low"]), "a list of different texts"),
        (lambda: d.select("a", ["low", "None"]), "as unknown"),
        (lambda: d.select("a", ["%d" % n * 60 for n in range(99)]), "over 4096"),
        (lambda: d.text("a", max=256), "from 1 to 255"),
        (lambda: d.event("a", []), "a list of different texts"),
    ):
        with raises(ValueError, cause):
            declare()
    for declare, cause in (
        (lambda: d.sensor(5), "a name is text"),
        (lambda: d.sensor("a", 21.5), "not async; not 21.5"),
        (lambda: d.sensor("a", units="L"), "units"),
        (lambda: d.number("a", counter), "kept in a store's dict"),
        (lambda: d.switch("a", on_change=later), "not async, or to the ref"),
        (lambda: d.switch("a", on_change=perdure.Actor), "ref of a local actor"),
        (lambda: d.switch("a", check=5), "the check of switch 'a'"),
        (lambda: d.button("a", None), "not async, or to the ref"),
        (lambda: Device("Garden"), "the system first"),
    ):
        with raises(TypeError, cause):
            declare()
    assert site.broker.messages("homeassistant/#") == []


def test_a_name_is_taken_once_whatever_the_kind():
    _, device = blank()
    device.sensor("pump")
    with raises(ValueError, "switch 'pump' needs another name than sensor 'pump'"):
        device.switch("pump")


def test_a_system_has_one_device_of_64_entities_at_most():
    site, device = blank()
    for number in range(64):
        device.sensor("s%d" % number).set(number)
    with raises(ValueError, "64 entities at most"):
        device.sensor("more")
    with raises(RuntimeError, "one Device"):
        Device(site.rig.system)
    assert [site.states("sensor/s%d" % n) for n in range(64)] == [
        [str(n)] for n in range(64)
    ]
    assert site.rig.system.mqtt.dropped == 0


def test_another_discovery_prefix_moves_the_configs():
    rig = Rig(quiet=True)
    broker = rig.add_broker("north")
    Device(rig.system, discovery_prefix="ha/test", diagnostics=False).switch("pump")
    topic = config_topic("switch/pump").replace("homeassistant", "ha/test")
    assert b'"name": "north"' in broker.retained(topic)


def test_without_a_broker_the_entities_work_and_the_log_says_why_none_appears():
    rig, moves = Rig(quiet=True), []
    Device(rig.system).switch("pump").set(True)
    assert rig.toolbox.logged == [
        'perdure.json has no "mqtt", so no device is published'
    ]
    device = Device(rig.reboot())
    device.switch("pump", on_change=moves.append)
    device.event("bell", ["ring"]).fire()
    rig.system.run_until_idle()
    assert moves == [True]
