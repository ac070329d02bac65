"""HDF5 files that are damaged, that point elsewhere, or that are being written."""

import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from random import Random

import h5py
import numpy as np
import programs
import pytest
from served import assert_same, assert_says, counting

import tensorslice

ARRAY = counting((6, 8), "f8")


def write_sample(path, **options):
    with h5py.File(path, "w", **options) as file:
        file["flat"], file["g/scale"] = ARRAY, np.arange(6)
        x = file.create_dataset("g/x", data=ARRAY, chunks=(2, 4), compression=1, fletcher32=True)
        x.attrs.update({"units": "K", "range": [0.0, 1.0]})
        file["g/scale"].make_scale()
        x.dims[0].attach_scale(file["g/scale"])


def test_flipped_bytes_harm_nobody_else(serve, tmp_path):
    count = 150 if programs.SANITIZED else 1000
    write_sample(tmp_path / "good.h5")
    chance, good = Random(0), (tmp_path / "good.h5").read_bytes()
    in_use = [at for at in range(len(good)) if any(good[max(at - 4, 0) : at + 4])]
    for i in range(count):
        damaged = bytearray(good)
        for at in chance.sample(in_use, chance.randint(1, 8)):
            damaged[at] = chance.randrange(256)
        (tmp_path / f"bad{i}.h5").write_bytes(damaged)
    served, done = serve(), threading.Event()

    def read_good_copies():
        """Each copy is new to the server, and so takes a worker."""
        copies = 0
        while not done.wait(0.02):
            shutil.copy(tmp_path / "good.h5", tmp_path / f"good{copies}.h5")
            assert_same(served.client.read(f"good{copies}/g/x"), ARRAY)
            copies += 1
        return copies

    def complaints(i):
        for key in ("flat", "g/x"):
            try:
                tensor = served[f"bad{i}/{key}"]
                tensor[(slice(10),) * tensor.ndim]
            except tensorslice.Error as error:
                assert error.reason and f"bad{i}" in str(error), error
                yield str(error)

    with ThreadPoolExecutor(4) as threads:
        bystander = threads.submit(read_good_copies)
        try:
            errors = [
                e for each in threads.map(lambda i: [*complaints(i)], range(count)) for e in each
            ]
        finally:
            done.set()
        assert bystander.result() > 0
    print({word: sum(word in e for e in errors) for word in ("crashed", "no progress", "")})
    assert len(errors) > count // 4


def test_a_listing_of_damaged_files_spoils_no_description(serve, tmp_path):
    """One worker takes a call's files in turn, and what it says of them is cached for all."""
    write_sample(tmp_path / "good.h5")
    chance, good = Random(1), (tmp_path / "good.h5").read_bytes()
    heap = range(start := good.index(b"GCOL"), start + 4096)  # libhdf5 often hangs on damage there.
    in_use = [at for at in range(len(good)) if good[at] and at not in heap]
    for i in range(0, 200, 2):
        damaged = bytearray(good)
        for at in chance.sample(in_use, 4):
            damaged[at] = chance.randrange(256)
        (tmp_path / f"{i:03}.h5").write_bytes(damaged)
        (tmp_path / f"{i + 1:03}.h5").write_bytes(good)
    served = serve()
    blamed = {int(name[:3]) for name in served.reasons()}
    assert len(blamed) > 20 and all(i % 2 == 0 for i in blamed)
    for result in served.client.run([(f"{i:03}/g/x", ...) for i in range(1, 200, 2)]):
        assert_same(result, ARRAY)


def test_no_file_leads_to_another(serve, tmp_path):
    (data := tmp_path / "data").mkdir()
    write_sample(secret := tmp_path / "secret.h5")
    layout = h5py.VirtualLayout(ARRAY.shape, "f8")
    layout[...] = h5py.VirtualSource(str(secret), "flat", ARRAY.shape)
    with h5py.File(data / "f.h5", "w") as file:
        file["link"], file["soft"] = (
            h5py.ExternalLink(str(secret), "/"),
            h5py.SoftLink("/link/flat"),
        )
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("outside", (8,), "u1", external=[(str(secret), 0, 8)])
    served = serve(folder=data)
    assert_says(served.reasons()["f/outside"], "UNSUPPORTED_FORMAT", "other files")
    for name in "link", "soft", "link/flat", "virtual":
        assert_says(served.refusal(f"f/{name}"), "LINK_OUTSIDE_STORE")
    assert served.names() == []


def test_a_damaged_chunk_or_index_is_never_the_fill_value(serve, tmp_path):
    write_sample(tmp_path / "f.h5")
    with h5py.File(tmp_path / "f.h5") as file:
        at = file["g/x"].id.get_chunk_info_by_coord((2, 4)).byte_offset
    good = (tmp_path / "f.h5").read_bytes()
    (tmp_path / "chunk.h5").write_bytes(good[: at + 9] + b"?" + good[at + 10 :])
    (tmp_path / "index.h5").write_bytes(good.replace(b"TREE\1", b"TREX\1"))
    (tmp_path / "short.h5").write_bytes(good[:-1])
    served = serve()
    assert_says(served.refusal("chunk/g/x"), "DAMAGED_FILE", "(1, 1) in 'chunk.h5'", "checksum")
    assert_same(served["chunk/g/x"][:2], ARRAY[:2])
    assert_says(served.refusal("index/g/x"), "DAMAGED_FILE", "'index.h5'", "signature")
    assert_says(served.refusal("short/flat"), "DAMAGED_FILE", "'short.h5'", "truncated")


@pytest.mark.parametrize("mode", ["locked", "swmr"])
def test_a_file_that_a_writer_holds(serve, tmp_path, mode):
    write_sample(tmp_path / "f.h5", libver=("v110", "v110"))
    served = serve()
    assert_same(served["f/g/x"][...], ARRAY)
    script = f"""if True:
        import sys, h5py
        with h5py.File(sys.argv[1], "r+", libver="latest") as file:
            if {mode == "swmr"}:
                file.swmr_mode = True
            file["g/x"][0] = 7
            print(flush=True)
            input()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "f.h5"], **pipes) as writer:
        writer.stdout.readline()
        assert_says(served.refusal("f/g/x"), "'f.h5'", "writer", "closed it")
        writer.communicate(b"\n")
    assert_same(served["f/g/x"][:2, 0], [7.0, 8.0])
