"""TLS with mbedTLS on a board that has no clock, no PEM parser and little heap."""

import re
from pathlib import Path

from pauses import assert_actors_ran_on, ride_out

from dev.servers import Certificates
from dev.wifi import faults, services
from dev.wifi.apps import Meter, meter_image

APPS = Path(__file__).with_name("apps")
RECORD_BYTES = 16 * 1024


def test_a_pem_file_is_enough_and_the_board_connects_again_after_a_power_cut(lab):
    meter = Meter(lab, tls=True)
    meter.catch_up()
    meter.board.power_cut()
    meter.board.wait_for("1 litres")
    meter.catch_up()
    assert not re.search("down|is back|Error", meter.board.printed)
    assert not any(b"litres" in frame.payload for frame in lab.frames)
    assert_actors_ran_on(lab)


def test_tls_waits_for_the_time_and_says_so(lab):
    lab.chrony.stop()
    meter = Meter(lab, tls=True)
    meter.board.wait_for("TLS.*wait.*clock")
    meter.flow(10)
    assert not any(frame.port == 8883 for frame in lab.frames)
    lab.chrony.start()
    meter.catch_up()
    assert_actors_ran_on(lab)


def test_a_broker_that_another_authority_signed_gets_nothing(lab):
    broker = lab.mosquitto()
    lab.certificates = Certificates(lab.folder / "other", services.CERTIFIED)
    board = lab.board(meter_image(lab, tls=True))
    board.wait_for("(?i:certificate)")
    assert "New client connected" not in broker.log
    assert_actors_ran_on(lab)


def test_the_meter_loses_no_reading_over_tls(lab):
    meter = Meter(lab, tls=True)
    for fault in faults.loss, faults.silence, faults.server_restart:
        ride_out(meter, fault, 20)


def test_tls_reconnects_when_the_heap_has_no_large_block_left(lab):
    meter = Meter(lab, tls=True, modules=[APPS / "litter.py"])
    meter.catch_up()
    with faults.server_restart(lab, meter.board, meter.server):
        meter.flow(5)
        meter.board.pulse(16)
        meter.board.wait_for("littered")
        assert meter.board.heap().largest_block < RECORD_BYTES
    meter.catch_up()


def test_a_heap_that_is_too_small_for_tls_is_named_at_boot(lab):
    board = lab.board(meter_image(lab, tls=True), 96 * 1024)
    board.wait_for("TLS needs.*heap", 10)
