// The readers that need no header of their own. docs/formats.md says what each serves. A tensor
// that cannot be read leaves the others usable.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "format/formats.h"

namespace tensorslice::format {

// The index of a sharded checkpoint: JSON whose "weight_map" gives the file that holds each key.
// Every entry of the result names a shard.
absl::StatusOr<Contents> ReadShardIndex(const HeaderSource& file);

// NumPy's zip archive of .npy files.
absl::StatusOr<Contents> ReadNpz(const HeaderSource& file);

// What torch.save writes, as a zip archive or in its legacy layout. Nothing in the file is run.
// Fails with kUnsupportedFormat on a sound file of another kind.
absl::StatusOr<Contents> ReadPytorch(const HeaderSource& file);
bool LooksLikeLegacyPytorch(std::string_view start);

// The .metadata of a folder that torch.distributed.checkpoint has saved. Its tensors are virtual.
absl::StatusOr<Contents> ReadDistributedCheckpoint(const HeaderSource& file);

// Returns the one tensor that torch.save has written into a stretch of `file`.
absl::StatusOr<StoredTensor> ReadSavedTensor(const HeaderSource& file, Stretch stretch);

// A PyTorch checkpoint or llm.c's tokens, whichever the file's start says.
absl::StatusOr<Contents> ReadBin(const HeaderSource& file);
bool LooksLikeBin(std::string_view start);  // Leaves out zip archives, which may be anything.

// Megatron's .idx. The tensor without a key is the whole of the .bin beside it.
absl::StatusOr<Contents> ReadMegatronIndex(const HeaderSource& file);

// TIFF and BigTIFF, with the conventions of OME, ImageJ, tifffile and GeoTIFF.
absl::StatusOr<Contents> ReadTiff(const HeaderSource& file);
bool LooksLikeTiff(std::string_view start);

// NIfTI 1 or 2, which may be gzipped.
absl::StatusOr<Contents> ReadNifti(const HeaderSource& file);
bool LooksLikeNifti(std::string_view start);  // Leaves out gzip files, which may be anything.

// Zarr's zarr.json or .zarray. A group has no tensor.
absl::StatusOr<Contents> ReadZarrMetadata(const HeaderSource& file);

// Zarr's .zattrs, which has labels and no tensor.
absl::StatusOr<Contents> ReadZarrAttributes(const HeaderSource& file);

// A group's zarr.json or .zmetadata: its labels, and the paths of its consolidated metadata as
// groups.
absl::StatusOr<Contents> ReadZarrGroup(const HeaderSource& file);

// Zarr's row, which says which of a folder's files the three functions above read.
FolderFormat ZarrFormat();

}  // namespace tensorslice::format
