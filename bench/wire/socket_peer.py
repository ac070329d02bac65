"""A bare TCP socket. Each transfer is a few system calls, so Python costs it nothing."""

import socket
import sys
from pathlib import Path

import numpy as np
from kernels.cases import Array

READ, UPLOAD = b"r", b"u"


def receive(connection: socket.socket, out: Array) -> None:
    rest = out.data
    while rest:
        count = connection.recv_into(rest, 0, socket.MSG_WAITALL)
        if count == 0:
            raise ConnectionError("the socket closed early")
        rest = rest[count:]


def serve(path: Path) -> None:
    """Sends the mapped file's bytes, or takes as many into memory that is already touched."""
    data = np.load(path, mmap_mode="r").reshape(-1).view(np.uint8)
    landing = np.ones_like(data, subok=False)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(f"listening on 127.0.0.1:{listener.getsockname()[1]}", flush=True)
        connection, _ = listener.accept()
    while order := connection.recv(1):
        if order == READ:
            connection.sendall(data.data)
        else:
            receive(connection, landing)
            connection.sendall(landing[-1:].data)


class Client:
    def __init__(self, address: str) -> None:
        host, port = address.split(":")
        self.connection = socket.create_connection((host, int(port)))

    def read(self, out: Array) -> None:
        self.connection.sendall(READ)
        receive(self.connection, out)

    def upload(self, data: Array) -> None:
        self.connection.sendall(UPLOAD)
        self.connection.sendall(data.data)
        if self.connection.recv(1) != data[-1:].tobytes():
            raise ConnectionError("the upload did not arrive")


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
