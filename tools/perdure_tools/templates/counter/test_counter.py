"""Run with pytest. `flash_rig` comes with Perdure: virtual time and simulated flash."""

from counter import Counter


def test_the_count_outlives_a_power_cut(flash_rig):
    flash_rig.spawn(Counter)
    flash_rig.system.run_for(250_500)

    flash_rig.reboot()

    counter = flash_rig.spawn(Counter)
    assert flash_rig.ask(counter, "read") == 250
