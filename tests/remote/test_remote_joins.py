"""Joins on every mount."""

import time

import numpy as np
import pytest
from archive import days, write_days
from samples import ARRAY, FORMATS, RAW_FLAG, write_apart
from served import assert_same

import tensorslice


def test_a_member_of_every_format(place):
    samples = write_apart(place.folder, "m", ARRAY)
    floats = {label: sample for label, sample in samples.items() if sample[1].dtype == "f4"}
    assert len(floats) > len(FORMATS) - 5
    served = place.serve(RAW_FLAG)
    # NIfTI names its axes otherwise than the other formats that name theirs.
    for axis, unlike in (0, ("nifti",)), (2, ("netcdf", "tiff")):
        alike = [sample for label, sample in floats.items() if not label.startswith(unlike)]
        joined = served.client.concat([name for name, _ in alike], axis)
        expected = np.concatenate([values for _, values in alike], axis)
        for index in np.s_[...], np.s_[::-4, 3, ::3], np.s_[[8, 0, 8], :, -1]:
            assert_same(joined[index], expected[index])
    served.assert_at_rest()


def test_a_glob_in_a_bucket_keeps_its_members_and_sees_changes(bucket):
    def put(day, first):
        write_days(path := bucket.folder / f"daily/d{day}.nc", days(1, first), scale_factor=2.0)
        bucket.minio.s3.upload_file(str(path), bucket.name, f"pre fix/daily/{path.name}")

    served = bucket.serve("--lookup-ttl=0")
    for day in 8, 10, 11:
        put(day, day)
    old = served.client.concat("daily/*/tas", "time")
    time.sleep(0.01)
    put(9, 9)
    assert served.client.concat("daily/*", "time")["tas"][:, 0, 0].tolist() == [16, 18, 20, 22]
    (bucket.folder / "daily").rename(bucket.folder.parent / "uploaded")
    for client in served.client, bucket.serve().client:
        assert client.read(old, np.s_[:, 0, 0]).tolist() == [16, 20, 22]
    bucket.proxy.log.clear()
    assert old[1, 0, 0] == 20 and len(bucket.proxy.log) == 1
    put(10, 0)
    with pytest.raises(tensorslice.VersionError, match="d10"):
        old[1]


@pytest.mark.parametrize("place", ["nginx"], indirect=True)
def test_a_glob_needs_a_listing(place):
    np.save(place.folder / "a.npy", [1])
    with pytest.raises(tensorslice.Error, match="list"):
        place.serve().client.concat("a*")
