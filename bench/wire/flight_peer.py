"""Arrow Flight: a server that slices with NumPy and streams 1 MiB batches, and its client."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from kernels.cases import Array, SliceCase
from pyarrow import flight

BATCH_BYTES = 1 << 20


class Server(flight.FlightServerBase):
    """Keeps its file mapped and its scratch memory touched, and copies no contiguous slice."""

    def __init__(self, directory: Path) -> None:
        super().__init__("grpc://127.0.0.1:0")
        self.directory = directory
        self.mapped: dict[str, Array] = {}
        self.scratch = np.ones(256 << 20, np.uint8)

    def do_get(self, _context: Any, ticket: Any) -> Any:
        name, index = json.loads(ticket.ticket)
        if name not in self.mapped:
            self.mapped = {name: np.load(self.directory / f"{name}.npy", mmap_mode="r")}
        source = self.mapped[name]
        result = source[SliceCase(name, str(source.dtype), source.shape, index).terms]
        if not result.flags.c_contiguous:
            dense = self.scratch[: result.nbytes].view(result.dtype).reshape(result.shape)
            np.copyto(dense, result)
            result = dense
        table = pa.table([pa.array(result.reshape(-1).view(np.uint8))], ["bytes"])
        return flight.RecordBatchStream(pa.Table.from_batches(table.to_batches(BATCH_BYTES)))


class Client:
    def __init__(self, address: str) -> None:
        self.connection = flight.connect(f"grpc://{address}")

    def read(self, name: str, index: str, out: Array) -> None:
        at = 0
        for chunk in self.connection.do_get(flight.Ticket(json.dumps([name, index]))):
            data = chunk.data.column(0).to_numpy()
            out[at : at + len(data)] = data
            at += len(data)


if __name__ == "__main__":
    server = Server(Path(sys.argv[1]))
    print(f"listening on 127.0.0.1:{server.port}", flush=True)
    server.serve()
