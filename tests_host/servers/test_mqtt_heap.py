"""The heap that the water meter needs with a broker. See `make bench-heap`."""

from dev.bench.heap import HEAP_BUDGET_KIB, trial_of


def test_the_water_meter_with_mqtt_lives_its_whole_life_in_its_heap_budget(
    micropython32,
):
    with trial_of("mqtt", micropython32) as trial:
        trial.live(HEAP_BUDGET_KIB["mqtt"])
