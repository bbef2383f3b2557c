"""A throwaway certificate authority, and a certificate for localhost and 127.0.0.1."""

import subprocess
from collections.abc import Sequence
from pathlib import Path


class Certificates:
    """`names` are more that the certificate is for, such as "DNS:broker.test"."""

    def __init__(self, folder: Path, names: Sequence[str] = ()) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.ca = folder / "ca.pem"
        self.ca_der = folder / "ca.der"  # boards may lack a PEM parser
        self.certificate = folder / "server.pem"
        self.key = folder / "server.key"
        all_names = ",".join(["DNS:localhost", "IP:127.0.0.1", *names])
        new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30"
        for arguments in (
            f"{new} -subj /CN=perdure-test -keyout ca.key -out ca.pem"
            " -addext keyUsage=critical,keyCertSign",
            f"{new} -subj /CN=localhost -keyout server.key -out server.pem"
            " -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
            f" -addext subjectAltName={all_names}",
            "x509 -in ca.pem -outform DER -out ca.der",
        ):
            openssl = ["openssl", *arguments.split()]
            subprocess.run(openssl, cwd=folder, check=True, capture_output=True)
