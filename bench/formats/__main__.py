"""Other formats than .npy, from Python over the local transport, beside their own libraries."""

from contextlib import ExitStack

from common.report import parser_for, report

from . import archives, chunked, hdf5, images, joins, many, remote, summaries
from .rig import Rig

PARTS = {
    "members": archives.members,
    "checkpoint": archives.checkpoint,
    "compressed": archives.compressed,
    "zarr": chunked.uncached,
    "zarr_cached": chunked.cached,
    "zarr_streamed": chunked.streamed,
    "hdf5": hdf5.deflated,
    "hdf5_detector": hdf5.detector,
    "hdf5_flat": hdf5.contiguous,
    "hdf5_chunks": hdf5.many_chunks,
    "hdf5_files": hdf5.many_files,
    "tiff": images.stacks,
    "tiff_patches": images.patches,
    "tiff_plain": images.plain,
    "nifti": images.scans,
    "windows": many.windows,
    "join_first": joins.first,
    "join_again": joins.again,
    "join_many": joins.many,
    "summary_plain": summaries.plain,
    "summary_zarr": summaries.compressed,
    "summary_daily": summaries.daily,
    "s3_join": joins.in_bucket,
    "s3_batch": many.batch,
    "s3_listing": many.listing,
    "s3_zipped": many.zipped,
    "s3_zarr": remote.zarr,
    "s3_rank": remote.rank,
    "s3_hdf5": remote.hdf5,
    "s3_tiff": images.in_bucket,
    "s3_replicas": remote.replicas,
}


def main() -> None:
    options = parser_for("formats", __doc__, PARTS).parse_args()
    with ExitStack() as stack:
        rig = Rig(stack, options.programs, out_bytes=1)
        rig.prepare()
        report(options, lambda name: PARTS[name](rig, options.rounds), plots_details=False)


main()
