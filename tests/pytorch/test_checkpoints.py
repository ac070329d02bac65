"""What torch.save writes. scripts/test-pytorch runs these, where PyTorch is installed."""

import argparse
import collections
import json
import os
import pickle
import zipfile
from random import Random

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch
from chains import random_chain
from command import assert_fails, output_of
from saving import rezip
from served import assert_same, assert_says

X = torch.arange(60.0).reshape(3, 4, 5)
C = torch.complex(X, -X / 2)
VIEWS = {
    "turned": X.permute(2, 0, 1),
    "stepped": X[..., ::3],
    "expanded": X[:, :1].expand(3, 6, 5),
    "offset": X[1:, 2],
    "fortran": X[1].T,
    "diagonal": X[0].diagonal(),
    "overlapping": X.flatten().unfold(0, 7, 2),
    "scalar": X[2, 3, 4],
    "empty": X[3:],
    "conjugate": C.conj()[:, ::2],
    "negative": C.clone().conj().imag,
    "parameter": torch.nn.Parameter(X + 1),
}
TYPES = [
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
]
TYPES += ["bfloat16", "float64", "complex128", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"]
TYPES += ["float8_e5m2fnuz", "float8_e8m0fnu", "float4_e2m1fn_x2"]


def array_of(tensor):
    return tensor.detach().resolve_conj().resolve_neg().numpy()


def test_tensors_are_named_by_the_way_to_them(serve, tmp_path, save):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2))
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.5)
    model(torch.ones(3)).sum().backward()
    optimizer.step()
    run = {"model": model[0].state_dict(), "optimizer": optimizer.state_dict(), "list": [1.5, X]}
    run["again"] = run
    save(
        {
            "step": 12,
            "args": argparse.Namespace(lr=0.1, big=2**70),
            "run": run,
            "noise": np.ones(5000),
        },
        tmp_path / "c.pt",
    )
    save(X, tmp_path / "bare.pth")
    save(model, tmp_path / "whole.CKPT")
    served = serve()
    momenta = [f"c/run/optimizer/state/{i}/momentum_buffer" for i in range(2)]
    assert served.names() == [
        "bare",
        "c/run/list/1",
        "c/run/model/bias",
        "c/run/model/weight",
        *momenta,
        "whole/0/bias",
        "whole/0/weight",
    ]
    assert served.reasons() == {}
    for name, tensor in {
        "bare": X,
        "c/run/model/weight": model[0].weight,
        "whole/0/bias": model[0].bias,
    }.items():
        assert_same(served[name].read(), array_of(tensor))
    assert_says(served.refusal("c"), "NOT_FOUND", "c/run/list/1")
    assert (
        output_of(served.command("slice", f"@{tmp_path}/bare.pth", "1, 1"))
        == f"{X.numpy()[1, 1]}\n"
    )
    assert_fails(served.command("slice", f"@{tmp_path}/c.pt", "0"), "--key", "run/model/bias")


@pytest.mark.parametrize("mode", ["map", "pread"])
def test_saved_views_come_out_in_their_logical_order(serve, tmp_path, save, mode):
    save(VIEWS, tmp_path / "v.pt")
    served, chance = serve("--read-mode", mode), Random(0)
    for key, view in VIEWS.items():
        tensor, expected = served.local[f"v/{key}"], array_of(view)
        assert_same(tensor.read(), expected)
        for _ in range(8):
            cut, text, result = random_chain(chance, tensor, expected)
            assert cut.read().tobytes() == result.tobytes(), (key, text)
        if mode == "map":
            output_of(
                served.command(
                    "slice", f"@{tmp_path}/v.pt", "--key", key, "", "-o", tmp_path / ".out"
                )
            )
            assert_same(np.load(tmp_path / ".out"), expected)


def test_every_type_in_checkpoints_and_safetensors(serve, tmp_path, save):
    bits = torch.arange(64, dtype=torch.uint8).reshape(2, 32)
    tensors = {
        name: (bits % 2 if name == "bool" else bits.clone()).view(getattr(torch, name))
        for name in TYPES
    }
    save(tensors, tmp_path / "c.pt")
    safetensors.torch.save_file(
        {name: tensors[name] for name in TYPES[-2:]}, tmp_path / "s.safetensors"
    )
    served = serve()
    for name in [f"c/{name}" for name in TYPES] + [f"s/{name}" for name in TYPES[-2:]]:
        result, tensor = served[name][::-1], tensors[name[2:]]
        assert result.shape == tensor.shape and name[2:] in str(result.dtype)
        assert result.tobytes() == tensor.view(torch.uint8).flip(0).numpy().tobytes()
    assert served["s/float8_e8m0fnu"].dtype == ml_dtypes.float8_e8m0fnu


def test_a_sharded_checkpoint_and_its_safetensors_twin(serve, tmp_path, save):
    shards = {f"pytorch_model-0000{i}-of-00002.bin": {f"h.{i}.w": X + i} for i in (1, 2)}
    for name, shard in shards.items():
        save(shard, tmp_path / name)
    weights = {key: name for name, shard in shards.items() for key in shard}
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": weights}))
    save({"w": X, "only": X}, tmp_path / "model.pt")
    safetensors.torch.save_file({"w": -X}, tmp_path / "model.safetensors")
    served = serve()
    assert served.names() == ["model/only", "model/w", "pytorch_model/h.1.w", "pytorch_model/h.2.w"]
    assert_same(served["pytorch_model/h.2.w"].read(), array_of(X + 2))
    assert_same(served["model/w"].read(), array_of(-X))
    assert list(served.reasons()) == ["model/w"]
    assert_says(served.reasons()["model/w"], "'model.pt'", "gives way to 'model.safetensors'")


class Makes:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_nothing_in_the_pickle_is_run(serve, tmp_path, save):
    save({"trap": Makes(tmp_path / "made"), "w": X}, tmp_path / "c.pt")
    served = serve()
    assert served.names() == ["c/w"]
    output_of(served.command("slice", f"@{tmp_path}/c.pt", "0"))
    assert not (tmp_path / "made").exists()
    torch.load(tmp_path / "c.pt", weights_only=False)
    assert (tmp_path / "made").exists()


def test_other_kinds_of_tensor_are_named_and_their_siblings_served(serve, tmp_path):
    torch.save(
        {"sparse": X.to_sparse(), "meta": X.to("meta"), "half": X.to(torch.complex32), "w": X},
        tmp_path / "c.pt",
    )
    torch.save({"step": 1}, tmp_path / "none.pt")
    (tmp_path / "site.pth").write_text("/some/folder\n")
    served = serve()
    assert served.names() == ["c/w"]
    causes = {
        "c/half": "complex32",
        "c/meta": "meta",
        "c/sparse": "sparse",
        "none.pt": "no tensors",
        "site.pth": "torch.save",
    }
    assert served.reasons().keys() == causes.keys()
    for name, cause in causes.items():
        assert cause in served.reasons()[name]


def test_a_view_outside_its_storage_and_a_big_endian_file(serve, tmp_path):
    torch.save({"inside": X[0], "outside": X[2], "stepped": X[:, 0, 0]}, tmp_path / "c.pt")
    rezip(tmp_path / "c.pt", lambda name, data: data[:160] if "/data/" in name else data)
    torch.save(X[:, 1], tmp_path / "big.pt")
    swapped = {"big/byteorder": b"big", "big/data/0": X.numpy().astype(">f4").tobytes()}
    rezip(tmp_path / "big.pt", swapped.get)
    served = serve()
    assert served.names() == ["big", "c/inside"]
    for key in ("outside", "stepped"):
        assert_says(served.refusal(f"c/{key}"), "DAMAGED_FILE", "c.pt", "outside its storage")
    assert_same(served["big"].read(), array_of(X[:, 1]))


def test_a_file_that_is_cut_short(serve, tmp_path, save):
    save(collections.OrderedDict(w=X), tmp_path / "c.pt")
    whole = (tmp_path / "c.pt").read_bytes()
    for size in range(40, len(whole), 61):
        (tmp_path / f"{size}.pt").write_bytes(whole[:size])
    served = serve()
    assert served.names() == ["c/w"] and len(served.reasons()) == len(range(40, len(whole), 61))
    for name, reason in served.reasons().items():
        assert_says(reason, "DAMAGED_FILE", name[:-1] + ".pt", "cut short")


def test_pickles_that_nest_or_repeat_without_end(serve, tmp_path):
    barren, fertile = [1], [X]
    for _ in range(60):
        barren, fertile = [barren, barren], [fertile, fertile]
    torch.save({"barren": barren, "w": X}, tmp_path / "barren.pt")
    torch.save(fertile, tmp_path / "fertile.pt")
    for name, data in {
        "deep": b"]" * 100_000 + b"a" * 99_999 + b".",
        "long": b"N" * 40_000_000,
        "bad": pickle.dumps(1)[:-1] + b"\xff",
    }.items():
        with zipfile.ZipFile(tmp_path / f"{name}.pt", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("archive/data.pkl", data)
    served = serve("--memory-limit=64MiB")
    assert_same(served["barren/w"].read(), array_of(X))
    for name, cause in {
        "fertile": "LIMIT_EXCEEDED",
        "deep": "nests",
        "long": "LIMIT_EXCEEDED",
        "bad": "0xff",
    }.items():
        assert_says(served.refusal(f"{name}/w"), f"{name}.pt", cause)


def test_odd_keys_and_named_tuples(serve, tmp_path):
    torch.save({np.int64(1): X, 0: X + 1, "top": X.topk(2)}, tmp_path / "c.pt")
    torch.save(torch.zeros(1).expand(10**8, 10**8), tmp_path / "vast.pt")
    served = serve()
    assert served.names() == ["c/#0", "c/0", "c/top/0/0", "c/top/0/1", "vast"]
    assert_same(served["c/0"].read(), array_of(X + 1))
    assert served["vast"][-1, :2].tolist() == [0, 0]
    assert output_of(served.command("slice", f"@{tmp_path}/vast.pt", "0, 0")) == "0.0\n"
    assert_fails(served.command("put", "copy", tmp_path / "vast.pt"), "TMPDIR")


def test_a_stale_index_gives_way_to_a_checkpoint(serve, tmp_path):
    (tmp_path / "m.safetensors.index.json").write_text('{"weight_map": {"w": "gone.safetensors"}}')
    torch.save({"w": X}, tmp_path / "m.bin")
    assert_same(serve()["m/w"].read(), array_of(X))


@pytest.mark.parametrize(
    "data",
    [
        b"\x8c\x01a" + b"2\x93" * 60 + b".",
        b"\x8e" + (2**26).to_bytes(8, "little") + bytes(2**26) + b".",
    ],
    ids=["a name that doubles", "a long text"],
)
def test_a_small_pickle_that_claims_much_costs_little(serve, tmp_path, data):
    with zipfile.ZipFile(tmp_path / "c.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data.pkl", data)
    assert_says(serve("--memory-limit=64MiB").reasons()["c.pt"], "no tensors")
