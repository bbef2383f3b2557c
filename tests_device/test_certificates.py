from binascii import b2a_base64

from perdure._io.certificates import certificates_in
from support.checks import raises

# Only the outer sequence matters here. Real certificates meet real servers elsewhere.
FIRST = b"\x30\x82\x01\x00" + bytes(range(256))
SECOND = b"\x30\x81\x80" + bytes(128)


def pem(der, label=b"CERTIFICATE"):
    lines = [b2a_base64(der[at : at + 48]) for at in range(0, len(der), 48)]
    body = b"".join(lines)
    return (
        b"-----BEGIN " + label + b"-----\n" + body + b"-----END " + label + b"-----\n"
    )


BUNDLE = pem(FIRST) + pem(SECOND)


def test_a_bundle_gives_the_same_certificates_however_it_was_saved():
    for saved in (
        BUNDLE,
        BUNDLE.decode(),
        BUNDLE.rstrip(),
        b"\xef\xbb\xbf" + BUNDLE.replace(b"\n", b"\r\n"),
        b"\xff\xfe" + b"".join([bytes([byte, 0]) for byte in BUNDLE]),
        b"\xfe\xff" + b"".join([bytes([0, byte]) for byte in BUNDLE]),
        BUNDLE.replace(b"\n", b"\n    "),
        BUNDLE.replace(b"\n", b""),
        b"0 s:CN=F\xc5\x91\n-------\n"
        + pem(FIRST)
        + b"subject=\xe9\n"
        + pem(SECOND)
        + b"x",
        pem(b"secret", b"PRIVATE KEY") + BUNDLE,
        pem(FIRST + b"trust", b"TRUSTED CERTIFICATE") + pem(SECOND),
        FIRST + SECOND,
        FIRST + SECOND + b"\r\n",
    ):
        assert certificates_in(saved) == [FIRST, SECOND]


def test_what_is_wrong_with_a_file_is_named():
    for saved, cause in (
        (b"", "is empty"),
        (b"<html>404</html>", "not a certificate (PEM or DER)"),
        (FIRST[:-1], "not a certificate (PEM or DER)"),
        (pem(FIRST, b"EC PRIVATE KEY"), "is a 'EC PRIVATE KEY', not a certificate"),
        (
            pem(FIRST, b"CERTIFICATE REQUEST"),
            "'CERTIFICATE REQUEST', not a certificate",
        ),
        (BUNDLE[:-40], "cut off or damaged in certificate 2"),
        (BUNDLE[:100] + BUNDLE[165:], "cut off or damaged in certificate 1"),
        (BUNDLE[:100] + BUNDLE[101:], "cut off or damaged in certificate 1"),
    ):
        with raises(ValueError, cause):
            certificates_in(saved)
