from perdure._io.dns import answer, query
from perdure.testkit.virtual_toolbox import Random
from support.checks import raises
from support.dns import AAAA, ASKED_NAME, CNAME, address, name, record, reply

ASKED = query(b"id", "Hub.Example.org.")
# The alias "edge.example.org" ends in a pointer into the question, and begins at 45.
CHAIN = reply(
    ASKED,
    record(ASKED_NAME, CNAME, b"\4edge\xc0\x10", ttl=30),
    record(b"\xc0\x2d", CNAME, name("CDN.example.net")),
    address(7, name("cdn.example.NET"), ttl=300),
)


def test_a_query_asks_for_one_names_ipv4_addresses_with_recursion():
    assert ASKED == b"id\1\0\0\1\0\0\0\0\0\0\3hub\7example\3org\0\0\1\0\1"


def test_what_cannot_be_a_name_is_refused():
    for host in "", ".", "a..b", ".a", "x" * 64, "abc." * 63 + "ab":
        with raises(ValueError):
            query(b"id", host)
    assert len(query(b"id", "abc." * 63 + "a")) == 12 + 255 + 4


def test_an_answer_has_four_addresses_at_most_and_their_shortest_life():
    records = [address(n, ttl=100 - n) for n in range(6)]
    found, seconds = answer(ASKED, reply(ASKED, *records))
    assert (found, seconds) == (["10.0.0.%d" % n for n in range(4)], 95)


def test_aliases_are_followed_through_compression_and_either_case():
    assert answer(ASKED, CHAIN) == (["10.0.0.7"], 30)


def test_records_of_another_name_type_class_or_size_are_passed_over():
    records = (
        address(1, name("other.example.org")),
        record(ASKED_NAME, AAAA, bytes(16)),
        address(2, family=3),
        record(ASKED_NAME, 1, bytes(5)),
        address(3, family=0x8001),
    )
    assert answer(ASKED, reply(ASKED, *records))[0] == ["10.0.0.3"]


def test_a_name_that_does_not_exist_has_no_addresses():
    assert answer(ASKED, reply(ASKED, flags=0x8183))[0] == []
    assert answer(ASKED, reply(ASKED))[0] == []


def test_what_is_not_the_reply_to_this_query_is_no_answer():
    good = reply(ASKED, address(1))
    assert answer(ASKED, good[:12] + good[12:29].upper() + good[29:])
    for other in (
        b"ID" + good[2:],
        reply(query(b"id", "pub.example.org"), address(1)),
        reply(ASKED[:-3] + b"\x1c\0\1", address(1)),
        reply(ASKED, address(1), flags=0x0100),
        reply(ASKED, address(1), flags=0xA180),
        reply(ASKED, address(1), flags=0x8182),
        good[:5] + b"\2" + good[6:],
    ):
        assert answer(ASKED, other) is None


def test_a_reply_that_is_cut_off_gives_only_its_whole_addresses():
    whole = reply(ASKED, address(1), address(2))
    for size in range(len(whole)):
        outcome = answer(ASKED, whole[:size])
        if size < len(whole) - 16:
            assert outcome is None
        else:
            assert outcome[0] == ["10.0.0.1"]


def test_a_pointer_that_loops_or_leaves_the_message_is_no_answer():
    for owner in b"\xc0\x21", b"\1a\xc0\x21", b"\xff\xff":
        assert answer(ASKED, reply(ASKED, address(1, owner))) is None


def test_no_damage_to_a_reply_raises_or_yields_an_address_that_it_does_not_hold():
    random, answered = Random(1), 0
    for _ in range(3000):
        damaged = bytearray(CHAIN)
        for _ in range(1 + random.below(3)):
            value = (0, 0xC0, random.below(64), random.below(256))[random.below(4)]
            damaged[random.below(len(damaged))] = value
        damaged = bytes(
            damaged[: len(damaged) - random.below(8) // 7 * random.below(99)]
        )
        found, _ = answer(ASKED, damaged) or ([], 0)
        for text in found:
            assert b"\0\4" + bytes(map(int, text.split("."))) in damaged
        answered += bool(found)
    assert 100 < answered < 2000
