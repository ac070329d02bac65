// The structure of a TIFF file, classic or big: a chain of *directories*, each a list of numbered
// *tags*. libtiff cannot be told how much memory it may take, and keeps one directory at a time.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "format/header_source.h"

namespace tensorslice::format::tiff {

enum class Tag : uint16_t {
  kSubfileType = 254,
  kWidth = 256,
  kHeight = 257,
  kBitsPerSample = 258,
  kCompression = 259,
  kPhotometric = 262,
  kFillOrder = 266,
  kDescription = 270,
  kStripOffsets = 273,
  kSamplesPerPixel = 277,
  kRowsPerStrip = 278,
  kStripBytes = 279,
  kXResolution = 282,
  kYResolution = 283,
  kPlanarConfiguration = 284,
  kResolutionUnit = 296,
  kPredictor = 317,
  kTileWidth = 322,
  kTileHeight = 323,
  kTileOffsets = 324,
  kTileBytes = 325,
  kSubdirectories = 330,
  kSampleFormat = 339,
  kJpegTables = 347,
  kSubsampling = 530,
  kDepth = 32997,
  kTileDepth = 32998,
  kMolecularDynamics = 33445,
  kPixelScale = 33550,
  kMetaMorph = 33629,
  kTiePoints = 33922,
  kTransformation = 34264,
  kZeissLsm = 34412,
  kGeoKeys = 34735,
  kGdalMetadata = 42112,
  kGdalNoData = 42113,
  kHamamatsu = 65420,
};

absl::Status Damaged(std::string_view problem);

// What the first bytes say. `file` must outlive this and its directories.
struct Header {
  static absl::StatusOr<Header> Read(const HeaderSource& file);

  // Takes an unsigned number of `bytes` from the front of `text`.
  uint64_t TakeNumber(std::string_view& text, size_t bytes) const;

  const HeaderSource* file = nullptr;
  std::endian byte_order = std::endian::little;
  size_t offset_bytes = 4;
  int64_t first_directory = 0;
};

// Values are read when they are asked for, and their memory is reserved. A tag that is missing, or
// has another kind of values, has none.
class Directory {
 public:
  static absl::StatusOr<Directory> Read(const Header& header, int64_t offset);

  int64_t next() const { return next_; }  // 0 at the chain's end.
  bool Has(Tag tag) const { return Find(tag) != nullptr; }

  // A value above 2^63 - 1 comes out negative.
  absl::StatusOr<std::vector<int64_t>> Integers(Tag tag) const;
  absl::StatusOr<int64_t> Integer(Tag tag, int64_t otherwise) const;
  absl::StatusOr<std::vector<double>> Reals(Tag tag) const;
  absl::StatusOr<std::string> Bytes(Tag tag) const;

  // Ends at the first NUL.
  absl::StatusOr<std::string> Text(Tag tag) const;

 private:
  struct Entry {
    Tag tag;
    uint16_t type;
    int64_t count;
    std::string field;  // The values, or else their offset.
  };

  explicit Directory(const Header& header) : header_(header) {}

  const Entry* Find(Tag tag) const;
  absl::StatusOr<std::string> ValuesOf(const Entry& entry, int64_t width) const;

  Header header_;
  std::vector<Entry> entries_;
  int64_t next_ = 0;
};

}  // namespace tensorslice::format::tiff
