from perdure import Actor, backoff_on_failure
from perdure.homeassistant import Device
from perdure.persistence import JournalError, PersistentActor
from perdure.testkit import Rig, SimulatedFlash, sweep_power_cuts
from support.checks import raises
from support.devices import Site

MINUTE = 60_000


def pump(**options):
    return lambda site, d: d.switch("pump", on_change=site.moves.append, **options)


def every_control(site, device):
    note = site.moves.append
    return [
        device.switch("pump", on_change=note),
        device.valve("main", on_change=note),
        device.number("minutes", min=1, max=60, default=10, on_change=note),
        device.number("level", min=-1, max=1, step=0.25, on_change=note),
        device.select("mode", ["eco", "föhn"], on_change=note),
        device.text("note", max=5, on_change=note),
    ]


def test_each_command_is_applied_reported_and_applied_again_after_a_cut():
    site = Site(every_control)
    site.run()
    assert site.moves == [False, False, 10, -1.0, "eco", ""]
    commands = "ON", "OPEN", "25.0", "5e-1", "föhn", "水/+#\0"
    for entity, payload in zip(site.declared, commands):
        site.command(entity.id, payload)
    wanted = [True, True, 25, 0.5, "föhn", "水/+#\0"]
    assert site.moves[6:] == wanted and type(site.moves[8]) is int
    site.reboot()
    assert [each.value for each in site.declared] == wanted
    site.run()
    assert site.moves[12:] == wanted
    assert [site.states(each.id) for each in site.declared] == [
        ["OFF", "ON"],
        ["closed", "open"],
        ["10", "25"],
        ["-1.0", "0.5"],
        ["eco", "föhn"],
        ["", "水/+#\0"],
    ]


def test_a_command_is_stored_before_it_is_applied_and_reported_only_then():
    def look(value):
        sent = [each.payload for each in site.broker.messages("+/+/switch/#")]
        site.moves.append((site.rig.store.values["$controls"].get(pump.id), sent[-1:]))

    site = Site(lambda site, device: device.switch("pump", on_change=look))
    pump = site.declared
    site.command("switch/pump", "ON")
    assert site.moves[1] == (True, [b"OFF"])
    assert site.states("switch/pump") == ["OFF", "ON"]


def test_no_power_cut_forgets_a_state_that_was_applied():
    def scenario(rig, applied):
        site = Site(lambda _, d: d.number("n", on_change=applied.append), rig)
        for number in "1", "2":
            site.command("number/n", number)

    def check(rig, applied):
        value = Device(rig.system, diagnostics=False).number("n").value
        assert value - (applied or [0])[-1] in (0, 1)

    assert sweep_power_cuts(scenario, check, seed=1) > 10


def test_a_bad_command_is_logged_and_the_true_state_is_published_again():
    site = Site(every_control)
    site.run(30_000)
    numbers = "0 61 7.5 nan inf 1e999 1_0 0x10 1,5 --5 1e . - ٣".split()
    for entity_id, payloads in (
        ("switch/pump", ["on", "1", "", "ON ", "OPEN"]),
        ("valve/main", ["ON", "STOP", "50"]),
        ("number/minutes", numbers + ["", " 5", "9" * 1000, b"\xff"]),
        ("select/mode", ["Eco", "", "None", b"\xff"]),
        ("text/note", ["sixsix", b"\xc3"]),
    ):
        for payload in payloads:
            before, site.rig.toolbox.logged = site.published(entity_id), []
            site.command(entity_id, payload)
            assert site.published(entity_id) == before + before[-1:], payload
            (line,) = site.rig.toolbox.logged
            assert "ignores b" in line and len(line) < 250
    assert len(site.moves) == 6


def test_a_command_beyond_the_clients_limit_is_answered_with_the_true_state():
    site = Site(pump())
    site.run(30_000)
    before = site.published("switch/pump")
    site.command("switch/pump", "O" * 5000)
    assert site.published("switch/pump") == before + ["OFF"]
    assert site.logged("over max_message_bytes") and site.moves == [False]


def test_a_command_for_no_entity_is_logged():
    site = Site(pump())
    site.command("switch/other", "ON")
    site.command("switch/pump", "ON", "queue")
    assert len(site.logged("has no entity for")) == 2 and site.moves == [False]


def test_a_retained_command_moves_nothing_at_any_later_connection():
    site = Site(pump())
    site.command("switch/pump", "ON", retain=True)
    site.command("switch/pump", "OFF")
    site.broker.stop()
    site.broker.start()
    site.run(10_000)
    site.reboot()
    site.run(10_000)
    assert site.moves == [False, True, False, False]


def away(site, send):
    site.run()
    site.rig.reboot(off_ms=5 * MINUTE)
    site.rig.system.run_until_idle = lambda: None  # The board has no power yet.
    send()
    site.reboot()
    site.run(10_000)


def test_a_command_that_was_sent_while_the_board_was_away_moves_nothing():
    site = Site(pump())
    away(site, lambda: site.command("switch/pump", "ON"))
    assert site.moves == [False, False] and site.states("switch/pump") == ["OFF"]


def test_a_queued_control_takes_the_commands_that_came_while_it_was_away():
    site = Site(lambda site, device: device.number("minutes", queued=True))
    config = site.config("number/minutes")
    assert (config["cmd_t"], config["qos"]) == ("perdure/north/number/minutes/queue", 1)
    away(site, lambda: [site.command("number/minutes", n, "queue") for n in "78"])
    assert site.declared.value == 8 and site.states("number/minutes")[-1] == "8"


def test_a_control_with_a_safe_state_goes_there_after_a_cut_and_at_a_shutdown():
    site = Site(pump(safe=False))
    site.command("switch/pump", "ON")
    site.reboot()
    site.run()
    assert site.moves == [False, True, False]
    assert site.states("switch/pump") == ["OFF", "ON", "OFF"]
    site.declared.set(True)
    site.rig.system.shutdown()
    assert site.moves[3:] == [True, False]


def test_when_the_flash_fails_nothing_moves_but_a_safe_state_is_still_reached():
    def declare(site, device):
        device.valve("main", on_change=site.moves.append, safe=False)
        return device.switch("pump", on_change=site.moves.append)

    def refuse(*_):
        raise JournalError("worn out")

    site = Site(declare, Rig(0, SimulatedFlash(16), True))
    site.command("valve/main", "OPEN")
    site.rig.store.writer.put_latest = refuse
    site.command("switch/pump", "ON")
    site.command("valve/main", "CLOSE")
    assert site.moves == [False, False, True, False]
    assert site.states("switch/pump") == ["OFF"]
    assert site.logged("could not carry out a command: JournalError: worn out")


def test_a_check_refuses_a_command_before_it_is_stored():
    def check(is_on):
        if is_on:
            raise ValueError("the tank is empty")

    site = Site(pump(check=check))
    site.command("switch/pump", "ON")
    assert site.logged("switch 'pump' ignores b'ON': the tank is empty")
    with raises(ValueError, "the tank is empty"):
        site.declared.set(True)
    assert (site.declared.value, site.moves) == (False, [False])


def test_a_check_may_answer_false_and_also_guards_the_state_that_a_boot_brings_back():
    level = [80]
    site = Site(pump(check=lambda is_on: not is_on or level[0]))
    site.command("switch/pump", "ON")
    level[0] = 0
    site.reboot()
    site.run(10 * MINUTE)
    assert site.moves == [False, True] and site.states("switch/pump")[-1] == "None"
    level[0] = 5
    site.run(2 * MINUTE)
    site.command("switch/pump", "OFF")
    level[0] = 0
    site.command("switch/pump", "ON")
    assert site.moves == [False, True, True, False]
    assert site.logged("the check of switch 'pump' refuses True")


def test_a_safe_control_that_cannot_be_applied_goes_to_its_safe_state_instead():
    def move(is_on):
        site.moves.append(is_on)
        assert not is_on

    site = Site(lambda _, device: device.switch("pump", on_change=move, safe=False))
    site.command("switch/pump", "ON")
    site.run(10 * MINUTE)
    assert site.moves == [False, True, False]
    assert site.states("switch/pump") == ["OFF", "None", "OFF"]


def test_a_version_with_a_safe_state_forgets_what_an_earlier_one_stored():
    site = Site(pump())
    site.command("switch/pump", "ON")
    site.reboot(pump(safe=False))
    site.reboot(pump())
    assert site.declared.value is False


def test_two_controls_that_set_each_other_come_to_rest():
    def declare(site, device):
        def follow(name):
            return lambda is_on: site.moves.append(name) or both[name].set(is_on)

        both = {n: device.switch(n, on_change=follow(o)) for n, o in ("ab", "ba")}

    site = Site(declare)
    site.run()
    site.moves.clear()
    site.command("switch/a", "ON")
    site.run(MINUTE)
    assert site.moves == ["b", "a"] and site.states("switch/b") == ["OFF", "ON"]


def test_a_state_that_cannot_be_applied_shows_as_unknown_until_it_has_been():
    def move(is_on):
        site.moves.append(site.rig.toolbox.now_ms())
        if is_on and len(site.moves) < 5:
            raise OSError("no answer on the bus")

    site = Site(lambda _, device: device.switch("pump", on_change=move))
    site.command("switch/pump", "ON")
    site.run(10 * MINUTE)
    assert site.moves == [0, 0, 1000, 3000, 7000]
    assert site.states("switch/pump") == ["OFF", "None", "ON"]
    assert len(site.logged("could not be applied")) == 1


def test_a_later_command_ends_the_tries_of_an_earlier_one():
    def move(is_on):
        site.moves.append(is_on)
        assert not is_on

    site = Site(lambda _, device: device.switch("pump", on_change=move))
    site.command("switch/pump", "ON")
    site.command("switch/pump", "OFF")
    site.run(MINUTE)
    assert site.moves == [False, True, False]


def test_a_function_may_set_its_own_control():
    def spring_back(is_on):
        site.moves.append(is_on)
        if is_on:
            site.declared.set(False)

    site = Site(lambda _, device: device.switch("pump", on_change=spring_back))
    site.command("switch/pump", "ON")
    assert site.moves == [False, True, False] and site.states("switch/pump") == ["OFF"]


def test_a_stored_value_that_a_new_version_does_not_allow_gives_way_to_the_default():
    site = Site(lambda _, device: device.number("minutes", max=90))
    site.declared.set(80)
    site.reboot(lambda _, device: device.number("minutes", max=60, default=10))
    site.run()
    assert site.declared.value == 10 and site.logged("from 0 to 60, not 80")


def test_a_control_in_the_apps_dict_follows_what_the_app_writes_there():
    def declare(site, device):
        site.config_dict = site.rig.store.dict("config", {"minutes": 10})
        return device.number("Run", site.config_dict, key="minutes", on_change=note)

    moves = []
    note = moves.append
    site = Site(declare)
    site.command("number/Run", "20")
    assert site.config_dict["minutes"] == 20
    site.config_dict["other"] = 1
    site.config_dict["minutes"] = 30
    site.run(2000)
    site.config_dict["minutes"] = 500
    site.run(2000)
    assert site.declared.value == 30 and site.logged("ignores what is stored")
    assert moves == [10, 20, 30] and site.states("number/Run") == ["10", "20", "30"]


class Motor(PersistentActor):
    persistence_id = "motor"

    def __init__(self, moves):
        self.moves = moves

    def receive_command(self, command):
        self.persist((command.name, command.value), self.moves.append)

    def receive_recover(self, event):
        pass


def test_a_command_to_an_actor_is_reported_once_the_actor_has_stored_it():
    def declare(site, device):
        motor = site.rig.system.spawn(lambda: Motor(site.moves))
        device.switch("pump", on_change=motor)
        device.button("prime", motor)

    site = Site(declare)
    site.run()
    site.rig.journal.delay("write_messages", 3000)
    site.command("switch/pump", "ON")
    site.run(2999)
    assert site.states("switch/pump") == ["OFF"]
    site.run(1)
    assert site.states("switch/pump") == ["OFF", "ON"]
    site.command("button/prime", "PRESS")
    assert site.moves == [("pump", False), ("pump", True), ("prime", None)]


def test_a_command_that_its_actor_fails_on_is_sent_again_also_through_a_backoff():
    class Relay(Actor):
        def receive(self, command):
            moves.append(command.value)
            if len(moves) == 3:
                raise OSError("no answer on the bus")

    for factory in Relay, backoff_on_failure(Relay, 1500, 10_000):
        moves = []
        site = Site(
            lambda site, d, factory=factory: d.switch(
                "pump", on_change=site.rig.system.spawn(factory), safe=False
            )
        )
        for payload in "ON", "OFF":
            site.command("switch/pump", payload)
            site.run(MINUTE)
        assert moves == [False, True, False, False]
        assert site.states("switch/pump") == ["OFF", "ON", "None", "OFF"]
        site.declared.set(True)
        site.run()
        site.rig.system.shutdown()
        assert not site.logged("dead letter")


def test_a_control_whose_actor_has_stopped_shows_as_unknown():
    class Quitter(Actor):
        def receive(self, command):
            if command.value:
                self.stop()

    site = Site(lambda s, d: d.switch("pump", on_change=s.rig.system.spawn(Quitter)))
    site.command("switch/pump", "ON")
    site.run(2000)
    assert site.states("switch/pump") == ["OFF", "None"]


def test_a_button_is_pressed_once_and_never_by_a_boot_or_an_old_press():
    def press():
        site.moves.append("pressed")
        raise ValueError("jammed")

    site = Site(lambda _, device: device.button("prime", press))
    site.command("button/prime", "press")
    site.command("button/prime", "PRESS", retain=True)
    assert site.logged("button 'prime' failed in on_press: ValueError: jammed")
    away(site, lambda: site.command("button/prime", "PRESS"))
    assert site.moves == ["pressed"]
