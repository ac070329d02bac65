"""Token files, headerless files, and the Hugging Face cache."""

import json
import struct

import numpy as np
import programs
import pytest
from command import assert_fails, output_of
from safetensors.numpy import save_file
from served import assert_same, assert_says, counting

TOKENS = counting((1000,), "uint16")


def write_llm_c(path, magic, version, tokens):
    header = np.zeros(256, np.int32)
    header[:3] = magic, version, len(tokens)
    path.write_bytes(header.tobytes() + tokens.tobytes())


def write_megatron(stem, code, tokens, lengths):
    pointers = (np.cumsum(lengths) - lengths) * tokens.itemsize
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, len(lengths), 2)
    parts = [np.int32(lengths), np.int64(pointers), np.int64([0, len(lengths)])]
    stem.with_suffix(".idx").write_bytes(header + b"".join(part.tobytes() for part in parts))
    tokens.tofile(stem.with_suffix(".bin"))


def test_token_files_say_their_own_type(serve, tmp_path):
    write_llm_c(tmp_path / "gpt2.bin", 20240520, 1, TOKENS)
    write_llm_c(tmp_path / "llama.bin", 20240801, 7, TOKENS.astype("uint32"))
    write_megatron(tmp_path / "pile", 4, TOKENS.astype("int32"), [400, 600])
    served = serve()
    assert served.names() == [
        "gpt2",
        "llama",
        "pile",
        "pile/documents",
        "pile/lengths",
        "pile/pointers",
    ]
    assert served.reasons() == {}
    for name, dtype in {"gpt2": "uint16", "llama": "uint32", "pile": "int32"}.items():
        assert_same(served[name][5:900:7], TOKENS[5:900:7].astype(dtype))
        assert output_of(served.command("slice", f"@{tmp_path}/{name}.bin", "-2:")) == "[998 999]\n"
    assert served["pile/lengths"].read().tolist() == [400, 600]


def test_token_files_that_are_cut_short(serve, tmp_path):
    write_llm_c(tmp_path / "a.bin", 20240520, 1, TOKENS)
    write_megatron(tmp_path / "b", 8, TOKENS, [1000])
    write_megatron(tmp_path / "c", 8, TOKENS, [1000])
    for name in ("a.bin", "b.bin"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-2])
    (tmp_path / "c.bin").unlink()
    (tmp_path / "d.bin").write_bytes((tmp_path / "a.bin").read_bytes()[:5])
    served = serve()
    assert_says(served.refusal("a"), "a.bin", "cut short")
    assert_says(served.refusal("b"), "b.idx", "(1000,)", "b.bin", "1998 bytes")
    assert_says(served.refusal("d"), "d.bin", "cut short")
    assert_says(served.refusal("c"), "c.bin", "missing")


def test_an_undeclared_file_names_the_flag(serve, tmp_path):
    TOKENS.tofile(tmp_path / "train.bin")
    served = serve()
    assert [tensor.name for tensor in served.client.list()] == []
    assert list(served.reasons()) == ["train.bin"]
    assert_says(served.reasons()["train.bin"], "UNSUPPORTED_FORMAT", "--raw")
    assert_says(served.refusal("train"), "NOT_FOUND", "--raw")
    assert_fails(served.command("slice", f"@{tmp_path}/train.bin", "0"), "--raw")
    assert (
        output_of(served.command("slice", f"@{tmp_path}/train.bin", "--raw", "u2:-1,4", "1"))
        == "[4 5 6 7]\n"
    )


@pytest.mark.parametrize(
    ("declaration", "expected"),
    [
        ("*.bin=uint16", TOKENS),
        ("d/train.bin=UINT16:-1,4", TOKENS.reshape(-1, 4)),
        ("**/*.BIN = u2:(2, -1):8", TOKENS[4:].reshape(2, -1)),
        ("./d/*=>i2:10x100", TOKENS.view(">i2").reshape(10, 100)),
        ("train.*=uint16::1998", TOKENS[-1:]),
    ],
)
def test_a_declared_file(serve, tmp_path, declaration, expected):
    (tmp_path / "d").mkdir()
    TOKENS.tofile(tmp_path / "d/train.bin")
    np.save(tmp_path / "d/other.npy", TOKENS[:3])
    served = serve("--raw", "none=uint8", "--raw", declaration)
    assert served.names() == ["d/other", "d/train"]
    assert_same(served["d/train"].read(), expected)
    assert_same(served["d/other"].read(), TOKENS[:3])


def test_a_glob_with_a_slash_is_for_the_whole_path(serve, tmp_path):
    for path in ("t.bin", "a/t.bin", "a/b/c/u.bin", "c/u.bin"):
        (tmp_path / path).parent.mkdir(exist_ok=True, parents=True)
        TOKENS.tofile(tmp_path / path)
    served = serve("--raw=./t.bin=uint8", "--raw=**/c/*.bin=uint32", "--raw=*.bin=uint16")
    assert [served[name].itemsize for name in ("t", "a/t", "a/b/c/u", "c/u")] == [1, 2, 4, 4]


def test_a_declaration_that_does_not_fit_its_file(serve, tmp_path):
    TOKENS.tofile(tmp_path / "a.dat")
    served = serve(env={"TENSORSLICE_RAW": "b.dat=uint8;*.dat=uint16:-1,3"})
    assert_says(served.refusal("a"), "a.dat", "--raw", "(-1, 3)", "2000 bytes")


@pytest.mark.parametrize(
    ("declaration", "cause"),
    [
        ("uint16", "GLOB=TYPE"),
        ("*=u16", "unknown type"),
        ("*=u2:-1,-1", "only one"),
        ("*=u2:a", "no shape"),
        ("*=u2::-4", "no offset"),
    ],
)
def test_a_malformed_declaration_stops_the_server(declaration, cause):
    done = programs.run("tensorslice-server", "--raw", declaration)
    assert done.returncode == 2
    assert_says(done.stderr, "--raw", cause)


def add_revision(repository, revision, value):
    """Lays it out as huggingface_hub does, with links into blobs."""
    for folder in ("blobs", "refs", f"snapshots/{revision}"):
        (repository / folder).mkdir(parents=True, exist_ok=True)
    save_file({"w": np.full(2, value)}, repository / f"blobs/{revision}0")
    (repository / f"blobs/{revision}1").write_text(
        json.dumps({"weight_map": {"w": "model-1.safetensors"}})
    )
    for blob, name in enumerate(["model-1.safetensors", "model.safetensors.index.json"]):
        (repository / f"snapshots/{revision}/{name}").symlink_to(f"../../blobs/{revision}{blob}")
    (repository / "refs/main").write_text(revision)


def test_the_hub_cache_is_served_at_its_main_revisions(serve, tmp_path):
    add_revision(tmp_path / "models--org--a", "f0", 1)
    add_revision(tmp_path / "models--org--b", "f1", 2)
    add_revision(tmp_path / "models--gpt2", "f2", 3)
    add_revision(tmp_path / "datasets--org--a", "f3", 4)
    (tmp_path / "models--gpt2/refs/main").write_bytes(b"f2\r\n")
    served = serve()
    short = ["org/a/model/w", "org/b/model/w", "gpt2/model/w", "datasets/org/a/model/w"]
    assert [served[name][0] for name in short] == [1, 2, 3, 4]
    assert [name for name in served.names() if "snapshots" not in name] == sorted(short)
    assert served.names("org/b") == ["org/b/model/w"] and served.reasons() == {}

    add_revision(tmp_path / "models--org--a", "e0", 5)
    assert served["org/a/model/w"][0] == 5
    assert served["models--org--a/snapshots/f0/model/w"][0] == 1
    (tmp_path / "models--org--a/refs/main").write_text("../../models--gpt2")
    assert_says(served.refusal("org/a/model/w"), "refs/main", "no revision")
