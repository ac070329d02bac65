"""The servers, their clients and their data, all on loopback and in memory."""

import functools
import secrets
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from common.programs import Order, Programs
from kernels.cases import SliceCase

from . import flight_peer, socket_peer

BULK = SliceCase("bulk", "float32", (131072, 512), "...")


class Rig(Programs):
    def __init__(self, stack: ExitStack, programs: Path, unix: bool) -> None:
        super().__init__(stack, programs, BULK.source_bytes)
        self.bulk = self.store(BULK)
        self.address = self.serve_tensors(f"unix:{self.data}/socket" if unix else "127.0.0.1:0")
        self.order = self.drive(self.address)
        python = (sys.executable, "-m")
        self.flight = flight_peer.Client(self.serve(*python, flight_peer.__name__, self.data))
        self.socket = socket_peer.Client(
            self.serve(*python, socket_peer.__name__, self.path_of(BULK))
        )

    @functools.cached_property
    def certificate_and_key(self) -> tuple[Path, Path]:
        certificate, key = self.data / "crt", self.data / "key"
        make = ["openssl", "req", "-x509", "-noenc", "-subj", "/CN=bench"]
        make += ["-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run(
            [*make, "-out", certificate, "-keyout", key], check=True, capture_output=True
        )
        return certificate, key

    def drive_secured(self) -> Order:
        """Starts a second server, with TLS and a token, and a driver for it."""
        (certificate, key), tokens = self.certificate_and_key, self.data / "tokens"
        token = secrets.token_hex()
        tokens.write_text(f"{token} read-only")
        flags = ("--tls-cert", certificate, "--tls-key", key, "--token-file", tokens)
        return self.drive(self.serve_tensors("127.0.0.1:0", *flags), certificate.read_text(), token)

    def secured_socket(self) -> socket_peer.Client:
        files = self.certificate_and_key
        address = self.serve(sys.executable, "-m", socket_peer.__name__, self.path_of(BULK), *files)
        return socket_peer.Client(address, files[0])
