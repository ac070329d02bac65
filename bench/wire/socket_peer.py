"""A bare TCP socket, with TLS or without. Python costs a plain transfer only a few calls."""

import socket
import ssl
import sys
from pathlib import Path

import numpy as np
from kernels.cases import Array

READ, UPLOAD, UPLOAD_TO_FILE = b"r", b"u", b"f"


def receive(connection: socket.socket, out: Array) -> None:
    rest = out.data
    while rest:
        flags = 0 if isinstance(connection, ssl.SSLSocket) else socket.MSG_WAITALL
        count = connection.recv_into(rest, 0, flags)
        if count == 0:
            raise ConnectionError("the socket closed early")
        rest = rest[count:]


def serve(path: Path, *certificate_and_key: Path) -> None:
    """Sends the mapped file's bytes, or takes as many into memory that is already touched."""
    data = np.load(path, mmap_mode="r").reshape(-1).view(np.uint8)
    landing = np.ones_like(data, subok=False)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(f"listening on 127.0.0.1:{listener.getsockname()[1]}", flush=True)
        connection, _ = listener.accept()
    if certificate_and_key:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate_and_key[0], certificate_and_key[1])
        connection = context.wrap_socket(connection, server_side=True)
    while order := connection.recv(1):
        if order == READ:
            connection.sendall(data.data)
        elif order == UPLOAD_TO_FILE:
            with (copy := path.with_suffix(".copy")).open("wb", buffering=0) as file:
                for _ in range(len(data) >> 20):
                    receive(connection, landing[-(1 << 20) :])
                    file.write(landing[-(1 << 20) :].data)
            connection.sendall(landing[-1:].data)
            copy.unlink()
        else:
            receive(connection, landing)
            connection.sendall(landing[-1:].data)


class Client:
    def __init__(self, address: str, authority: Path | None = None) -> None:
        host, port = address.split(":")
        self.connection = socket.create_connection((host, int(port)))
        if authority:
            context = ssl.create_default_context(cafile=authority)
            self.connection = context.wrap_socket(self.connection, server_hostname=host)

    def read(self, out: Array) -> None:
        self.connection.sendall(READ)
        receive(self.connection, out)

    def upload(self, data: Array, to_file: bool = False) -> None:
        self.connection.sendall(UPLOAD_TO_FILE if to_file else UPLOAD)
        self.connection.sendall(data.data)
        if self.connection.recv(1) != data[-1:].tobytes():
            raise ConnectionError("the upload did not arrive")


if __name__ == "__main__":
    serve(*map(Path, sys.argv[1:]))
