"""Encrypts a secret so that only the private key reads it: RSA-OAEP with SHA-256."""

import os
from hashlib import sha256

from perdure.management.protocol import KEY_BYTES
from perdure.management.signature import apply_key

_HASH_BYTES = 32


def encrypt_secret(public_key: str, secret: bytes) -> bytes:
    """As in RFC 8017, section 7.1.1, with an empty label."""
    seed = os.urandom(_HASH_BYTES)
    zeros = bytes(KEY_BYTES - 2 * _HASH_BYTES - 2 - len(secret))
    block = _masked(sha256(b"").digest() + zeros + b"\x01" + secret, seed)
    return apply_key(public_key, b"\x00" + _masked(seed, block) + block)


def _masked(data: bytes, seed: bytes) -> bytes:
    masked = bytearray(data)
    for at in range(len(data)):
        if not at % _HASH_BYTES:
            mask = sha256(seed + (at // _HASH_BYTES).to_bytes(4, "big")).digest()
        masked[at] ^= mask[at % _HASH_BYTES]
    return bytes(masked)
