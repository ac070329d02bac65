"""What is measured."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes  # noqa: F401 (It teaches NumPy the name bfloat16.)
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Term = int | slice


@dataclass(frozen=True)
class Source:
    name: str
    dtype: str
    shape: tuple[int, ...]

    @property
    def source_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class SliceCase(Source):
    index: str
    column_major: bool = False

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The index with one term for each axis."""
        texts = self.index.split(",")
        terms: list[Term] = []
        for text in texts if "..." in texts else [*texts, "..."]:
            if text == "...":
                named = len(texts) - texts.count("...")
                terms += [slice(None)] * (len(self.shape) - named)
            elif ":" in text:
                terms.append(slice(*(int(part) if part else None for part in text.split(":"))))
            else:
                terms.append(int(text))
        return tuple(terms)

    @cached_property
    def positions(self) -> list[range]:
        """What is kept of each axis."""
        return [
            range(term, term + 1) if isinstance(term, int) else range(length)[term]
            for term, length in zip(self.terms, self.shape, strict=True)
        ]

    def __str__(self) -> str:
        order = ", Fortran order" if self.column_major else ""
        return f"{self.dtype} {'x'.join(map(str, self.shape))}{order} [{self.index}]"


@dataclass(frozen=True)
class ListCase(Source):
    count: int = 100_000

    @cached_property
    def rows(self) -> Array:
        return np.random.default_rng(0).integers(self.shape[0], size=self.count)

    def __str__(self) -> str:
        return f"{self.count:,} random rows of {self.dtype} {'x'.join(map(str, self.shape))}"


@dataclass(frozen=True)
class RangeCase:
    name: str
    dtype: str
    count: int = 16_000_000  # Below 2^24, so that every peer's float32 values are exact.

    def __str__(self) -> str:
        return f"{self.dtype} range(0, {self.count}, 1)"


@dataclass(frozen=True)
class ViewCase(Source):
    """It transposes and casts, or pads, or has a list for each axis."""

    order: tuple[int, ...] | None = None
    cast: str = ""
    pad: int = 0
    lists: str = ""  # "outer" or "points".
    count: int = 0  # Of each list.

    @property
    def result_type(self) -> str:
        return self.cast or self.dtype

    @cached_property
    def index(self) -> tuple[Array, ...]:
        lists = [
            np.random.default_rng(i).integers(n, size=self.count) for i, n in enumerate(self.shape)
        ]
        return np.ix_(*lists) if self.lists == "outer" else tuple(lists)

    def text(self) -> str:
        if self.lists:
            terms = ", ".join(str(each.reshape(-1).tolist()) for each in self.index)
            return f".{'oindex' if self.lists == 'outer' else 'vindex'}[{terms}]"
        text = f".transpose{self.order}" if self.order else f".pad({self.pad})" if self.pad else ""
        return text + (f".astype('{self.cast}')" if self.cast else "")

    def of(self, source: Array) -> Array:
        if self.lists or self.pad:
            return source[self.index] if self.lists else np.pad(source, self.pad)
        return source.transpose(self.order or range(source.ndim)).astype(self.result_type)

    def __str__(self) -> str:
        steps = f", {self.lists}: lists of {self.count:,}" if self.lists else f" {self.text()}"
        return f"{self.dtype} {'x'.join(map(str, self.shape))}{steps}"


Case = SliceCase | ListCase | RangeCase | ViewCase

VIDEO = (8, 1080, 1920, 3)

SLICES = [
    SliceCase("feature-rows", "float32", (1, 80, 46, 40), ":,:,13:33"),
    SliceCase("weight-shard", "float16", (8192, 28672), ":,3584:7168"),
    SliceCase("batch-crop", "float32", (32, 3, 512, 512), ":,:,144:368,144:368"),
    SliceCase("volume-patch", "float32", (512, 512, 512), "100:196,128:384,200:296"),
    SliceCase("rotary-half", "float16", (8, 32, 2048, 128), "...,64:"),
    SliceCase("rotary-even", "float16", (8, 32, 2048, 128), "...,::2"),
    SliceCase("every-second", "float32", (4096, 8192), ":,::2"),
    SliceCase("space-to-depth", "float32", (16, 3, 640, 640), "...,::2,::2"),
    SliceCase("mirror", "float32", (4096, 4096), ":,::-1"),
    SliceCase("bgr-to-rgb", "uint8", VIDEO, "...,::-1"),
    SliceCase("drop-alpha", "uint8", (8, 1080, 1920, 4), "...,:3"),
    SliceCase("one-channel", "uint8", VIDEO, "...,1"),
    SliceCase("mirror-pixels", "uint8", VIDEO, ":,:,::-1"),
    SliceCase("half-size", "uint8", VIDEO, ":,::2,::2"),
    SliceCase("left-channel", "int16", (33554432, 2), ":,0"),
    SliceCase("boxes", "float32", (64, 8400, 85), "...,:4"),
    SliceCase("column", "float32", (262144, 256), ":,7"),
    SliceCase("rank-eight", "int8", (8, 8, 8, 8, 8, 8, 16, 16), "1:7,::-1,:,::2,1:,:,2:14,::2"),
]

GROUPS: dict[str, list[Case]] = {
    "slices": [*SLICES],
    "views": [
        ViewCase("transposed", "float32", (4096, 4096), order=(1, 0)),
        ViewCase("nhwc-to-nchw", "uint8", (64, 224, 224, 3), order=(0, 3, 1, 2), cast="float32"),
        ViewCase("heads-swapped", "float16", (8, 2048, 32, 128), order=(0, 2, 1, 3)),
        ViewCase("to-bfloat16", "float32", (4096, 8192), cast="bfloat16"),
        ViewCase("padded-volume", "float32", (240, 240, 240), pad=8),
        ViewCase("outer-lists", "float32", (8192, 8192), lists="outer", count=2000),
        ViewCase("points", "float32", (512, 512, 512), lists="points", count=1_000_000),
    ],
    "ranges": [RangeCase(f"range-{dtype}", dtype) for dtype in ("float32", "int32", "int64")],
    "lists": [
        ListCase(f"rows-of-{size}", "float32", (2**30 // size, size // 4))
        for size in (64, 256, 1024, 4096)
    ],
    "fortran": [
        SliceCase("fortran-matrix", "float32", (4096, 4096), "...", column_major=True),
        SliceCase("fortran-bytes", "uint8", (6000, 5000), "...", column_major=True),
        SliceCase("fortran-patch", "int16", (512, 512, 300), "64:448,64:448,20:280", True),
    ],
    "cached": [
        SliceCase("small-crop", "float32", (3, 256, 256), ":,16:240,16:240"),
        SliceCase("small-step", "float32", (256, 256), ":,::2"),
        SliceCase("small-mirror", "float32", (256, 256), ":,::-1"),
        SliceCase("small-bgr", "uint8", (1, 224, 224, 3), "...,::-1"),
    ],
    # Other widths, steps and shapes of the same kinds, to show that no kernel favours SLICES.
    "variants": [
        SliceCase("every-third", "int16", (3001, 10007), ":,1::3"),
        SliceCase("back-by-five", "uint8", (5003, 12007), "::-1,::-5"),
        SliceCase("float-bgr", "float32", (4, 719, 1279, 3), "...,::-1"),
        SliceCase("three-of-seven", "int16", (5000011, 7), ":,2:5"),
        SliceCase("short-rows", "float32", (700001, 25), ":,3:14"),
        SliceCase("one-long-row", "float32", (1, 20000003), ":,::-1"),
    ],
}

PLANNING = SliceCase("planning", "float32", (32, 3, 512, 512), "1:30,::-1,144:368,144:368:2")

# Each is also run with ten times the first axis.
SCALING = [
    SliceCase("runs", "float32", (4096, 8192), ":,1000:7000"),
    SliceCase("step", "float32", (4096, 8192), ":,::2"),
    SliceCase("pixels", "uint8", (20, 1080, 1920, 3), "...,::-1"),
    SliceCase("transpose", "float32", (4000, 8000), "...", column_major=True),
]
