"""The local transport's frames, from docs/local.md, with none of the clients' code."""

import fcntl
import os
import socket
import struct

MESSAGE, CALL, LAST_MESSAGE, MEMORY, RANGE, ASK, HEARTBEAT, END, PLACED, CLOSING = range(1, 11)


def frame(kind, body=b""):
    return struct.pack("<II", len(body), kind) + body


def read_frame(connection):
    """The kind and the body, or None once the connection has ended."""
    try:
        header = _read(connection, 8)
        size, kind = struct.unpack("<II", header)
        return kind, _read(connection, size)
    except ConnectionError:
        return None


def _read(connection, size):
    data = b""
    while len(data) < size:
        if not (more := connection.recv(size - len(data))):
            raise ConnectionResetError
        data += more
    return data


def connect(address):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(30)
    connection.connect(address.removeprefix("local:"))
    return connection


def memfd(size, seals=fcntl.F_SEAL_SHRINK):
    descriptor = os.memfd_create("test", os.MFD_ALLOW_SEALING)
    os.ftruncate(descriptor, size)
    fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, seals)
    return descriptor
