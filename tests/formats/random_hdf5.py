"""Random files of netCDF4 and of h5py, with groups, dimensions and attributes."""

import h5py
import netCDF4
import numpy as np
from served import counting

NUMBERS = ["i1", "i2", "i4", "f4", "f8", "u1", "u2", "u4", "i8", "u8"]
NAMES = ["a", "b", "B", "c10", "c9", "lat", "time", "x", "é", "z z"]


def random_attributes(chance, types):
    dtype = np.dtype(chance.choice(types))
    all_kinds = {
        "number": dtype.type(7),
        "one": np.array([7], dtype),
        "several": np.array([1, 2], dtype),
        "none": np.array([], dtype),
        "odd": np.float32([np.nan, -np.inf, 0.1]),
        "text": 'é\n"',
        "blank": "",
        "bytes": np.bytes_(b"a\0b \xb0C"),
    }
    return dict(chance.sample(sorted(all_kinds.items()), chance.randrange(4)))


def random_encoding(chance, dtype, neighbours):
    """The attributes by which xarray decodes values."""
    real = chance.choice([np.float32, np.float64])
    choices = [
        {},
        {"missing_value": dtype.type(3)},
        {"missing_value": np.array([1, 2], dtype)},
        {"scale_factor": real(0.1), "add_offset": real(2)},
        {"scale_factor": real([0.1])},
        {"_Unsigned": "true"} if dtype.kind == "i" else {},
        {"coordinates": " ".join(name for name in neighbours[:2] if " " not in name)},
        {"least_significant_digit": np.int32(2)},
    ]
    return chance.choice(choices)


def fill_netcdf4_group(chance, group, dimensions, depth):
    """Yields the path of each group."""
    is_hdf5, is_classic = "NETCDF4" in group.data_model, group.data_model != "NETCDF4"
    types = NUMBERS if group.data_model in ("NETCDF4", "NETCDF3_64BIT_DATA") else NUMBERS[:5]
    group.setncatts(random_attributes(chance, types) | ({} if is_hdf5 else {"NAME": "kept"}))
    for i, name in enumerate(chance.sample(NAMES, 3)):
        if name not in dimensions:
            can_grow = chance.random() < 0.4 and (i == 0 or not is_classic)
            length = None if can_grow else chance.randint(1, 3)
            dimensions = dimensions | {name: group.createDimension(name, length)}
    for name in chance.sample(NAMES, chance.randrange(6)):
        dims = chance.sample(sorted(dimensions), chance.randrange(name in dimensions, 4))
        is_coordinate = name in group.dimensions and chance.random() < 0.7
        dims = (
            [name] if is_coordinate else sorted(dims, key=lambda d: not dimensions[d].isunlimited())
        )
        if sum(dimensions[d].isunlimited() for d in dims) > 1:  # netCDF-C misplaces their fill.
            dims = dims[1:][-1:]
        if chance.random() < 0.1:
            group.createVariable(name, "S1" if is_classic else str, dims)
            continue
        dtype = np.dtype(chance.choice(types))
        options = {"fill_value": chance.choice([None, 2])}
        if is_hdf5 and dims:
            options |= {flag: chance.random() < 0.3 for flag in ("zlib", "fletcher32")}
        if is_hdf5 and dtype.kind == "f":
            options["significant_digits"] = chance.choice([None, 2])
        is_enum = not is_classic and dtype.kind == "u" and chance.random() < 0.3
        members = {f"n{i}": i for i in range(5)}
        datatype = group.createEnumType(dtype, f"of_{name}", members) if is_enum else dtype
        variable = group.createVariable(name, datatype, dims, **options)
        variable.set_auto_maskandscale(False)
        sizes = [chance.randint(1, 4) if d.isunlimited() else len(d) for d in variable.get_dims()]
        variable[tuple(map(slice, sizes))] = counting(sizes, dtype) % 5
        variable.setncatts(random_attributes(chance, types))
        if name == "time" and options["fill_value"] and not is_enum:
            variable.units = "days since 2000-01-01"
        elif not is_enum:
            variable.setncatts(random_encoding(chance, dtype, list(group.variables)[:-1]))
    yield group.path
    for name in chance.sample("ghi", 0 if is_classic or depth == 2 else chance.randrange(3)):
        yield from fill_netcdf4_group(chance, group.createGroup(name), dimensions, depth + 1)


def write_by_netcdf4(chance, path):
    older = ["NETCDF4_CLASSIC", "NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
    with netCDF4.Dataset(path, "w", format=chance.choice(["NETCDF4"] * 4 + older)) as file:
        return list(fill_netcdf4_group(chance, file, {}, 0))


# Not all of these are served, but they bear on the numbers of the phony dimensions.
OTHER_TYPES = ["S3", h5py.string_dtype(), "i4,f4", "V4", h5py.vlen_dtype("i4")]
OTHER_TYPES += [h5py.ref_dtype, np.dtype("(2,)i4")]


def add_h5py_attributes(chance, owner):
    texts = {"texts": ["a", "bc"], "one text": ["a"], "fixed": np.array([b"a", b"bc"])}
    hidden = {"NAME": "n", "CLASS": np.bytes_("ARRAY"), "null": h5py.Empty("f4")}
    more = dict(chance.sample(sorted((texts | hidden).items()), chance.randrange(3)))
    owner.attrs.update(random_attributes(chance, NUMBERS) | more)


def add_h5py_dataset(chance, group, name, scales):
    attached = chance.sample(scales, min(len(scales), chance.choice([0, 0, 1, 2])))
    shape = [len(scale) for scale in attached] or chance.choices(range(4), k=chance.randrange(4))
    growth = [scale.maxshape[0] for scale in attached] or [
        chance.choice([n, n, None]) for n in shape
    ]
    options = {"maxshape": growth} if None in growth and 0 not in growth else {}
    if not attached and chance.random() < 0.2:
        return group.create_dataset(name, shape, chance.choice(OTHER_TYPES), **options)
    dtype = np.dtype(chance.choice(NUMBERS))
    stored = dtype.newbyteorder(chance.choice("<>"))
    dataset = group.create_dataset(
        name, shape, stored, fillvalue=chance.choice([None, 2]), **options
    )
    if chance.random() < 0.9:
        dataset[...] = counting(shape, dtype)
    dataset.attrs.update(random_encoding(chance, dtype, []))
    if len(shape) == 1 and not attached and chance.random() < 0.5:
        dataset.make_scale(chance.choice(["", "another name"]))
        scales.append(dataset)
        return dataset
    for axis, scale in enumerate(attached):
        alike = [s for s in scales if (s.shape, s.maxshape) == (scale.shape, scale.maxshape)]
        earlier = [s for s in alike if s not in attached][: chance.randrange(2)]
        for each in [*earlier, scale]:
            dataset.dims[axis].attach_scale(each)
    add_h5py_attributes(chance, dataset)
    if shape and chance.random() < 0.2:
        dataset.dims[chance.randrange(len(shape))].label = "band"
    return dataset


def fill_h5py_group(chance, group, scales, depth):
    """Yields the path of each group."""
    add_h5py_attributes(chance, group)
    scales = [scale for scale in scales if chance.random() < 0.8]
    hidden = {scale.name.rpartition("/")[2] for scale in scales}
    for name in chance.sample(NAMES, chance.randrange(10)):
        if name in hidden:  # netCDF4 would take the inner dimension for the outer of that name.
            continue
        if depth < 2 and chance.random() < 0.2:
            inner = group.create_group(name, track_order=chance.random() < 0.5)
            yield from fill_h5py_group(chance, inner, scales, depth + 1)
            continue
        dataset = add_h5py_dataset(chance, group, name, scales)
        if not dataset.is_scale and chance.random() < 0.2:
            group[f"link to {name}"] = chance.choice([dataset, h5py.SoftLink(dataset.name)])
    yield group.name


def write_by_h5py(chance, path):
    libver = (chance.choice(["earliest", "v108", "v110"]), "v110")
    with h5py.File(path, "w", libver=libver, track_order=chance.random() < 0.5) as file:
        return list(fill_h5py_group(chance, file, [], 0))
