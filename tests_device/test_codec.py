from binascii import unhexlify
from collections import OrderedDict, namedtuple

from perdure import codec
from perdure.codec import CodecError, UnknownClass, decode, encode
from perdure.testkit.virtual_toolbox import Random
from support.checks import raises

# The stored format. Every interpreter and every release reads and writes these.
GOLDEN = [
    (None, "f6"),
    (False, "f4"),
    (True, "f5"),
    (0, "00"),
    (23, "17"),
    (24, "1818"),
    (-1, "20"),
    (256, "190100"),
    (65536, "1a00010000"),
    (-(2**30), "3a3fffffff"),
    (2**32, "1b0000000100000000"),
    (2**64 - 1, "1bffffffffffffffff"),
    (2**64, "c249010000000000000000"),
    (-(2**64) - 1, "c349010000000000000000"),
    (1.5, "fa3fc00000"),
    (float("inf"), "fa7f800000"),
    ("", "60"),
    ("é水", "65c3a9e6b0b4"),
    (b"\0\xff", "4200ff"),
    ([], "80"),
    ((), "d9f47080"),
    ([1, (2, [3])], "8201d9f47082028103"),
    ({}, "a0"),
    ({(1,): {2: b""}}, "a1d9f4708101a10240"),
]


class Reading:
    def __init__(self, litres):
        self.litres = litres


class registered:
    def __init__(self, cls, *arguments, **named):
        self._cls = cls
        codec.register(cls, *arguments, **named)

    def __enter__(self):
        pass

    def __exit__(self, *error):
        codec.unregister(self._cls)


def same(a, b):
    if type(a) is not type(b):
        return False
    if isinstance(a, (list, tuple)):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, dict):
        return len(a) == len(b) and all(same(a[key], b[key]) for key in a)
    return a == b


def random_value(random, depth=3):
    kind = random.below(9 if depth else 6)
    if kind < 6:
        number = random.below(1000) - 500
        text = "é" * random.below(30)
        return [None, number > 0, number << random.below(90), number / 7, text, b"b"][
            kind
        ]
    items = [random_value(random, depth - 1) for _ in range(random.below(4))]
    return [items, tuple(items), dict(enumerate(items))][kind - 6]


def test_golden_bytes_are_written_and_read():
    for value, text in GOLDEN:
        assert encode(value) == unhexlify(text), value
        assert same(decode(unhexlify(text)), value), value


def test_random_values_come_back_exactly():
    random = Random(1)
    for _ in range(300):
        value = random_value(random)
        assert same(decode(encode(value)), value), value


def test_special_float_values_round_trip():
    nan = decode(encode(float("nan")))
    assert nan != nan
    assert encode(-0.0) == unhexlify("fa80000000")
    assert decode(unhexlify("fb3fb999999999999a")) == 0.1


def test_a_value_that_would_not_round_trip_is_rejected_with_its_type():
    class Number(int):
        pass

    for value in (
        {1},
        bytearray(1),
        OrderedDict(),
        Number(),
        Reading(1),
        [{1: range(1)}],
    ):
        with raises(CodecError, "cannot store a value of type"):
            encode(value)
    with raises(CodecError, "type Reading"):
        encode([Reading(1)])


def test_nesting_is_limited_in_encoding_and_decoding():
    value = 0
    for _ in range(codec.MAX_DEPTH):
        value = [value]
    data = encode(value)
    assert encode(decode(data)) == data
    with raises(CodecError, "nested over 32"):
        encode([value])
    with raises(CodecError, "nesting over 32"):
        decode(b"\x81" + data)
    value.append(value)
    with raises(CodecError, "inside itself"):
        encode(value)


def test_size_is_limited_in_encoding_and_decoding():
    # The real limit is more than a board's heap.
    limit, codec.MAX_SIZE = codec.MAX_SIZE, 1000
    try:
        data = encode(b"x" * 997)
        assert len(data) == 1000 and len(decode(data)) == 997
        for value in b"x" * 998, [0] * 998:
            with raises(CodecError, "over 1000 bytes"):
                encode(value)
        with raises(CodecError, "over 1000 bytes"):
            decode(b"\x81" + data)
    finally:
        codec.MAX_SIZE = limit


def test_malformed_bytes_raise_an_error_that_names_the_fault():
    for text, why in [
        ("", "ends early"),
        ("5b7fffffffffffffff", "ends early"),
        ("9affffffff", "ends early"),
        ("19ff", "bad length"),
        ("9f", "bad length"),
        ("0000", "after its end"),
        ("61ff", "not UTF-8"),
        ("a18000", "cannot be hashed"),
        ("a200000000", "repeated key"),
        ("c200", "wrong type"),
        ("c100", "unknown type"),
        ("f7", "unknown type"),
        ("d81b80", "without name"),
    ]:
        with raises(CodecError, why):
            decode(unhexlify(text))


def test_damaged_and_random_bytes_give_a_value_or_a_codec_error():
    random, refused = Random(2), 0
    with registered(Reading):
        for _ in range(1500):
            data = bytearray(encode([random_value(random, 2), Reading(1)]))
            if random.below(4):
                data[random.below(len(data))] = random.below(256)
            else:
                data = bytes([random.below(256) for _ in range(random.below(12))])
            try:
                decode(bytes(data))
            except CodecError:
                refused += 1
    assert 500 < refused < 1500


def test_a_registered_class_is_stored_under_its_name_and_version():
    with registered(Reading, "r", 2):
        data = encode(Reading((1,)))
        assert data == unhexlify("d81b83617202a1666c6974726573d9f4708101")
        back = decode(data)
    assert type(back) is Reading and back.litres == (1,)


def test_fields_let_a_named_tuple_be_stored():
    Point = namedtuple("Point", ("x", "y"))
    with raises(ValueError, "fields="):
        codec.register(Point)
    with registered(Point, fields=("x", "y")):
        back = decode(encode(Point(1, 2)))
    assert type(back) is Point and (back.x, back.y) == (1, 2)


def test_old_versions_are_upgraded_step_by_step():
    with registered(Reading):
        data = encode(Reading(2))
    upgrades = {
        1: lambda old: {"ml": old["litres"] * 1000},
        2: lambda old: {"ml": old["ml"], "pipe": "main"},
    }
    with registered(Reading, version=3, upgrades=upgrades):
        assert dict(decode(data).__dict__) == {"ml": 2000, "pipe": "main"}
    with registered(Reading, version=3, upgrades={1: upgrades[1]}):
        with raises(UnknownClass, "'Reading' from version 2"):
            decode(data)


def test_an_unknown_name_or_a_newer_version_is_named():
    with registered(Reading, version=2):
        data = encode(Reading(1))
    with raises(UnknownClass, "'Reading' is not registered"):
        decode(data)
    with registered(Reading), raises(UnknownClass, "version 2 by newer firmware"):
        decode(data)


def test_a_class_has_only_one_registered_name_and_a_name_only_one_class():
    class Other:
        pass

    with registered(Reading):
        codec.register(Reading)
        with raises(ValueError, "already names"):
            codec.register(Other, "Reading")
        with raises(ValueError, "already registered"):
            codec.register(Reading, "another")


def test_fields_that_would_not_round_trip_are_refused_when_written():
    class Misnamed:
        def __init__(self, amount):
            self.litres = amount

    class Converting:
        def __init__(self, litres):
            self.litres = 1000 * litres

    class Validating:
        def __init__(self, litres):
            self.litres = 1 // litres

    changed = Validating(1)
    for cls in Misnamed, Converting, Validating:
        codec.register(cls, fields=("litres",))
    try:
        codec.encode(changed)
        changed.litres = 0
        for value in Misnamed(1), Converting(1), changed:
            with raises(codec.CodecError, "cannot store a '" + type(value).__name__):
                codec.encode(value)
    finally:
        for cls in Misnamed, Converting, Validating:
            codec.unregister(cls)


def test_a_lone_surrogate_is_refused_on_every_interpreter():
    assert codec.decode(codec.encode(chr(0xD7FF))) == chr(0xD7FF)
    with raises(codec.CodecError, "surrogate"):
        codec.encode(chr(0xD800))


def test_the_quick_encoding_of_an_int_gives_the_same_bytes():
    for edge in 0, 24, 2**8, 2**16, 2**30, 2**32, 2**64:
        for value in edge - 1, edge, -edge:
            assert codec.encode_int(value) == codec.encode(value)
