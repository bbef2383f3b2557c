"""The key pair of an app whose boards are managed over the network.

The private half is a file in the app's folder, named for the pair. Earlier pairs stay
there too, for the boards that have yet to be given the new one.
"""

import base64
import hmac
import os
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from perdure.device.settings import Settings
from perdure.management.protocol import EXPONENT, KEY_BYTES
from perdure.management.signature import key_id
from perdure_tools.errors import CommandError

# No file whose name begins with "perdure-" is ever sent to a board.
KEY_FILES = "perdure-key-*.pem"
_MAX_FILE_BYTES = 1 << 16
_loaded: dict[bytes, "Key"] = {}


class Key:
    def __init__(self, private: rsa.RSAPrivateKey) -> None:
        self._private = private
        modulus = private.public_key().public_numbers().n.to_bytes(KEY_BYTES)
        self.public = base64.b64encode(modulus).decode()
        self.id = key_id(self.public)
        numbers = private.private_numbers()
        primes = (numbers.p + numbers.q).to_bytes(KEY_BYTES)
        # The boards get it. It tells nothing of the key, and needs no file of its own.
        digest = hmac.digest(primes, b"perdure fleet secret", "sha256")
        self.fleet_secret = digest.hex().encode()
        self._sealing_key = hmac.digest(primes, b"perdure source seal", "sha256")
        self._pem = private.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )

    @classmethod
    def generate(cls) -> "Key":
        return cls(rsa.generate_private_key(EXPONENT, 8 * KEY_BYTES))

    def path_in(self, folder: Path) -> Path:
        return folder / KEY_FILES.replace("*", self.id.hex())

    def save(self, folder: Path) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        with open(os.open(self.path_in(folder), flags, 0o600), "wb") as file:
            file.write(self._pem)
            file.flush()
            os.fsync(file.fileno())

    def is_in(self, data: bytes) -> bool:
        """Whether a file holds a copy. The first lines would be the public part."""
        return self._pem.splitlines()[12] in data

    def sign(self, content: bytes) -> bytes:
        return self._private.sign(content, padding.PKCS1v15(), hashes.SHA256())

    def seal_of(self, content: bytes) -> str:
        """What no board can make, to be kept on one beside the content."""
        return hmac.digest(self._sealing_key, content, "sha256").hex()

    def decrypt(self, encrypted: bytes) -> bytes:
        """Raises `ValueError` if it was not encrypted for this key."""
        oaep = padding.OAEP(padding.MGF1(hashes.SHA256()), hashes.SHA256(), None)
        return self._private.decrypt(encrypted, oaep)


def key_paths(folder: Path) -> list[Path]:
    return sorted(folder.glob(KEY_FILES))


def keys_in(folder: Path) -> list[Key]:
    return [_read_key(path) for path in key_paths(folder)]


def own_key(folder: Path, settings: Settings) -> Key | None:
    """The private half of the settings' key, if the folder has it."""
    public = (settings.management or {}).get("public_key")
    return next((key for key in keys_in(folder) if key.public == public), None)


def _read_key(path: Path) -> Key:
    with path.open("rb") as file:
        data = file.read(_MAX_FILE_BYTES)
    if data not in _loaded:  # Checking a key takes 50 ms.
        try:
            # Without its zeros, a file that was saved as UTF-16 is ASCII again.
            pem = data.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
            private = serialization.load_pem_private_key(pem, None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            private = None
        if not (
            isinstance(private, rsa.RSAPrivateKey)
            and private.key_size == 8 * KEY_BYTES
            and private.public_key().public_numbers().e == EXPONENT
        ):
            raise CommandError(
                f"{path} is not a key as `perdure keygen` makes it: RSA of 2,048 bits, "
                "in PEM, without a password"
            )
        _loaded[data] = Key(private)
    return _loaded[data]
