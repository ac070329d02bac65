"""Other formats than .npy, from Python over the local transport, beside their own libraries."""

from contextlib import ExitStack

from common.report import parser_for, report

from . import archives, chunked
from .rig import Rig

PARTS = {
    "members": archives.members,
    "checkpoint": archives.checkpoint,
    "compressed": archives.compressed,
    "zarr": chunked.uncached,
    "zarr_cached": chunked.cached,
    "zarr_streamed": chunked.streamed,
}


def main() -> None:
    options = parser_for("formats", __doc__, PARTS).parse_args()
    with ExitStack() as stack:
        rig = Rig(stack, options.programs, out_bytes=1)
        rig.prepare()
        report(options, lambda name: PARTS[name](rig, options.rounds))


main()
