"""Encrypt-then-MAC with a shared key: AES-128-CBC, then HMAC-SHA256 cut to 16 bytes.

These are what stock firmware has. A sealed message is a header, which stays readable,
the encrypted body, and a tag over both; see docs/wire-format.md.
"""

from hashlib import sha256

from perdure._io import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    # HMAC's key, as its inner and its outer pad.
    Pads = tuple[bytes, bytes]
    # Takes whole blocks, and writes the result to the start of its second argument.
    Cbc = Callable[[Any, Any], object]
    # For the tag, to encrypt, and to decrypt.
    Keys = tuple[Pads, Cbc, Cbc]

if not MICROPYTHON:
    from hmac import compare_digest  # type: ignore[import-not-found,unused-ignore]

HEADER_BYTES = 32
TAG_BYTES = 16
_BLOCK_BYTES = 16
_MODE_CBC = 2


class Keyring:
    """Seals and signs with the first of `secrets`, and accepts what any of them has.

    Keyrings with another `purpose` or `name` accept nothing of each other's. A sealed
    message has at most `max_bytes`. Raises `ImportError` where there is no AES.
    """

    def __init__(
        self, secrets: "list[bytes]", purpose: str, name: str, max_bytes: int
    ) -> None:
        self._keys = [_derive_keys(secret, purpose, name) for secret in secrets]
        # Allocated once: a fragmented heap may have only one free block of this size.
        self._buffer = memoryview(bytearray(max_bytes))
        self._block = bytearray(_BLOCK_BYTES)
        self._encrypted_header = bytearray(HEADER_BYTES)

    def seal(self, header: bytes, body: bytes, more: bytes = b"") -> bytes:
        """`more` follows `body`, so that a large part need not be joined to a small one.

        The IV comes from `header`, so no two bodies may ever have the same one.
        """
        pads, encrypt, _ = self._keys[0]
        buffer, more_at = self._buffer, HEADER_BYTES + len(body)
        end = more_at + len(more)
        tag_at = end + _BLOCK_BYTES - end % _BLOCK_BYTES
        if len(header) != HEADER_BYTES or tag_at + TAG_BYTES > len(buffer):
            raise ValueError("a header of the wrong size, or too large a body")
        buffer[:HEADER_BYTES] = header
        buffer[HEADER_BYTES:more_at] = body
        buffer[more_at:end] = more
        buffer[end:tag_at] = bytes((tag_at - end,)) * (tag_at - end)
        # The IV is the last block of zeros and the header, encrypted. A cipher cannot be
        # reset, and a new one is slow. But CBC XORs its last output into its next input,
        # so feeding that output back encrypts zeros, whatever went before.
        block, blocks = self._block, buffer[HEADER_BYTES:tag_at]
        encrypt(block, block)
        encrypt(block, block)
        encrypt(header, self._encrypted_header)
        encrypt(blocks, blocks)
        end = tag_at + TAG_BYTES
        buffer[tag_at:end] = hmac(pads, buffer[:tag_at])[:TAG_BYTES]
        return bytes(buffer[:end])

    def unseal(self, sealed: bytes) -> "memoryview | None":
        """The body, which the next `seal` or `unseal` overwrites. None, with nothing
        decrypted, if the tag is wrong."""
        keys = self._keys_of(sealed)
        if keys is None:
            return None
        _, encrypt, decrypt = keys
        buffer, size = self._buffer, len(sealed) - HEADER_BYTES - TAG_BYTES
        if 0 < size <= len(buffer) and not size % _BLOCK_BYTES:
            block, view = self._block, memoryview(sealed)
            encrypt(block, block)  # The IV, as in `seal`.
            encrypt(block, block)
            encrypt(view[:HEADER_BYTES], self._encrypted_header)
            decrypt(self._encrypted_header, buffer)  # Only to make its end the IV.
            decrypt(view[HEADER_BYTES:-TAG_BYTES], buffer)
            # Only the padding's last byte is read, so a later release can use the rest.
            padding = buffer[size - 1]
            if 0 < padding <= size:
                return buffer[: size - padding]
        raise ValueError("a sealed body has the wrong length")

    def sign(self, head: bytes, body: bytes = b"") -> bytes:
        """`head`, `body` and their tag. Nothing is encrypted."""
        pads, _, _ = self._keys[0]
        signed = head + body
        return signed + hmac(pads, signed)[:TAG_BYTES]

    def is_genuine(self, signed: bytes) -> bool:
        """Whether something that was signed or sealed ends with the right tag."""
        return self._keys_of(signed) is not None

    def _keys_of(self, signed: bytes) -> "Keys | None":
        if len(signed) >= TAG_BYTES:
            content, tag = memoryview(signed)[:-TAG_BYTES], signed[-TAG_BYTES:]
            for keys in self._keys:
                if _is_same_tag(hmac(keys[0], content), tag):
                    return keys
        return None


def _derive_keys(secret: bytes, purpose: str, name: str) -> "Keys":
    pads, label = hmac_pads(secret), "perdure " + purpose
    tag_key = hmac(pads, (label + ":" + name).encode())
    cipher_key = hmac(pads, (label + " cipher:" + name).encode())[:_BLOCK_BYTES]
    encrypt, decrypt = aes_cbc(cipher_key, bytes(_BLOCK_BYTES))
    return hmac_pads(tag_key), encrypt, decrypt


def _is_same_tag(digest: bytes, tag: bytes) -> bool:
    """Every byte is compared, so the time taken does not tell how many matched."""
    if MICROPYTHON:
        difference = 0
        for at in range(TAG_BYTES):
            difference |= digest[at] ^ tag[at]
        return not difference
    else:
        return bool(compare_digest(digest[:TAG_BYTES], tag))


def hmac_pads(key: bytes) -> "Pads":
    """The part of HMAC-SHA256 (RFC 2104) that depends only on the key."""
    if len(key) > 64:
        key = sha256(key).digest()
    key += bytes(64 - len(key))
    inner, outer = bytearray(key), bytearray(key)
    for at in range(64):
        inner[at] ^= 0x36
        outer[at] ^= 0x5C
    return bytes(inner), bytes(outer)


def hmac(pads: "Pads", data: "bytes | memoryview") -> bytes:
    inner_pad, outer_pad = pads
    inner, outer = sha256(inner_pad), sha256(outer_pad)
    inner.update(data)
    outer.update(inner.digest())
    digest: bytes = outer.digest()
    return digest


def aes_cbc(key: bytes, iv: bytes) -> "tuple[Cbc, Cbc]":
    """Functions that encrypt and that decrypt. Each call goes on from the last."""
    # Imported here, so that only an app that encrypts needs either.
    if MICROPYTHON:
        from cryptolib import aes  # type: ignore[import-not-found,unused-ignore]

        return aes(key, _MODE_CBC, iv).encrypt, aes(key, _MODE_CBC, iv).decrypt
    else:
        from cryptography.hazmat.primitives import ciphers  # type: ignore[import-not-found,unused-ignore]

        def in_place(context: "Any") -> "Cbc":
            def update(blocks: "Any", output: "Any") -> None:
                output[: len(blocks)] = context.update(blocks)

            return update

        cipher = ciphers.Cipher(ciphers.algorithms.AES(key), ciphers.modes.CBC(iv))
        return in_place(cipher.encryptor()), in_place(cipher.decryptor())
