"""The table of formats. Every scenario and sweep runs for each row, so a new format is one row.

A row writes a float32 array of three axes into a folder, and returns what each name should hold.
"""

import io
import itertools
import json
import os
import pickle
import shutil
import tempfile
import time
import zipfile
from functools import partial

import h5py
import netCDF4
import nibabel
import numpy as np
import programs
import safetensors.numpy
import tifffile
import zarr
from served import counting

import tensorslice

FILL = -7
ARRAY = counting((9, 10, 11), "f4")
GAPPY = np.where(np.arange(9)[:, None, None] < 4, ARRAY, FILL).astype("f4")
RAW_FLAG = "--raw=*.raw=float32:-1,10,11"


def chunks_of(array):
    """They overhang the first and the last axis."""
    return tuple(length * (array.shape[1] // 10) for length in (2, 5, 4))


def write_npy(folder, array):
    (folder / "deep/er").mkdir(parents=True)
    np.save(folder / "deep/er/plain.npy", array)
    return {"deep/er/plain": array}


def write_fortran(folder, array):
    np.save(folder / "fortran.npy", np.asfortranarray(array.astype(">f4")))
    return {"fortran": array}


def write_npz(stem, save, folder, array):
    save(folder / f"{stem}.npz", k=array)
    return {f"{stem}/k": array}


def write_raw(folder, array):
    array.tofile(folder / "bare.raw")
    return {"bare": array.reshape(-1, 10, 11)}


def write_tokens(folder, array):
    header = np.zeros(256, "i4")
    header[:3] = 20240801, 7, array.size
    (folder / "tokens.bin").write_bytes(header.tobytes() + array.tobytes())
    return {"tokens": array.view("u4").reshape(-1)}


def write_safetensors(folder, array):
    safetensors.numpy.save_file({"a": array[0], "k": array}, folder / "weights.safetensors")
    return {"weights/k": array, "weights/a": array[0]}


def write_shards(folder, array):
    shards = {key: f"model-{key}.safetensors" for key in "ab"}
    for key, shard in shards.items():
        safetensors.numpy.save_file({key: array}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    return {"model/a": array, "model/b": array}


def pickled(*values):
    """The operations that push each value. Bytes are taken for operations."""
    parts = (each if isinstance(each, bytes) else pickle.dumps(each, 2)[2:-1] for each in values)
    return b"".join(parts)


def torch_archive(storage, view, key=None):
    """Does what torch.save of `view`, or of {key: view}, does. tests/pytorch has the real one."""
    offset = (view.ctypes.data - storage.ctypes.data) // 4
    tensor = pickled(
        *(b"ctorch._utils\n_rebuild_tensor_v2\n((", "storage", b"ctorch\nFloatStorage\n"),
        *("0", "cpu", storage.size, b"tQ", offset, view.shape),
        *(tuple(stride // 4 for stride in view.strides), False, b"ccollections\nOrderedDict\n)RtR"),
    )
    root = tensor if key is None else pickled(b"}", key, tensor, b"s")
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", pickled(b"\x80\x02", root, b"."))
        archive.writestr("archive/data/0", storage.tobytes())
        archive.writestr("archive/version", "3\n")
    return file.getvalue()


def write_checkpoint(path, storage, view):
    path.write_bytes(torch_archive(storage, view, "w"))
    return {f"{path.stem}/w": view}


def write_distributed_checkpoint(folder, array):
    """Two ranks have some of its planes each."""

    def instance(name, **attributes):
        pairs = pickled(*itertools.chain(*attributes.items()))
        return f"ctorch.distributed.checkpoint.metadata\n{name}\n)".encode() + b"\x81}(%bub" % pairs

    (folder / "step").mkdir()
    boxes, places = b"", b""
    for first, box in (0, array[:3]), (3, array[3:]):
        data, path, corner = torch_archive(box, box), f"__{first}_0.distcp", (first, 0, 0)
        (folder / "step" / path).write_bytes(b"other" + data)
        boxes += instance("ChunkStorageMetadata", offsets=corner, sizes=box.shape)
        places += instance("MetadataIndex", fqn="model.w", offset=corner)
        places += instance("_StorageInfo", relative_path=path, offset=5, length=len(data))
    properties = instance("TensorProperties", dtype=b"ctorch\nfloat32\n")
    tensor = instance(
        "TensorStorageMetadata", properties=properties, size=array.shape, chunks=b"(%bl" % boxes
    )
    tensors = pickled(b"(", "model.w", tensor, b"d")
    metadata = instance("Metadata", state_dict_metadata=tensors, storage_data=b"(%bd" % places)
    (folder / "step/.metadata").write_bytes(b"\x80\x02%b." % metadata)
    return {"step/model.w": array}


def write_pytorch(folder, array):
    return write_checkpoint(folder / "dense.pt", array, array)


def write_strided_pytorch(folder, array):
    planes, rows, columns = array.shape
    storage = np.zeros((columns, planes + 1, 2 * rows), "f4")
    view = storage[:, 1:, ::2].transpose(1, 2, 0)
    view[...] = array
    return write_checkpoint(folder / "strided.pt", storage, view)


def write_upload(folder, array):
    with tempfile.TemporaryDirectory() as store:
        with (
            programs.Server("--data", store, "--writable") as server,
            tensorslice.connect(server.address) as client,
        ):
            client.upload("uploaded", array)
        shutil.copytree(store, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    return {"uploaded": array}


def write_zarr(path, array=GAPPY, **options):
    """Chunks that hold only FILL are left out."""
    zarr.create_array(path, data=array, chunks=chunks_of(array), fill_value=FILL, **options)


def write_zarr_2(folder, array):
    write_zarr(folder / "two", array, zarr_format=2, order="F")
    return {"two": array}


def write_zarr_3(name, chunks_in_a_shard, folder, array):
    if not (folder / "g.zarr").exists():
        zarr.create_group(folder / "g.zarr", attributes={"title": "all"})
    shards = chunks_in_a_shard and np.multiply(chunks_of(array), chunks_in_a_shard).tolist()
    write_zarr(folder / "g.zarr" / name, array, shards=shards and tuple(shards))
    return {f"g/{name}": array}


def write_zipped_zarr(folder, array):
    with tempfile.TemporaryDirectory() as store:
        write_zarr(store, array)
        shutil.make_archive(folder / "zipped.zarr", "zip", store)
    return {"zipped": array}


def write_contiguous_hdf5(folder, array):
    with h5py.File(folder / "f.h5", "a") as file:
        file["flat"] = array
    return {"f/flat": array}


def write_chunked_hdf5(folder, array):
    with h5py.File(folder / "f.h5", "a") as file:
        options = {"chunks": chunks_of(array), "compression": 1, "shuffle": True}
        file.create_dataset("g/chunked", data=array, **options)
    return {"f/g/chunked": array}


def write_netcdf(stem, version, folder, array):
    """In the classic format, the records of the two variables alternate."""
    with netCDF4.Dataset(folder / f"{stem}.nc", "w", format=version) as file:
        dims = list(map(file.createDimension, "tyx", [None, *array.shape[1:]]))
        for name in "uv":
            options = {"zlib": True, "complevel": 1, "chunksizes": chunks_of(array)}
            file.createVariable(name, "f4", dims, **options)[:] = array
    return {f"{stem}/u": array, f"{stem}/v": array}


def structures_of(array):
    """The field "v" is aligned to nothing."""
    structures = np.zeros(array.shape, [("n", "u1"), ("v", ">f4"), ("s", "S2")])
    structures["v"], structures["n"] = array, 255
    return structures


def fields_of(name, array):
    structures = structures_of(array)
    return {f"{name}/v": array} | {f"{name}/{field}": structures[field] for field in "ns"}


def texts_of(array):
    return np.strings.add("í", array.astype("i4").astype("U6"))


def write_field_of_npy(folder, array):
    np.save(folder / "table.npy", structures_of(array))
    return fields_of("table", array)


def write_field_of_zarr(folder, array):
    """The rows are a field with a shape."""
    rows = np.ascontiguousarray(structures_of(array)).view(
        [("row", structures_of(array).dtype, array.shape[2:])]
    )[..., 0]
    metadata = {"zarr_format": 2, "order": "C", "compressor": None, "filters": None}
    metadata |= {"dtype": rows.dtype.descr, "fill_value": None, "shape": rows.shape}
    (folder / "rows").mkdir()
    (folder / "rows/.zarray").write_text(json.dumps(metadata | {"chunks": (1, rows.shape[1])}))
    for number, plane in enumerate(rows):
        plane.tofile(folder / f"rows/{number}.0")
    return fields_of("rows/row", array)


def write_field_of_hdf5(folder, array):
    with h5py.File(folder / "f.h5", "a") as file:
        file.create_dataset("t", data=structures_of(array), chunks=chunks_of(array), compression=1)
    return fields_of("f/t", array)


def write_converted_hdf5(folder, array):
    with h5py.File(folder / "f.h5", "a") as file:
        file.create_dataset("scaled", data=array, chunks=chunks_of(array), scaleoffset=0)
    return {"f/scaled": array}


def write_linked_hdf5(folder, array):
    (folder / "frames").mkdir()
    with h5py.File(folder / "frames/.one.h5", "w") as file:
        file["g/d"] = array
    with h5py.File(folder / "master.h5", "w") as file:
        file["entry"] = h5py.ExternalLink("frames/.one.h5", "/g")
    return {"master/entry/d": array}


def write_virtual_hdf5(folder, array):
    """Two files hold its planes in turn."""
    (folder / "planes").mkdir()
    layout = h5py.VirtualLayout(array.shape, array.dtype)
    for first in range(2):
        with h5py.File(folder / f"planes/.{first}.h5", "w") as file:
            file.create_dataset("d", data=array[first::2], compression=first or None)
        layout[first::2] = h5py.VirtualSource(f"planes/.{first}.h5", "d", array[first::2].shape)
    with h5py.File(folder / "virtual.h5", "w") as file:
        file.create_virtual_dataset("v", layout)
    return {"virtual/v": array}


def write_tiff(stem, options, folder, array):
    tifffile.imwrite(folder / f"{stem}.tif", array, photometric="minisblack", **options)
    return {stem: array}


def write_nifti(name, folder, array):
    nibabel.save(nibabel.Nifti1Image(array, np.eye(4)), folder / name)
    return {name.partition(".")[0]: array}


def write_unnamed(folder, array):
    """At a URL, only a file's whole name can lead to it."""
    with h5py.File(folder / "scan.001", "w") as file:
        file["d"] = array
    return {"scan.001/d": array}


def write_text_of_npy(folder, array):
    np.save(folder / "words.npy", texts_of(array).astype(">U8", order="F"))
    return {"words": texts_of(array).astype("U8")}


def write_text_of_zarr(folder, array):
    texts = texts_of(array)
    options = {"chunks": chunks_of(array), "fill_value": f"í{FILL}"}
    zarr.create_array(folder / "names", shape=array.shape, dtype=str, **options)[:] = texts
    return {"names": np.array(texts.tolist())}


def write_text_of_hdf5(folder, array):
    with h5py.File(folder / "f.h5", "a") as file:
        file["texts"] = texts_of(array).astype(h5py.string_dtype())
    return {"f/texts": np.array(texts_of(array).tolist())}


FORMATS = {
    "npy": write_npy,
    "npy-fortran": write_fortran,
    "npz-stored": partial(write_npz, "stored", np.savez),
    "npz-deflated": partial(write_npz, "packed", np.savez_compressed),
    "raw": write_raw,
    "tokens": write_tokens,
    "safetensors": write_safetensors,
    "safetensors-index": write_shards,
    "pytorch": write_pytorch,
    "pytorch-strided": write_strided_pytorch,
    "pytorch-distributed": write_distributed_checkpoint,
    "upload": write_upload,
    "zarr-2": write_zarr_2,
    "zarr-3": partial(write_zarr_3, "three", None),
    "zarr-sharded": partial(write_zarr_3, "sharded", (1, 2, 2)),
    "zarr-zipped": write_zipped_zarr,
    "hdf5-contiguous": write_contiguous_hdf5,
    "hdf5-chunked": write_chunked_hdf5,
    "netcdf-classic": partial(write_netcdf, "classic", "NETCDF3_CLASSIC"),
    "netcdf-4": partial(write_netcdf, "modern", "NETCDF4"),
    "field-npy": write_field_of_npy,
    "field-zarr": write_field_of_zarr,
    "field-hdf5": write_field_of_hdf5,
    "hdf5-converted": write_converted_hdf5,
    "hdf5-linked": write_linked_hdf5,
    "hdf5-virtual": write_virtual_hdf5,
    "tiff-plain": partial(write_tiff, "stack", {}),
    "tiff-tiled": partial(write_tiff, "tiles", {"compression": "lzw", "tile": (16, 16)}),
    "nifti": partial(write_nifti, "head.nii"),
    "nifti-gzipped": partial(write_nifti, "brain.nii.gz"),
    "unnamed": write_unnamed,
    "text-npy": write_text_of_npy,
    "text-zarr": write_text_of_zarr,
    "text-hdf5": write_text_of_hdf5,
}


def write_every_format(folder):
    """Returns what each name should hold."""
    folder.mkdir(parents=True, exist_ok=True)
    arrays = {}
    for label, write in FORMATS.items():
        arrays |= write(folder, GAPPY if label.startswith("zarr") else ARRAY)
    return arrays


def write_apart(root, prefix, array):
    """Writes each row into root/PREFIX-LABEL. Returns each label's first name, and its values."""
    samples = {}
    for label, write in FORMATS.items():
        (folder := root / f"{prefix}-{label}").mkdir(parents=True)
        name, values = next(iter(write(folder, array).items()))
        samples[label] = f"{folder.name}/{name}", values
    return samples


def backdate(folder, seconds):
    """A server keeps nothing of a file at a URL that has only just changed."""
    moment = time.time() - seconds
    for path in folder.rglob("*"):
        os.utime(path, (moment, moment))
