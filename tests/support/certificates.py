"""Certificate authorities and what they sign, made by the openssl command."""

import subprocess
from pathlib import Path
from typing import NamedTuple

P256 = "ec -pkeyopt ec_paramgen_curve:P-256"


class Pair(NamedTuple):
    """Paths of PEM files."""

    certificate: Path
    key: Path


def _make(folder, name, *options, key=P256):
    pair = Pair(folder / f"{name}.crt", folder / f"{name}.key")
    command = ["openssl", "req", "-x509", "-newkey", *key.split()]
    command += ["-noenc", "-days", "2", "-subj", f"/CN={name}"]
    command += ["-out", pair.certificate, "-keyout", pair.key, *options]
    subprocess.run(command, check=True, capture_output=True)
    return pair


class Authority:
    def __init__(self, folder, name="authority"):
        self._folder = Path(folder)
        self.certificate, self._key = _make(self._folder, name)

    def issue(self, name, hosts="DNS:localhost,IP:127.0.0.1", key=P256):
        """A pair that suits a server on loopback, or a client."""
        options = ["-CA", self.certificate, "-CAkey", self._key]
        options += ["-addext", f"subjectAltName={hosts}", "-addext", "basicConstraints=CA:FALSE"]
        return _make(self._folder, name, *options, key=key)
