"""Boards in a cluster by UDP, and a member whose journal is on JetStream."""

import socket

import pytest
from pauses import assert_actors_ran_on, ride_out

from dev.wifi import faults, services
from dev.wifi.apps import GossipMember, JetStreamMember, member_image
from dev.wifi.frames import ARP


def test_two_boards_serve_each_other_and_show_the_network_nothing(lab):
    member = GossipMember(lab)
    member.catch_up()
    member.flow(10)
    assert member.totals() == list(range(1, 12))
    member.peer.pulse()
    member.peer.wait_for("total 1")
    datagrams = [frame.payload for frame in lab.frames if frame.port == 4001]
    assert datagrams and not any(b"meter" in each for each in datagrams)
    assert_actors_ran_on(lab)


@pytest.mark.parametrize("fault", [faults.loss, faults.dead_link, faults.hung_radio])
def test_a_cluster_by_udp_heals(lab, fault):
    ride_out(GossipMember(lab), fault, 20)


def test_a_board_whose_only_seed_is_itself_knows_it(lab):
    address = services.address_of(0)
    cluster = {"name": "farm", "seeds": [f"{address}:4001"]}
    app = {"kind": "tank", "identities": []}
    board = lab.board(member_image(lab, node_name="north", cluster=cluster, app=app))
    board.wait_for("Wi-Fi is up")
    lab.run(10)  # DHCP checks and announces the new address.
    lab.frames.clear()
    lab.run(10)
    asked_for = [frame.data[38:42] for frame in lab.frames if frame.type == ARP]
    assert socket.inet_aton(address) not in asked_for
    assert "no answer" not in board.printed
    assert_actors_ran_on(lab)


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_a_board_finds_its_state_on_jetstream_after_a_power_cut(lab, tls):
    member = JetStreamMember(lab, tls=tls)
    member.catch_up()
    member.flow(5)
    before = member.totals()[-1]
    assert before >= 6
    member.board.power_cut()
    member.board.wait_for("booted")
    member.catch_up()
    assert member.totals()[-1] > before
    assert_actors_ran_on(lab)


@pytest.mark.parametrize("fault", [faults.loss, faults.silence, faults.silent_dns])
def test_a_member_on_jetstream_loses_no_answered_litre(lab, fault):
    ride_out(JetStreamMember(lab), fault, 30)
