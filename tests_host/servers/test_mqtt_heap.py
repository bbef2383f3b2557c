"""The heap that apps with a broker need. See `make bench-heap`."""

import pytest

from dev.bench.heap import HEAP_BUDGET_KIB, trial_of


@pytest.mark.parametrize("name", ["mqtt", "water", "entities"])
def test_an_app_with_mqtt_lives_its_whole_life_in_its_heap_budget(name, micropython32):
    with trial_of(name, micropython32) as trial:
        trial.live(HEAP_BUDGET_KIB[name])
