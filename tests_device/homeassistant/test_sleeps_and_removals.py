from perdure.device import deep_sleep
from perdure.store import DurableDict
from support.devices import PREFIX, Site, config_topic

MINUTE = 60_000


def gauge(site, device):
    site.level = device.sensor("level", unit="cm")
    device.valve("main", on_change=site.moves.append, safe=False)
    return device.number("minutes")


def wake(site, level, sleep_ms):
    site.reboot(off_ms=5 * MINUTE)
    site.level.set(level)
    deep_sleep(site.rig.system, sleep_ms)


def writes(site):
    return site.rig.store.open(DurableDict, "$homeassistant").latest().sequence_nr


def test_a_sleeping_boards_states_are_retained_and_expire_after_its_next_wake():
    site = Site(gauge)
    wake(site, 7, 15 * MINUTE)
    sensor, number = site.config("sensor/level"), site.config("number/minutes")
    assert 15 * 60 + 30 < sensor["exp_aft"] < 20 * 60
    assert "avty_t" not in sensor and "avty_t" not in number
    assert site.broker.retained(sensor["stat_t"]) == b"7"
    assert site.broker.retained(number["stat_t"]) == b"0"


def test_later_wakes_with_sleeps_of_about_one_length_change_no_config():
    site = Site(gauge)
    wake(site, 1, 15 * MINUTE)
    for level in range(2, 6):
        wake(site, level, 15 * MINUTE - 4000 * level)
    assert len(set(site.broker.payloads(config_topic("sensor/level")))) == 1
    assert site.states("sensor/level", "last") == list("12345")
    site.reboot()
    assert writes(site) == 2


def test_a_longer_sleep_is_announced_before_it_begins():
    site = Site(gauge)
    wake(site, 1, MINUTE)
    site.reboot()
    site.level.set(2)
    site.run(2000)
    deep_sleep(site.rig.system, 60 * MINUTE)
    assert site.config("sensor/level")["exp_aft"] > 3600
    topics = [each.topic for each in site.broker.messages() if "level" in each.topic]
    assert topics[-2:] == [config_topic("sensor/level"), PREFIX + "sensor/level/last"]


def test_a_board_that_only_a_pin_wakes_never_expires():
    site = Site(gauge)
    wake(site, 1, None)
    assert not {"exp_aft", "avty_t"} & set(site.config("sensor/level"))


def test_a_sleep_first_sends_what_was_waiting_and_the_safe_states():
    site = Site(gauge)
    wake(site, 1, MINUTE)
    site.reboot()
    site.command("valve/main", "OPEN")
    for level in 2, 3, 4:
        site.level.set(level)
        site.run(10)
    deep_sleep(site.rig.system, MINUTE)
    assert site.broker.retained(PREFIX + "sensor/level/last") == b"4"
    assert site.states("valve/main", "last")[-2:] == ["open", "closed"]
    assert site.moves[-1] is False


def test_a_board_that_stays_awake_never_expires_and_is_soon_taken_for_awake():
    site = Site(gauge)
    wake(site, 1, 10_000)
    expiry_s = site.config("sensor/level")["exp_aft"]
    site.reboot()
    site.level.set(2)
    for _ in range(500 // expiry_s):
        before = len(site.published("sensor/level", "last"))
        site.run(expiry_s * 900)
        assert len(site.published("sensor/level", "last")) > before
    site.run(4 * MINUTE)
    config = site.config("sensor/level")
    assert "exp_aft" not in config and config["avty_t"] == PREFIX + "status"
    assert site.published("sensor/level")[-1] == "2"


def without_the_number(site, device):
    site.level = device.sensor("level", unit="cm")


def test_an_entity_that_the_app_no_longer_has_is_removed_also_after_an_outage():
    site = Site(gauge)
    wake(site, 1, MINUTE)
    site.broker.stop()
    site.reboot(without_the_number)
    site.run(MINUTE)
    site.reboot()
    site.broker.start()
    site.run(5000)
    assert site.config("number/minutes") is site.config("valve/main") is None
    assert site.broker.retained(PREFIX + "number/minutes/last") is None
    assert site.config("sensor/level")


def test_a_removal_is_repeated_with_a_stand_in_when_home_assistant_next_starts():
    site, topic = Site(gauge), config_topic("number/minutes")
    site.command("number/minutes", "5")
    site.reboot(without_the_number)
    site.broker.publish("homeassistant/status", "online", retain=True)
    assert [(bool(m.payload), m.retain) for m in site.broker.messages(topic)[1:]] == [
        (False, True),
        (True, False),
        (False, True),
    ]
    site.start_home_assistant()
    site.reboot()
    assert len(site.broker.messages(topic)) == 4
    site.reboot(gauge)
    assert site.declared.value == 0


def test_a_retained_online_does_not_show_that_home_assistant_is_there():
    site = Site(gauge)
    site.broker.publish("homeassistant/status", "online", retain=True)
    site.reboot(without_the_number)
    site.run()
    assert site.broker.payloads(config_topic("number/minutes"))[2:] == [b""]


def test_a_control_that_is_declared_late_keeps_its_value():
    site = Site(gauge)
    site.command("number/minutes", "5")
    site.reboot(without_the_number)
    site.run(MINUTE)
    assert site.device.number("minutes").value == 5
    site.start_home_assistant()
    assert site.config("number/minutes")["name"] == "minutes"


def test_an_entity_that_changes_its_kind_is_removed_as_the_old_kind():
    site = Site(lambda _, device: device.switch("main", default=True))
    site.run()
    site.reboot(lambda _, device: device.valve("main"))
    assert site.config("switch/main") is None and site.states("valve/main") == [
        "closed"
    ]


def test_what_a_device_stores_is_as_the_format_says():
    site = Site(gauge)
    site.device.text("a note").set("föhn")
    site.declared.set(5)
    deep_sleep(site.rig.system, 80_000)
    store, note = site.rig.reboot().store, "text/a-note-5d527750"
    assert dict(store.open(DurableDict, "$controls").items()) == {
        "number/minutes": 5,
        note: "föhn",
    }
    assert dict(store.open(DurableDict, "$homeassistant").items()) == {
        "entities": "sensor/level valve/main number/minutes " + note,
        "expiry_s": 135,
    }
