"""Stored values are standard CBOR, so that other programs can read them."""

import random

import cbor2

from perdure import codec

TUPLE_TAG = 0xF470


def random_value(chance, depth):
    kind = chance.randrange(9 if depth else 6)
    if kind < 6:
        return (
            chance.choice([None, True, False]),
            chance.choice([1, -1]) * chance.getrandbits(chance.randrange(1, 90)),
            chance.choice([1, -1]) * (2 ** chance.choice([5, 8, 16, 32, 64]) - depth),
            chance.uniform(-1e9, 1e9),
            "".join(chance.choices("aé水😀\0", k=chance.randrange(30))),
            chance.randbytes(chance.choice([0, 23, 24, 256])),
        )[kind]
    items = [random_value(chance, depth - 1) for _ in range(chance.randrange(4))]
    return (items, tuple(items), dict(enumerate(items)))[kind - 6]


def tagged(value):
    if isinstance(value, dict):
        return {key: tagged(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [tagged(item) for item in value]
        return cbor2.CBORTag(TUPLE_TAG, items) if type(value) is tuple else items
    return value


def test_random_values_have_the_bytes_that_cbor2_gives_them():
    chance = random.Random(1)
    for _ in range(2000):
        value = random_value(chance, 3)
        theirs = cbor2.dumps(tagged(value))
        assert codec.encode(value) == theirs and codec.decode(theirs) == value


def test_a_short_float_and_a_registered_class_read_with_cbor2():
    class Reading:
        pass

    reading = Reading()
    reading.litres = 0.5
    codec.register(Reading, "reading", version=2)
    try:
        expected = cbor2.CBORTag(27, ["reading", 2, {"litres": 0.5}])
        assert cbor2.dumps(cbor2.loads(codec.encode(reading))) == cbor2.dumps(expected)
    finally:
        codec.unregister(Reading)
