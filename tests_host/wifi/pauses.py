"""How long the network may hold actors up."""

from dev.wifi.apps import LONGEST_PAUSE_MS


def assert_actors_ran_on(lab):
    """But for TLS handshakes. An erase takes no emulated time."""
    for board in lab.boards:
        assert board.resets == 0
        assert board.longest_pause_ms(lab.is_in_handshake) < LONGEST_PAUSE_MS


def ride_out(app, fault, seconds, litres_per_s=1):
    """The app works, goes on through the fault, and has lost nothing after it."""
    app.catch_up()
    with fault(app.lab, app.board, app.server):
        app.flow(seconds, litres_per_s)
    app.catch_up()
    assert_actors_ran_on(app.lab)
