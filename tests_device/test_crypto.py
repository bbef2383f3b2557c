"""The cipher and the MAC against published vectors, and the keyring that joins them."""

from binascii import unhexlify

from perdure.crypto import Keyring, aes_cbc, hmac, hmac_pads
from support.checks import raises

KEY, NEW_KEY = b"sixteen byte key", b"a newer key, and a longer one"
HEADER = bytes(range(32))

# RFC 4231, section 4: the key, the data, and HMAC-SHA256 or its start.
RFC_4231 = (
    (
        b"\x0b" * 20,
        b"Hi There",
        "b0344c61d8db38535ca8afceaf0bf12b881dc200c9833da726e9376c2e32cff7",
    ),
    (
        b"Jefe",
        b"what do ya want for nothing?",
        "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
    ),
    (
        b"\xaa" * 20,
        b"\xdd" * 50,
        "773ea91e36800e46854db8ebd09181a72959098b3ef8c122d9635514ced565fe",
    ),
    (
        bytes(range(1, 26)),
        b"\xcd" * 50,
        "82558a389a443c0ea4cc819899f2083a85f0faa3e578f8077a2e3ff46729665b",
    ),
    (b"\x0c" * 20, b"Test With Truncation", "a3b6167473100ee06e0c796c2955552b"),
    (
        b"\xaa" * 131,
        b"Test Using Larger Than Block-Size Key - Hash Key First",
        "60e431591ee0b67f0d8a26aacbf5b77f8e0bc6213728c5140546040f0ee37f54",
    ),
    (
        b"\xaa" * 131,
        b"This is a test using a larger than block-size key and a larger than "
        b"block-size data. The key needs to be hashed before being used by the HMAC "
        b"algorithm.",
        "9b09ffa71b942fcb27635fbcd5b0e944bfdc63644f0713938a7f51535c3a35e2",
    ),
)


def keyring(*secrets, purpose="frames", name="farm"):
    return Keyring(list(secrets or [KEY]), purpose, name, 256)


def run(cbc, blocks):
    output = bytearray(len(blocks))
    cbc(blocks, output)
    return bytes(output)


def test_hmac_gives_the_vectors_of_rfc_4231():
    for key, data, text in RFC_4231:
        assert hmac(hmac_pads(key), data)[: len(text) // 2] == unhexlify(text)


def test_aes_cbc_gives_the_vectors_of_nist_sp_800_38a_f_2():
    plain = unhexlify(
        "6bc1bee22e409f96e93d7e117393172aae2d8a571e03ac9c9eb76fac45af8e51"
        "30c81c46a35ce411e5fbc1191a0a52eff69f2445df4f9b17ad2b417be66c3710"
    )
    encrypted = unhexlify(
        "7649abac8119b246cee98e9b12e9197d5086cb9b507219ee95db113a917678b2"
        "73bed6b8e3c1743b7116e69e222295163ff1caa1681fac09120eca307586e1a7"
    )
    key = unhexlify("2b7e151628aed2a6abf7158809cf4f3c")
    encrypt, decrypt = aes_cbc(key, bytes(range(16)))
    assert run(encrypt, plain[:16]) + run(encrypt, plain[16:]) == encrypted
    assert run(decrypt, encrypted[:48]) + run(decrypt, encrypted[48:]) == plain


def test_sealing_gives_the_ciphertext_of_rfc_7518_b_1():
    tag_key, key = bytes(range(16)), bytes(range(16, 32))
    iv = unhexlify("1af38c2dc2b96ffdd86694092341bc04")
    plain = (
        b"A cipher system must not be required to be secret, and it must be able to "
        b"fall into the hands of the enemy without inconvenience"
    )
    encrypted = unhexlify(
        "c80edfa32ddf39d5ef00c0b468834279a2e46a1b8049f792f76bfe54b903a9c9"
        "a94ac9b47ad2655c5f10f9aef71427e2fc6f9b3f399a221489f16362c7032336"
        "09d45ac69864e3321cf82935ac4096c86e133314c54019e8ca7980dfa4b9cf1b"
        "384c486f3a54c51078158ee5d79de59fbd34d848b3d69550a67646344427ade5"
        "4b8851ffb598f7f80074b9473c82e2db"
    )
    ring = keyring()
    ring._keys = [(hmac_pads(tag_key),) + aes_cbc(key, bytes(16))]
    # The header whose IV is the RFC's.
    encrypt, decrypt = aes_cbc(key, bytes(16))
    header = run(decrypt, run(encrypt, bytes(32)) + iv)[16:]
    sealed = ring.seal(header, plain)
    assert sealed[32:-16] == encrypted and bytes(ring.unseal(sealed)) == plain
    # The RFC's tag also covers its associated data, and that data's length in bits.
    data = b"The second principle of Auguste Kerckhoffs"
    signed = ring.sign(data + iv + encrypted, (8 * len(data)).to_bytes(8, "big"))
    assert signed[-16:] == unhexlify("652c3fa36b0a7c5b3219fab3a30bc1c4")


def test_a_body_of_any_length_comes_back_whatever_was_sealed_before():
    writer, reader = keyring(), keyring()
    for size in range(208):
        body = bytes(range(size))
        sealed = writer.seal(HEADER, body)
        assert type(sealed) is bytes and len(sealed) == 64 + size // 16 * 16
        assert bytes(reader.unseal(sealed)) == body
        assert reader.seal(HEADER, body) == sealed
    with raises(ValueError, "too large a body"):
        writer.seal(HEADER, bytes(208))
    with raises(ValueError, "a header of the wrong size"):
        writer.seal(HEADER[1:], b"")


def test_every_byte_of_the_header_changes_the_iv():
    ring = keyring()
    headers = [HEADER[:at] + b"\xff" + HEADER[at + 1 :] for at in range(32)]
    assert len({ring.seal(each, b"")[32:48] for each in headers + [HEADER]}) == 33


def test_another_secret_purpose_or_name_changes_both_keys():
    sealed = keyring().seal(HEADER, b"open")
    for other in keyring(NEW_KEY), keyring(purpose="logs"), keyring(name="barn"):
        assert other.unseal(sealed) is None
        assert other.seal(HEADER, b"open")[32:48] != sealed[32:48]


def test_a_second_secret_unseals_but_does_not_seal():
    both, sealed = keyring(NEW_KEY, KEY), keyring().seal(HEADER, b"open")
    assert bytes(both.unseal(sealed)) == b"open"
    assert both.seal(HEADER, b"open") == keyring(NEW_KEY).seal(HEADER, b"open")


def test_nothing_is_decrypted_unless_the_tag_is_right():
    ring, calls = keyring(), []
    sealed = ring.seal(HEADER, b"open")
    pads, encrypt, decrypt = ring._keys[0]
    ring._keys = [(pads, encrypt, lambda *both: calls.append(decrypt(*both)))]
    for at in range(len(sealed)):
        assert ring.unseal(sealed[:at]) is None and not ring.is_genuine(sealed[:at])
        changed = sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :]
        assert ring.unseal(changed) is None
    assert calls == []
    assert bytes(ring.unseal(sealed)) == b"open" and calls


def test_a_genuine_body_with_impossible_padding_is_refused():
    ring = keyring()
    for last in b"\0", b"\x11":
        one_block = ring.seal(HEADER, bytes(15) + last)[:48]
        with raises(ValueError, "the wrong length"):
            ring.unseal(ring.sign(one_block))
