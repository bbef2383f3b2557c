"""A radio that says it is connected while nothing gets through, on simulated chips."""

import perdure
from perdure._io.link import link_of
from perdure.device import deep_sleep, wifi_address
from support.simulated_lan import BoardOnLan
from support.simulated_ports import PORTS

MINUTE_MS = 60_000


def call_a_silent_server(system):
    """Each 9 s an attempt times out, as one to a broker that is switched off does."""

    def time_out(link):
        system.scheduler.after(9000, time_out, link)
        if link.is_up:
            link.note_silence()

    time_out(link_of(system))


def minutes_between_joins(board):
    times = board.radio.attempts_ms
    return [(later - earlier) // MINUTE_MS for earlier, later in zip(times, times[1:])]


def test_an_idle_board_notices_a_dead_link_and_rejoins():
    for port in PORTS:
        with BoardOnLan(port, time_server=False) as board:
            system = perdure.boot()
            system.run_for(5 * MINUTE_MS)
            board.radio.hung_for = 1
            system.run_for(90_000)
            assert board.passes() and board.radio.starts == 1
            assert board.printed == [
                "Wi-Fi is up, as 192.0.2.7",
                "Wi-Fi is down: nothing gets through",
                "Wi-Fi is up, as 192.0.2.7",
            ]
            system.shutdown()
            assert board.open_sockets == 0


def test_rejoins_that_do_not_help_back_off_and_then_restart_the_radio():
    with BoardOnLan("rp2", time_server=False) as board:
        board.radio.hung_for = (
            7  # From the first join on, so no ping was ever answered.
        )
        system = perdure.boot()
        call_a_silent_server(system)
        system.run_for(51 * MINUTE_MS)
        assert minutes_between_joins(board) == [1, 2, 4, 8, 16, 16] and board.passes()
        assert board.radio.starts == 5
        board.radio.hung_for = (
            1  # After a healthy spell, the first rejoin is quick again.
        )
        system.run_for(90_000)
        assert board.passes() and board.radio.starts == 5


def test_a_link_that_dies_soon_after_each_rejoin_does_not_lengthen_the_wait():
    with BoardOnLan("rp2", time_server=False) as board:
        system = perdure.boot()
        system.run_for(10_000)
        for _ in range(6):
            board.radio.hung_for = 1
            system.run_for(90_000)
            assert board.passes()
        assert board.radio.starts == 5


def test_a_server_that_is_down_causes_no_rejoin_if_the_router_answers_in_either_way():
    for pings, dns in (True, False), (False, True):
        with BoardOnLan("esp32") as board:
            board.router_answers_pings, board.dns_answers = pings, dns
            board.answer = lambda *_: []
            system = perdure.boot()
            call_a_silent_server(system)
            system.run_for(20 * MINUTE_MS)
            assert len(board.radio.attempts_ms) == 1 and wifi_address(system)


def test_a_router_that_never_answers_is_no_sign_of_a_dead_link():
    with BoardOnLan("rp2", time_server=False) as board:
        board.router_answers_pings = board.dns_answers = False
        perdure.boot().run_for(10 * MINUTE_MS)
        assert len(board.radio.attempts_ms) == 1 and board.names_asked == []


def test_connections_learn_that_the_first_attempt_is_no_failure():
    with BoardOnLan("esp32") as board:
        system = perdure.boot()
        link, states = link_of(system), []
        assert (link.is_up, link.is_joining) == (False, True)
        system.run_for(5000)
        assert link.is_up and link.address == "192.0.2.7"
        link.listeners.append(lambda: states.append((link.is_up, link.is_joining)))
        board.radio.disconnect()
        system.run_for(6000)
        assert states == [(False, False), (True, False)]


def test_past_its_budget_a_wake_waits_only_for_a_connection_that_reached_its_server():
    class Connection:
        is_interrupt = False

        def __init__(self, reached_at_ms):
            self.is_reached = lambda: board.uptime_ms >= reached_at_ms

        def poll(self):
            return False

        def is_busy(self):
            return board.uptime_ms < 25_000

    for reached_at_ms, awake_s in (9000, 25), (11_000, 10):
        with BoardOnLan("esp32", time_server=False) as board:
            system = perdure.boot()
            system.add_source(Connection(reached_at_ms))
            assert board.until_reset(deep_sleep, system)[1] // 1000 == awake_s
