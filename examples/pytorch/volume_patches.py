"""Random patches of volumes that stay on the server, as a PyTorch dataset.

python volume_patches.py localhost:50051 scans/
"""

import argparse
from collections.abc import Sequence

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

import tensorslice


class VolumePatches(Dataset[torch.Tensor]):
    """Patch `i` depends only on `i` and the seed, whichever worker cuts it."""

    def __init__(
        self, client: tensorslice.Client, prefix: str, side: int, count: int, seed: int = 0
    ) -> None:
        self.client, self.side, self.count, self.seed = client, side, count, seed
        self.volumes = list(client.list(prefix))  # Each pins its version, and holds no data.
        if not self.volumes:
            raise ValueError(f"no tensor's name starts with {prefix!r}")

    def __len__(self) -> int:
        return self.count

    def locate(self, i: int) -> tuple[tensorslice.RemoteTensor, tuple[slice, ...]]:
        if not 0 <= i < self.count:
            raise IndexError(i)
        random = np.random.default_rng([self.seed, i])
        volume = self.volumes[random.integers(len(self.volumes))]
        corner = random.integers(np.array(volume.shape) - self.side, endpoint=True)
        return volume, tuple(slice(start, start + self.side) for start in corner)

    def __getitem__(self, i: int) -> torch.Tensor:
        volume, window = self.locate(i)
        return torch.from_numpy(volume[window])

    def __getitems__(self, indices: Sequence[int]) -> list[torch.Tensor]:
        """DataLoader asks for a whole batch with this, so it takes one call."""
        return [torch.from_numpy(patch) for patch in self.client.run(map(self.locate, indices))]


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints the shape of each batch of patches.")
    parser.add_argument("address")
    parser.add_argument("prefix", help="of the volumes' names")
    parser.add_argument("--side", type=int, default=32)
    options = parser.parse_args()

    patches = VolumePatches(tensorslice.connect(options.address), options.prefix, options.side, 32)
    for batch in DataLoader(patches, batch_size=8, num_workers=2):
        print(batch.dtype, tuple(batch.shape))


if __name__ == "__main__":
    main()
