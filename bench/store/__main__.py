"""Measures the store through real servers, and prints a table for each part."""

import argparse
import tempfile
from pathlib import Path

from .first_look import look
from .names import names
from .reading import huge, orders, patch

PARTS = {part.__name__: part for part in (look, names, patch, orders, huge)}


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench store", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--directory", default="build", help="on the disk to measure (build)")
    parser.add_argument("--programs", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    for name in arguments.parts or PARTS:
        print(f"\n## {name}\n", flush=True)
        with tempfile.TemporaryDirectory(dir=arguments.directory) as scratch:
            PARTS[name](arguments.programs, Path(scratch))


main()
