"""Boards in the field speak docs/management-format.md, and later tools must go on doing so."""

import hashlib
import hmac
import re

import pytest
from cryptography.hazmat.primitives import serialization

from perdure.management import protocol
from perdure.management.key_transport import encrypt_secret
from perdure.management.signature import is_signed
from perdure_tools.keys import Key
from perdure_tools.management.fleet import Hello, read_hello
from support.manual import page, printed_by

PAGE = page("management-format.md")


@pytest.fixture(scope="module")
def key():
    return Key.generate()


def test_the_page_has_the_codes_numbers():
    first_bytes = re.findall(r"(?m)^\| `(\w)` \| ([A-Z_]+) \|", PAGE)
    numbers = re.findall(r"(?m)^\| (\d+) \| ([A-Z_]+) \|", PAGE)
    numbers += re.findall(r"(\d) for\s+([A-Z_]{4,})", PAGE)
    shown = {name: byte.encode() for byte, name in first_bytes}
    shown |= {name: int(number) for number, name in numbers}
    assert len(shown) == 8 + 15 + 5 + 6
    assert {name: getattr(protocol, name) for name in shown} == shown


def test_a_hello_is_read_with_or_without_a_later_releases_additions():
    message = b"H\x01\x02" + b"keyi" + b"chip idx" + b"boot" + bytes(16)
    expected = Hello(1, 2, b"keyi", b"chip idx", b"boot", bytes(16), "Köln")
    assert read_hello(message + "Köln".encode()) == expected
    assert read_hello(message + "Köln\0more".encode()) == expected
    for name in b"", b"\xff", b"n" * 65:
        assert read_hello(message + name) is None


def test_the_fleets_secret_is_derived_as_the_page_says(key, tmp_path):
    key.save(tmp_path)
    pem = key.path_in(tmp_path).read_bytes()
    numbers = serialization.load_pem_private_key(pem, None).private_numbers()
    primes = (numbers.p + numbers.q).to_bytes(256)
    secret = hmac.digest(primes, b"perdure fleet secret", "sha256").hex().encode()
    assert key.fleet_secret == secret
    assert key.id == hashlib.sha256((numbers.p * numbers.q).to_bytes(256)).digest()[:4]


def test_no_changed_signature_or_content_passes(key):
    signature = key.sign(b"content")
    assert is_signed(key.public, b"content", signature)
    wrong = [b"", bytes(256), b"\xff" * 256, signature[1:], b"\0" + signature]
    wrong += [
        signature[:at] + bytes([signature[at] ^ 1]) + signature[at + 1 :]
        for at in range(256)
    ]
    assert not any(is_signed(key.public, b"content", each) for each in wrong)
    assert not is_signed(key.public, b"Content", signature)
    assert encrypt_secret(key.public, bytes(32)) != encrypt_secret(
        key.public, bytes(32)
    )


def test_each_interpreter_agrees_with_the_cryptography_package(
    interpreter, key, tmp_path
):
    code = f"""
from perdure.management.key_transport import encrypt_secret
from perdure.management.signature import is_signed
for content in b"yes", b"no":
    print(is_signed({key.public!r}, content, {key.sign(b"yes")!r}))
for _ in range(20):
    print(encrypt_secret({key.public!r}, bytes(range(32))).hex())
"""
    yes, no, *encrypted = printed_by(interpreter, code, tmp_path).split()
    assert (yes, no) == ("True", "False")
    assert {key.decrypt(bytes.fromhex(each)) for each in encrypted} == {
        bytes(range(32))
    }
