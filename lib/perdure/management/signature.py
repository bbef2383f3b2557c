"""Checks an RSA signature: PKCS #1 v1.5 with SHA-256 and 2,048 bits (RFC 8017).

Stock firmware offers no public-key cryptography but the three-argument `pow`.
"""

from binascii import a2b_base64
from hashlib import sha256

from perdure.management.protocol import EXPONENT, KEY_BYTES

_SHA256_INFO = b"\x00010\r\x06\t`\x86H\x01e\x03\x04\x02\x01\x05\x00\x04 "


def key_id(public_key: str) -> bytes:
    digest: bytes = sha256(a2b_base64(public_key)).digest()
    return digest[:4]


def apply_key(public_key: str, block: bytes) -> bytes:
    """`public_key` is the modulus in base64."""
    modulus = int.from_bytes(a2b_base64(public_key), "big")
    number: int = pow(int.from_bytes(block, "big"), EXPONENT, modulus)
    return number.to_bytes(KEY_BYTES, "big")


def is_signed(public_key: str, content: bytes, signature: bytes) -> bool:
    if len(signature) != KEY_BYTES:
        return False
    # First, since it needs the most heap. The whole block is compared, as parsing it is
    # how forgeries have got through.
    block = apply_key(public_key, signature)
    digest: bytes = sha256(content).digest()
    return block == b"\x00\x01" + b"\xff" * 202 + _SHA256_INFO + digest
