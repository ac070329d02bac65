"""Virtual datasets of HDF5, beside h5py."""

import random

import h5py
import numpy as np
import pytest
from chains import random_chain
from served import assert_same, assert_says, counting

import tensorslice


def save(path, array, **options):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=array, **options)


def by_h5py(path, key="v"):
    with h5py.File(path) as file:
        return file[key][...]


def write_virtual(path, shape, dtype, mappings, fill=7, key="v"):
    """A mapping is where to put it, a file, its shape, and what to take."""
    layout = h5py.VirtualLayout(shape, dtype)
    for to, name, source_shape, taken in mappings:
        layout[to] = h5py.VirtualSource(name, "data", source_shape)[taken]
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset(key, layout, fillvalue=fill)


def write_hyperslabs(path, shape, mappings):
    """Each side of a mapping is a shape, and then a start, a count, a stride and a block."""

    def space(lengths, *slab):
        selected = h5py.h5s.create_simple(lengths, (h5py.h5s.UNLIMITED, *lengths[1:]))
        selected.select_hyperslab(*slab)
        return selected

    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_fill_value(np.array(7, "i4"))
    for to, name, taken in mappings:
        properties.set_virtual(space(shape, *to), name.encode(), b"data", space(*taken))
    with h5py.File(path, "w", libver="v110") as file:
        whole = h5py.h5s.create_simple(shape, (h5py.h5s.UNLIMITED, *shape[1:]))
        h5py.h5d.create(file.id, b"v", h5py.h5t.NATIVE_INT32, whole, dcpl=properties)


def stretch(chance, length, count):
    step = chance.randint(1, (length - 1) // (count - 1)) if count > 1 else 1
    start = chance.randint(0, length - 1 - (count - 1) * step)
    return slice(start, start + (count - 1) * step + 1, step)


def test_random_views_of_random_layouts(tmp_path, serve):
    """Where mappings overlap, libhdf5 may leave zeros in place of the fill value."""
    chance, expected = random.Random(0), []
    for case in range(40):
        shape, mappings = tuple(chance.randint(2, 9) for _ in range(chance.randint(1, 3))), []
        covered = np.zeros(shape, bool)
        for number in range(chance.randint(0, 4)):
            counts = tuple(chance.randint(1, length) for length in shape)
            lengths = tuple(count + chance.randint(0, 6) for count in counts)
            dtype, name = (
                chance.choice(["<i2", ">i2", "u1", "f8", "i4"]),
                f"parts/{case}-{number}.h5",
            )
            values = (counting(lengths) * 977 + number).astype(dtype)
            save(tmp_path / name, values, chunks=chance.choice([None, counts]))
            to, taken = (
                tuple(map(stretch, [chance] * 3, sides, counts)) for sides in (shape, lengths)
            )
            mappings.append((to, name, lengths, taken))
            covered[to] = True
        write_virtual(
            path := tmp_path / f"{case}.h5", shape, chance.choice(["i2", "f4", "u1"]), mappings
        )
        expected.append(np.where(covered, by_h5py(path), 7))
    served = serve()
    for case, array in enumerate(expected):
        assert_same((tensor := served[f"{case}/v"])[...], array)
        for _ in range(10):
            view, _, result = random_chain(chance, tensor, array)
            assert_same(view.read(), result)


def test_a_detectors_master_file(tmp_path, serve):
    frames = counting((12, 8, 9), "u2")
    for writer in range(3):
        save(tmp_path / f"data_{writer}.h5", frames[writer::3], chunks=(1, 8, 9), compression=1)
    layout = h5py.VirtualLayout((13, 8, 9), "u4")
    with h5py.File(tmp_path / "master.h5", "w") as file:
        for writer in range(3):
            file[f"entry/data_{writer}"] = h5py.ExternalLink(f"data_{writer}.h5", "data")
            layout[writer:12:3] = h5py.VirtualSource(".", f"/entry/data_{writer}", (4, 8, 9))
        file.create_virtual_dataset("entry/data", layout, fillvalue=2**32 - 1)
        file["entry/data"].attrs.update({"scale_factor": 0.5, "_FillValue": np.uint32(2**32 - 1)})
    served, expected = serve(), by_h5py(tmp_path / "master.h5", "entry/data")
    tensor = served["master/entry/data"]
    assert_same(tensor[...], expected)
    assert_same(tensor[:12], frames.astype("u4"))
    assert "master/entry/data" in served.names()
    decoded = np.where(expected < 2**32 - 1, expected * 0.5, np.nan)
    np.testing.assert_array_equal(tensor.decode()[...], decoded)
    np.testing.assert_array_equal(
        served.client.concat([tensor] * 2)[:, 1], np.tile(decoded[:, 1], (2, 1))
    )

    save(tmp_path / "data_1.h5", frames[:4])
    assert_same(tensor[0], expected[0])
    with pytest.raises(tensorslice.VersionError, match="data_1"):
        tensor[1]
    assert served["master/entry/data"].version != tensor.version
    (tmp_path / "data_2.h5").unlink()
    assert_says(served.refusal("master/entry/data", 0), "DAMAGED_FILE", "data_2.h5", "missing")


def test_other_ranks_blocks_and_nesting(tmp_path, serve):
    save(tmp_path / "s.h5", counting((4, 6)))
    write_virtual(
        tmp_path / "a.h5", (2, 12), "i4", [(np.s_[:], "s.h5", (4, 6), np.s_[:])], key="data"
    )
    write_virtual(tmp_path / "b.h5", (3, 2, 12), ">i8", [(1, "a.h5", (2, 12), np.s_[:])])
    blocks = (0, 1), (2, 2), (3, 5), (2, 3)
    write_hyperslabs(
        tmp_path / "c.h5", (6, 10), [(blocks, "s.h5", ((4, 6), (0, 0), (1, 1), None, (4, 6)))]
    )
    served = serve()
    for name in "bc":
        assert_same(served[f"{name}/v"][...], by_h5py(tmp_path / f"{name}.h5"))


def test_unlimited_mappings_reach_as_far_as_their_sources(tmp_path, serve):
    endless, row = h5py.h5s.UNLIMITED, (1, 3)
    for number, length in enumerate([4, 2, 2]):
        save(tmp_path / f"s{number}.h5", counting((length, 3)) + 100 * number, maxshape=(None, 3))
    in_turn = [
        (((n, 0), (endless, 1), (2, 1), row), f"s{n}.h5", (row, (0, 0), (endless, 1), None, row))
        for n in range(2)
    ]
    write_hyperslabs(tmp_path / "turns.h5", row, in_turn)
    pairs = ((0, 0), (endless, 1), (2, 1), (2, 3)), "s%b.h5", ((2, 3), (0, 0), (1, 1), None, (2, 3))
    write_hyperslabs(tmp_path / "numbered.h5", row, [pairs])
    served = serve()
    for name, length in ("turns", 7), ("numbered", 6):
        assert_same(served[f"{name}/v"][:length], by_h5py(tmp_path / f"{name}.h5"))
        assert len(served[f"{name}/v"]) == length
    (tmp_path / "s1.h5").unlink()
    assert_says(served.refusal("numbered/v"), "'s1.h5' is missing")


def test_lists_of_frames_and_a_last_block_that_is_short(tmp_path, serve):
    save(tmp_path / "s.h5", counting((7, 3)), maxshape=(None, 3))
    lists = [
        ([0, 1, 5, 7], "s.h5", (7, 3), np.s_[:4]),
        (np.s_[2:5, ::2], "s.h5", (7, 3), np.s_[[0, 4, 5], 1:]),
    ]
    write_virtual(tmp_path / "lists.h5", (9, 3), "i4", lists)
    endless, row = h5py.h5s.UNLIMITED, (1, 3)
    all_rows = row, (0, 0), (endless, 1), None, row
    write_hyperslabs(
        tmp_path / "short.h5",
        row,
        [(((n, 0), (endless, 1), (4, 1), (2, 3)), "s.h5", all_rows) for n in (0, 2)],
    )
    served = serve()
    for name in "lists", "short":
        assert_same(served[f"{name}/v"][...], by_h5py(tmp_path / f"{name}.h5"))


def test_a_data_set_that_has_been_moved_or_linked(tmp_path, serve):
    save(tmp_path / "run/s.h5", np.arange(4))
    for name, source in ("moved", "/beamline/gone/s.h5"), ("near", "s.h5"):
        write_virtual(tmp_path / f"run/{name}.h5", (4,), "i8", [(np.s_[:], source, (4,), np.s_[:])])
    (tmp_path / "latest.h5").symlink_to("run/near.h5")
    served = serve()
    for name in "run/moved", "latest":
        assert_same(served[f"{name}/v"][...], by_h5py(tmp_path / f"{name}.h5"))


def test_what_cannot_be_right_is_an_error(tmp_path, serve):
    (data := tmp_path / "data").mkdir()
    save(tmp_path / "secret.h5", np.arange(4))
    save(data / "short.h5", np.arange(3))
    sources = {
        "outside": "../secret.h5",
        "missing": "none.h5",
        "cut": "short.h5",
        "circle": "circle.h5",
    }
    for name, source in sources.items():
        write_virtual(
            data / f"{name}.h5", (4,), "i8", [(np.s_[:], source, (4,), np.s_[:])], key="data"
        )
    served = serve(folder=data)
    assert_says(served.refusal("outside/data"), "LINK_OUTSIDE_STORE")
    assert_says(served.refusal("missing/data"), "DAMAGED_FILE", "'none.h5' is missing")
    assert_says(served.refusal("cut/data"), "DAMAGED_FILE", "shape (3,)")
    assert_says(served.refusal("circle/data"), "in a circle")
    assert served.names() == ["short/data"]
