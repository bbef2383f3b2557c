"""Counters, dicts and logs: what each call does, and what it refuses."""

from perdure import codec
from perdure.store import JournalError
from support.checks import raises
from support.stores import new_store, numbers_of, store_on, values_of, writes


class Reading:
    def __init__(self, level):
        self.level = level


def test_a_counter_starts_at_zero_and_keeps_its_total_over_a_reboot():
    store, flash = new_store()
    litres = store.counter("litres")
    assert (litres.value, litres.latest()) == (0, None)
    assert [litres.add(3), litres.add(), litres.add(-2), litres.value] == [3, 4, 2, 2]
    assert (
        store.counter("litres") is litres and str(litres) == "<counter 'litres' at 2>"
    )
    litres = store_on(flash).counter("litres")
    assert (litres.value, values_of(litres)) == (2, [3, 4, 2])


def test_a_counter_is_exact_at_any_size():
    store, flash = new_store()
    for total in 23, 255, 2**16, 2**24, 2**30 - 1, 2**32, 2**64, -(2**64), 10**100:
        store.counter("n").set(total - 1)
        store.counter("n").add(1)
        store = store_on(flash)
        assert store.counter("n").value == total


def test_a_change_that_changes_nothing_writes_nothing():
    store, flash = new_store()
    litres, config = store.counter("litres"), store.dict("config", {"minutes": 10})
    litres.add(5)
    config.update({"zones": {"a": 1, "b": [2]}, "on": True})
    before = writes(flash)
    assert litres.add(0) == 5
    litres.set(5)
    config["on"] = True
    config["zones"] = {"b": [2], "a": 1}
    config.update({})
    del config["minutes"]
    assert writes(flash) == before


def test_a_value_that_only_compares_equal_is_stored():
    store, flash = new_store()
    config = store.dict("config")
    for value in 1, True, 1.0, [1], [True], (1,), {"a": 0, "b": False}:
        config["x"] = value
        assert repr(store_on(flash).dict("config")["x"]) == repr(config["x"])
        store = store_on(flash)
        config = store.dict("config")
    config["x"] = {"a": False, "b": 0}
    assert config["x"]["a"] is False and len(values_of(config)) == 8


def test_defaults_are_not_stored_and_give_way_to_what_is():
    store, flash = new_store()
    config = store.dict("config", {"minutes": 10, "zone": "lawn"})
    config["minutes"] = 5
    config[7] = None
    config = store_on(flash).dict("config", {"minutes": 20, "zone": "beds"})
    assert dict(config.items()) == {"minutes": 5, "zone": "beds", 7: None}
    assert (len(config), "zone" in config, "rain" in config) == (3, True, False)
    assert (config.get("rain"), config.get("rain", 1), config.get(7, 1)) == (
        None,
        1,
        None,
    )
    assert [config[key] for key in config] == config.values()
    del config["minutes"]
    del config[7]
    assert dict(config.items()) == {"minutes": 20, "zone": "beds"}
    for missing in lambda: config["rain"], lambda: config.__delitem__("rain"):
        with raises(KeyError):
            missing()


def test_the_defaults_of_two_modules_add_up():
    store, _ = new_store()
    config = store.dict("config", {"minutes": 10, "zone": "lawn"})
    store.dict("config", {"zone": "beds", "limit": 3})
    assert dict(config.items()) == {"minutes": 10, "zone": "beds", "limit": 3}


def test_a_choice_that_equals_the_default_outlives_a_new_default():
    store, flash = new_store()
    store.dict("config", {"minutes": 10})["minutes"] = 10
    assert store_on(flash).dict("config", {"minutes": 20})["minutes"] == 10


def test_changing_a_list_from_a_dict_or_given_to_it_changes_nothing():
    store, _ = new_store()
    defaults, times = {"days": [1]}, ["06:00"]
    config = store.dict("config", defaults)
    config["times"] = times
    for each in times, defaults["days"], config["times"], config["days"]:
        each.append("x")
    assert dict(config.items()) == {"days": [1], "times": ["06:00"]}


def test_an_update_with_one_bad_value_stores_none():
    store, flash = new_store()
    config = store.dict("config")
    config["a"] = 1
    with raises(codec.CodecError, "type set"):
        config.update({"a": 2, "b": {3}})
    assert config.items() == store_on(flash).dict("config").items() == [("a", 1)]


def test_a_log_numbers_its_entries_and_gives_them_back_exactly():
    store, flash = new_store()
    stored = [None, 0, "", b"", {"moisture": 512}, (1, [2.5]), bytes(3000), "é" * 300]
    assert [store.log("soil").append(each) for each in stored] == list(range(1, 9))
    soil = store_on(flash).log("soil")
    assert values_of(soil) == stored
    assert [numbers_of(soil, n) for n in (6, 8, 99)] == [[7, 8], [], []]
    assert (soil.latest().sequence_nr, soil.append(1)) == (8, 9)


def test_reading_ends_at_the_entries_that_were_there_when_it_began():
    log = new_store()[0].log("log")
    for number in range(20):
        log.append(number)
    for entry in log.entries():
        log.append(-entry.value)
    assert values_of(log, 20) == [-number for number in range(20)]


def test_an_entry_of_a_class_that_the_app_has_dropped_is_named_and_blocks_no_append():
    store, flash = new_store()
    codec.register(Reading)
    try:
        store.log("log").append(Reading(3))
        assert store.log("log").latest().value.level == 3
    finally:
        codec.unregister(Reading)
    log = store_on(flash).log("log")
    assert log.append(4) == 2 and values_of(log, 1) == [4]
    with raises(JournalError, "entry 1 of 'log': class 'Reading'"):
        values_of(log)


def test_a_wrong_type_or_size_is_named_and_stores_nothing():
    store, flash = new_store()
    litres, config, log = (
        store.counter("litres"),
        store.dict("config"),
        store.log("log"),
    )
    before = writes(flash)
    for call, argument, kind, text in (
        (litres.add, 1.5, TypeError, "'litres' takes an int, not a float"),
        (litres.add, True, TypeError, "not a bool"),
        (litres.set, "3", TypeError, "not a str"),
        (config.update, [("a", 1)], TypeError, "takes a dict, not a list"),
        (config.update, {(1, 2): 1}, TypeError, "a key of 'config' is text or an int"),
        (config.update, {"a": "x" * 8192}, ValueError, "'config': the limit is 8192"),
        (log.append, bytes(8190), ValueError, "8193 bytes are too many for 'log'"),
        (log.append, object(), codec.CodecError, "type object"),
        (log.entries, "1", TypeError, "after is a sequence number"),
        (lambda n: store.log("log", n), 0, ValueError, "max_entries must be 1"),
        (lambda d: store.dict("other", d), 5, TypeError, "takes a dict"),
        (store.counter, b"n", TypeError, "name is text"),
        (store.counter, " ", ValueError, "not blank"),
        (store.counter, "$clock", ValueError, "no $ first"),
        (store.counter, "é" * 123, ValueError, "1 to 245 bytes"),
    ):
        with raises(kind, text):
            call(argument)
    assert writes(flash) == before
    assert (litres.add(1), log.append(bytes(8189))) == (1, 1)


def test_a_name_keeps_its_kind_whether_it_is_open_or_only_stored():
    store, flash = new_store()
    store.counter("x").add(1)
    for each in store, store_on(flash):
        for other in "dict", "log":
            with raises(ValueError, "'x' is a counter, not a " + other):
                getattr(each, other)("x")
        assert each.counter("x").value == 1


def test_a_closed_store_refuses_writes():
    store, flash = new_store()
    litres = store.counter("litres")
    litres.add(1)
    store.close()
    with raises(JournalError, "closed"):
        litres.add(1)
    assert litres.value == store_on(flash).counter("litres").value == 1


def test_a_callback_inside_a_write_may_read_totals_but_is_refused_a_write():
    store, flash = new_store()
    litres, other = store.counter("litres"), store.counter("other")
    litres.add(1)
    write, seen = flash.writeblocks, []

    def interrupted_write(*arguments):
        with raises(RuntimeError, "a callback has interrupted the store"):
            other.add(1)
        seen.append(litres.value)
        write(*arguments)

    flash.writeblocks = interrupted_write
    assert litres.add(1) == 2
    flash.writeblocks = write
    assert (seen, other.add(5)) == ([1], 5)
