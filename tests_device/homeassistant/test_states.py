from perdure.persistence import JournalError, PersistentActor
from perdure.testkit import Rig, SimulatedFlash
from perdure.testkit.virtual_toolbox import Random
from support.checks import raises
from support.devices import Site, config_topic

MINUTE = 60_000


def meter(site, device):
    site.litres = site.rig.store.counter("litres")
    return device.sensor("litres", site.litres)


def plain(site, device):
    return device.sensor("level", unit="cm")


def test_the_recovered_state_is_published_at_once_to_a_broker_that_forgot_all():
    site = Site(meter)
    assert site.published("sensor/litres") == ["0"]
    site.litres.add(500)
    site.broker.stop(forget=True)
    site.broker.start()
    site.reboot()
    assert site.published("sensor/litres")[-1] == "500" and site.config("sensor/litres")
    assert site.rig.toolbox.now_ms() == 0


def test_no_state_is_retained_since_a_broker_could_bring_an_old_one_back():
    site = Site(meter)
    retained = {each.topic for each in site.broker.messages() if each.retain}
    assert retained == {"perdure/north/status", config_topic("sensor/litres")}


def test_states_are_repeated_until_home_assistant_has_surely_subscribed():
    site, times = Site(meter), []
    for second in range(700):
        if len(site.published("sensor/litres")) > len(times):
            times.append(second)
        site.run(1000)
    assert times == [0, 1, 5, 21, 85, 341, 597]


def test_all_is_published_again_when_home_assistant_starts():
    site = Site(meter)
    site.run(30_000)
    before = len(site.broker.messages())
    site.broker.publish("homeassistant/status", "offline")
    site.start_home_assistant()
    assert [each.topic for each in site.broker.messages()[before:]] == [
        config_topic("sensor/litres"),
        "perdure/north/sensor/litres/state",
        "perdure/north/status",
    ]


def test_the_board_is_online_only_once_its_states_are_out_and_then_come_events():
    def declare(site, device):
        device.event("bell", ["ring"]).fire()
        for number in range(10):
            device.switch("s%d" % number)

    sent = [each.topic for each in Site(declare).broker.messages("perdure/#")]
    assert sent[10:] == ["perdure/north/status", "perdure/north/event/bell/state"]


def test_a_sensor_of_times_or_dates_refuses_what_home_assistant_would():
    site = Site(plain)
    due = site.device.sensor("due", device_class="timestamp")
    day = site.device.sensor("day", device_class="date")
    for right in 1_900_000_000_000, "2030-06-01T06:00:00+02:00", "2030-06-01T06:00Z":
        due.set(right)
    day.set("2030-06-01")
    for sensor, wrong in (
        (due, 1_900_000_000),
        (due, "2030-06-01T06:00"),
        (day, "1 June"),
    ):
        with raises(ValueError, "A date is like"):
            sensor.set(wrong)
    assert (due.value, day.value) == ("2030-06-01T06:00Z", "2030-06-01")


def test_a_fast_counter_is_published_once_a_second_and_its_last_total_at_the_end():
    site = Site(meter)
    site.run(90_000)
    before = len(site.published("sensor/litres"))
    for _ in range(250):
        site.litres.add(1)
        site.run(20)
    site.run(1000)
    sent = site.published("sensor/litres")[before:]
    assert sent == ["1", "50", "100", "150", "200", "250"]


def test_an_outage_leaves_no_backlog():
    site = Site(meter)
    site.broker.stop()
    for _ in range(100):
        site.litres.add(1)
        site.run(2000)
    site.broker.start()
    site.run(5000)
    assert site.states("sensor/litres") == ["0", "100"]


def test_through_random_cuts_and_outages_a_total_never_goes_back():
    for seed in range(3):
        random = Random(seed)
        site = Site(meter, Rig(seed, SimulatedFlash(16), True))
        for _ in range(120):
            choice = random.below(8)
            if choice == 0:
                site.reboot(off_ms=random.below(200_000))
            elif choice == 1 and site.broker.is_up:
                site.broker.stop(forget=random.below(2))
            elif choice == 2:
                site.broker.start()
            elif choice == 3:
                site.run(random.below(5000))
            else:
                site.litres.add(1)
        site.broker.start()
        site.run(6000)
        totals = [int(each) for each in site.published("sensor/litres")]
        assert totals == sorted(totals) and totals[-1] == site.litres.value > 30


def test_states_wait_while_the_apps_own_messages_fill_the_clients_queue():
    site = Site(meter)
    site.broker.stop()
    for _ in range(32):
        site.rig.system.mqtt.publish("own", "x")
    site.litres.add(1)
    site.broker.start()
    site.run(6000)
    assert site.states("sensor/litres") == ["0", "1"]
    assert len(site.broker.payloads("own")) == 32 and not site.rig.system.mqtt.dropped


def test_a_sensor_shows_a_key_of_a_dict_and_the_last_entry_of_a_log():
    def declare(site, device):
        device.sensor("mode", site.rig.store.dict("config"))
        device.sensor("soil", site.rig.store.log("soil"), key="moisture", unit="%")
        device.binary_sensor("door", site.rig.store.log("door"))

    site = Site(declare)
    site.run(2000)
    site.rig.store.dict("config")["mode"] = "eco"
    site.rig.store.log("soil").append({"moisture": 41})
    site.rig.store.log("door").append(0)
    site.reboot()
    assert site.states("sensor/mode") == ["None", "eco"]
    assert site.states("sensor/soil") == ["None", "41"]
    assert site.states("binary_sensor/door") == ["None", "OFF"]


def test_a_function_is_read_at_its_pace_and_shows_unknown_while_it_fails():
    readings = [1, 1, OSError(5), "warm", 2]

    def read():
        reading = readings.pop(0)
        if isinstance(reading, Exception):
            raise reading
        return reading

    site = Site(lambda _, d: d.sensor("level", read, every_ms=5000, unit="cm"))
    site.run(24_000)
    assert site.states("sensor/level") == ["1", "None", "2"] and not readings
    assert len(site.logged("cannot be read")) == 1


def test_a_sensor_says_nothing_until_it_is_set_and_refuses_what_it_cannot_show():
    site = Site(plain)
    level, note = site.declared, site.device.sensor("note")
    site.run(5000)
    assert site.published("sensor/level") == []
    for value in 21.5, float("nan"), True, None:
        level.set(value)
        site.run(1000)
    assert site.states("sensor/level") == ["21.5", "None", "1", "None"]
    with raises(TypeError, "sensor 'level' takes a number, not '5'"):
        level.set("5")
    with raises(ValueError, "255 characters at most"):
        note.set("x" * 256)
    with raises(TypeError, "takes True or False"):
        site.device.binary_sensor("door").set("OFF")
    with raises(RuntimeError, "has a source"):
        meter(site, site.device).set(1)


class Meter(PersistentActor):
    """It shows its total wherever that changes, as a careless app would."""

    persistence_id = "meter"
    litres = 0

    def __init__(self, sensor, fails_at=None):
        self.sensor, self.fails_at = sensor, fails_at
        sensor.set(0)

    def pre_start(self):
        self.sensor.set(self.litres)

    def receive_command(self, litres):
        self.persist(10 // litres, self.receive_recover)

    def receive_recover(self, litres):
        if self.litres == self.fails_at:
            raise JournalError("damaged")
        self.litres += litres
        self.sensor.set(self.litres)
        self.system.toolbox.advance(600)


def counted_to_fifty():
    site = Site(plain)
    ref = site.rig.spawn(lambda: Meter(site.declared))
    for _ in range(50):
        ref.tell(10)
    site.run(40_000)
    return site, ref, len(site.published("sensor/level"))


def test_what_a_persistent_actor_sets_as_it_recovers_is_not_published():
    site, ref, before = counted_to_fifty()
    ref.tell(0)  # It fails, and is restarted.
    site.run(40_000)
    site.reboot()
    site.rig.journal.delay("replay_messages", 3000)
    site.rig.system.spawn(lambda: Meter(site.declared))
    site.run(2000)
    during = len(site.published("sensor/level"))
    site.run(40_000)
    published = site.published("sensor/level")
    assert set(published[before - 1 :]) == {"50"} and len(published) > during


def test_a_recovery_that_fails_halfway_publishes_nothing():
    site, _, before = counted_to_fifty()
    site.reboot()
    site.rig.system.spawn(lambda: Meter(site.declared, fails_at=20))
    site.run(40_000)
    assert site.logged("damaged") and len(site.published("sensor/level")) == before


def bell(site, device):
    return device.event("bell", ["ring", "knock"])


def test_each_event_is_published_once_in_order_and_without_waiting():
    site = Site(bell)
    for event_type in None, "knock", "ring":
        site.declared.fire(event_type)
    rung = ['{"event_type": "%s"}' % each for each in ("ring", "knock", "ring")]
    assert site.published("event/bell") == rung
    site.start_home_assistant()
    site.run(10 * MINUTE)
    assert site.published("event/bell") == rung
    with raises(ValueError, "event 'bell' has no type 'kick'"):
        site.declared.fire("kick")


def test_events_outlast_a_short_outage_but_none_arrives_over_a_minute_late():
    site = Site(bell)
    site.broker.stop()
    site.declared.fire("ring")
    site.run(2 * MINUTE)
    for _ in range(3):
        site.declared.fire("knock")
    site.broker.start()
    site.run(5000)
    assert site.published("event/bell") == ['{"event_type": "knock"}'] * 3
    assert len(site.logged("drops a 'ring'")) == 1
    for _ in range(20):
        site.declared.fire()
    assert len(site.published("event/bell")) == 3 + 16


def test_diagnostics_tell_the_uptime_and_the_state_of_the_flash():
    rig = Rig(0, SimulatedFlash(16), True)
    site = Site(lambda _, device: device.sensor("Uptime"), rig, diagnostics=True)
    site.run(5 * MINUTE)
    assert site.states("sensor/board-uptime") == ["0", "240"]
    assert site.config("sensor/board-uptime")["ent_cat"] == "diagnostic"
    engine = rig.store.engine
    for _ in range(100):  # A ring that has wrapped takes no room from anything.
        rig.store.log("soil").append(bytes(1000))
    engine.queue.mounted().erases[3] = 25_000
    site.run(4 * MINUTE)
    assert rig.store.usage().percent > 60
    assert int(site.states("sensor/board-journal-use")[-1]) < 15
    assert site.states("sensor/board-flash-life") == ["100", "75"]
