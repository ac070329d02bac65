"""Uploads, opened by the safetensors library's PyTorch loader, which has the types NumPy lacks."""

import numpy as np
import programs
import pytest
import safetensors.torch
import torch

DTYPES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float8_e4m3fn", "float8_e5m2", "bfloat16", "float16", "float32", "float64", "complex64"),
]


@pytest.fixture(scope="module")
def upload(tmp_path_factory):
    """Uploads a file with the command, and returns what PyTorch loads from the server's copy."""
    data = tmp_path_factory.mktemp("data")
    with programs.Server("--data", data, "--writable") as server:

        def upload_and_load(path):
            server.command("put", "t", path, "--replace", check=True)
            return safetensors.torch.load_file(data / "t.tensor.safetensors")["tensor"]

        yield upload_and_load


@pytest.mark.parametrize("shape", [(), (0, 2), (3, 5)], ids=str)
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_keeps_its_values(upload, tmp_path, dtype, shape):
    values = torch.arange(1, 1 + int(np.prod(shape))).reshape(shape) * 1.5
    sent = values.to(getattr(torch, dtype))
    safetensors.torch.save_file({"sent": sent}, tmp_path / "sent.safetensors")
    loaded = upload(tmp_path / "sent.safetensors")
    assert (loaded.dtype, loaded.shape) == (sent.dtype, sent.shape)
    assert loaded.tolist() == sent.tolist()


def test_complex128_is_what_view_as_complex_takes(upload, tmp_path):
    sent = np.arange(6).reshape(2, 3) * (1 - 2j)
    np.save(tmp_path / "sent.npy", sent)
    assert torch.equal(torch.view_as_complex(upload(tmp_path / "sent.npy")), torch.from_numpy(sent))
