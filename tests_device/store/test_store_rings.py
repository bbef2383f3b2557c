"""Values never fill the journal, and share it fairly."""

from support.stores import new_store, numbers_of, store_on, values_of

BLOCK_BYTES = 3828


def erases(store):
    return sum(store.usage().erase_counts)


def test_a_log_drops_its_oldest_entries_and_keeps_an_unbroken_run_of_the_newest():
    store, flash = new_store()
    for number in range(1, 1201):
        store.log("log").append([number, bytes(100)])
    log = store_on(flash).log("log")
    kept = numbers_of(log)
    assert kept == list(range(kept[0], 1201)) and 230 < len(kept) < 400
    assert [value[0] for value in values_of(log)] == kept


def test_a_busy_counter_pushes_out_neither_settings_nor_a_slow_history():
    store, flash = new_store()
    store.dict("config")["minutes"] = 5
    for day in range(30):
        store.log("daily").append(day)
        for _ in range(100):
            store.counter("pulses").add(1)
    store = store_on(flash)
    assert store.counter("pulses").value == 3000
    assert numbers_of(store.counter("pulses"))[0] > 1500
    assert store.dict("config")["minutes"] == 5
    assert values_of(store.log("daily")) == list(range(30))


def test_a_dict_of_the_largest_size_can_be_rewritten_for_ever_in_the_smallest_journal():
    store, flash = new_store()
    for number in range(30):
        store.dict("big")["x"] = bytes([number]) * 8100
        store.counter("n").add(1)
    assert store_on(flash).dict("big")["x"] == bytes([29]) * 8100


def test_a_reboot_after_each_entry_never_fills_the_journal():
    store, flash = new_store(8)
    for number in range(1, 301):
        store = store_on(flash, number)
        assert store.log("log").append(bytes(60)) == number
    assert numbers_of(store.log("log"))[-50:] == list(range(251, 301))


def test_a_log_with_a_limit_shows_only_its_newest_and_frees_the_rest():
    store, flash = new_store()
    log = store.log("log", max_entries=10)
    for number in range(1, 201):
        log.append(number)
        assert numbers_of(log)[0] == max(number - 9, 1)
    assert store.usage().used_bytes < 30 * 45
    store = store_on(flash)
    assert values_of(store.log("log", max_entries=3)) == [198, 199, 200]
    assert 10 <= len(values_of(store_on(flash).log("log"))) <= 26


def test_entries_that_go_while_they_are_being_read_are_passed_over():
    log = new_store()[0].log("log")
    for _ in range(200):
        log.append(bytes(100))
    seen = []
    for entry in log.entries():
        seen.append(entry.sequence_nr)
        if len(seen) == 1:
            for _ in range(200):
                log.append(bytes(100))
    assert seen == sorted(set(seen)) and seen[-1] == 200 and len(seen) < 200


def test_two_rings_cost_little_more_wear_than_one():
    for turns, most in ("ab", 1.4), ("aaaaaaab", 1.8):
        store, _ = new_store(48)
        logs = [store.log(name) for name in turns]
        for number in range(2400):
            if number == 1200:
                before = erases(store)
            logs[number % len(logs)].append(bytes(170))
        assert erases(store) - before < most * 1200 * 200 / BLOCK_BYTES, turns
