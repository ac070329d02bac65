"""The client that anyone can generate from the .proto files, with default settings."""

import importlib
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import partial

import grpc
import ml_dtypes
import numpy as np
from google.rpc import error_details_pb2
from grpc_status import rpc_status
from programs import ROOT

with tempfile.TemporaryDirectory() as _folder:
    _protoc = [sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={ROOT / 'proto'}"]
    _outputs = [f"--python_out={_folder}", f"--grpc_python_out={_folder}"]
    subprocess.run([*_protoc, *_outputs, *ROOT.glob("proto/tensorslice/v1/*.proto")], check=True)
    sys.path.insert(0, _folder)
    tensor_pb, operation_pb, compute_pb, store_pb, local_pb, _compute_grpc, _store_grpc = (
        importlib.import_module(f"tensorslice.v1.{name}")
        for name in (
            "tensor_pb2",
            "operation_pb2",
            "compute_pb2",
            "store_pb2",
            "local_pb2",
            "compute_pb2_grpc",
            "store_pb2_grpc",
        )
    )
    sys.path.remove(_folder)


def dtype_of(data_type):
    name = tensor_pb.DataType.Name(data_type).removeprefix("DATA_TYPE_").lower()
    return np.dtype(getattr(ml_dtypes, name, name))


# The types of single numbers.
DTYPES = [dtype_of(number) for number in range(1, tensor_pb.DATA_TYPE_FLOAT4_E2M1FN_X2)]


def data_type_of(dtype):
    return tensor_pb.DataType.Value("DATA_TYPE_" + np.dtype(dtype).name.upper())


def spec(dtype, shape):
    return tensor_pb.TensorSpec(data_type=data_type_of(dtype), shape=shape)


def inline(array):
    """A source that carries `array`."""
    fields = {"data_type": data_type_of(array.dtype), "shape": array.shape, "data": array.tobytes()}
    return compute_pb.Source(tensor=fields)


def stored(name, version=""):
    return compute_pb.Source(stored={"name": name, "version": version})


def described(dtype, shape):
    """A source that is a type and a shape alone."""
    return compute_pb.Source(spec=spec(dtype, shape))


def index(terms, source=0):
    """An operation from text, or from a tuple as Python would pass it to __getitem__."""
    if isinstance(terms, str):
        return operation_pb.Operation(source=source, index_text=terms)

    def encode(term):
        if isinstance(term, slice):
            return {"slice": {"start": term.start, "stop": term.stop, "step": term.step}}
        if isinstance(term, list):
            return {"list": {"positions": term}}
        if term is None:
            return {"new_axis": {}}
        return {"ellipsis": {}} if term is ... else {"position": term}

    return operation_pb.Operation(source=source, index={"terms": [encode(term) for term in terms]})


def arange(start, limit, delta, dtype, like="numpy"):
    def scalar(value):
        if isinstance(value, float):
            return {"float_value": value}
        return {"int_value": value} if value < 2**63 else {"uint_value": value}

    fields = {"start": scalar(start), "limit": scalar(limit), "delta": scalar(delta)}
    fields |= {"data_type": data_type_of(dtype), "like": "FRAMEWORK_" + like.upper()}
    return operation_pb.Operation(range=fields)


def batch(sources, operations):
    return compute_pb.Batch(sources=sources, operations=operations)


def to_array(description, data):
    return np.frombuffer(data, dtype_of(description.data_type)).reshape(description.shape)


def collect(replies):
    """The arrays of a Stream or an Exchange."""
    specs, data = [], bytearray()
    for reply in replies:
        specs += reply.manifest.results
        if reply.HasField("chunk"):
            assert reply.chunk.offset == len(data)
            data += reply.chunk.data
    arrays, rest = [], memoryview(data)
    for one in specs:
        size = dtype_of(one.data_type).itemsize * int(np.prod(one.shape))
        arrays.append(to_array(one, rest[:size]))
        rest = rest[size:]
    assert len(rest) == 0
    return arrays


def pieces(data, size):
    return (data[at : at + size] for at in range(0, len(data), size))


class Client:
    def __init__(self, address, options=None, credentials=None, token=None):
        if credentials:
            self.channel = grpc.secure_channel(address, credentials, options)
        else:
            self.channel = grpc.insecure_channel(address, options)
        self.compute = _compute_grpc.ComputeServiceStub(self.channel)
        self.store = _store_grpc.StoreServiceStub(self.channel)
        if token:
            metadata = [("authorization", f"Bearer {token}")]
            for stub in (self.compute, self.store):
                for name, method in list(vars(stub).items()):
                    setattr(stub, name, partial(method, metadata=metadata))

    def run(self, sources, operations):
        reply = self.compute.Run(compute_pb.RunRequest(batch=batch(sources, operations)))
        return [to_array(result, result.data) for result in reply.results]

    def open_stream(self, sources, operations, offset=0, **options):
        request = compute_pb.StreamRequest(batch=batch(sources, operations), offset=offset)
        return self.compute.Stream(request, **options)

    def stream(self, sources, operations):
        return collect(self.open_stream(sources, operations))

    def exchange(self, sources, operations, data, piece_bytes=1 << 20):
        messages = [compute_pb.ExchangeRequest(batch=batch(sources, operations))]
        messages += [compute_pb.ExchangeRequest(data=piece) for piece in pieces(data, piece_bytes)]
        return collect(self.compute.Exchange(iter(messages)))

    def validate(self, sources, operations):
        request = compute_pb.ValidateRequest(batch=batch(sources, operations))
        return self.compute.Validate(request).manifest


@dataclass
class Refusal:
    code: str
    text: str
    reason: str | None = None
    operation: int | None = None
    source: int | None = None
    retry_seconds: float | None = None
    index: int | None = None
    axis: int | None = None
    entry: int | None = None


def refusal(call, *arguments):
    """Makes a call that must fail, and reads its error as Google's libraries do."""
    try:
        call(*arguments)
    except grpc.RpcError as error:
        found = Refusal(error.code().name, error.details())
        if status := rpc_status.from_call(error):
            info = error_details_pb2.ErrorInfo()
            assert status.details[0].Unpack(info) and info.domain == "tensorslice"
            found.reason = info.reason
            for key, position in info.metadata.items():
                setattr(found, key, int(position))
            retry = error_details_pb2.RetryInfo()
            if status.details[-1].Unpack(retry):
                found.retry_seconds = retry.retry_delay.ToTimedelta().total_seconds()
        return found
    raise AssertionError("the call succeeded")


def assert_same(actual, expected):
    """Equal in type, shape and every bit."""
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def random_array(rng, dtype, shape):
    """Every bit pattern, NaNs included, so that nothing but a plain copy preserves it."""
    dtype = np.dtype(dtype)
    count = int(np.prod(shape)) * dtype.itemsize
    data = rng.integers(0, 2 if dtype == np.bool_ else 256, count, np.uint8)
    return data.view(dtype).reshape(shape)
