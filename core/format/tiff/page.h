#pragma once

#include <compare>
#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <vector>

#include "format/element_type.h"
#include "storage/blob.h"
#include "tiff/directory.h"

namespace tensorslice::format::tiff {

// All that says how an image's samples are stored, but where. A *segment* is a strip or a tile.
struct Coding {
  enum Compression : uint16_t {
    kNone = 1,
    kLzw = 5,
    kJpeg = 7,
    kDeflate = 8,
    kPackBits = 32773,
    kOldDeflate = 32946,
    kZstd = 50000
  };

  static constexpr int64_t kYCbCr = 6;  // A value of `photometric`.

  auto operator<=>(const Coding&) const = default;

  // Returns the type that holds a sample, or an error for one that is not read.
  absl::StatusOr<DataType> Type() const;

  int64_t planes() const { return is_planar ? samples : 1; }
  int64_t interleaved() const { return is_planar ? 1 : samples; }

  int64_t width = 0;
  int64_t height = 0;
  int64_t depth = 1;
  int64_t samples = 1;  // Of a pixel.
  bool is_planar = false;
  bool is_tiled = false;
  int64_t segment_width = 0;
  int64_t segment_height = 0;
  int64_t segment_depth = 1;
  int64_t bits = 1;           // 0 if the samples differ.
  int64_t sample_format = 1;  // Likewise.
  int64_t compression = kNone;
  int64_t predictor = 1;
  int64_t photometric = 0;
  int64_t fill_order = 1;
  bool is_subsampled = false;
};

// One image.
struct Page {
  // Returns where the samples lie, if they are there as they are, in order and with no gap.
  std::optional<ByteRange> PlainRange() const;

  Directory directory;
  Coding coding;
  std::vector<ByteRange> segments = {};  // One with no bytes was never written.
  bool is_reduced = false;
  std::vector<const Page*> children = {};
};

// The pages of a file, each with those of its subdirectories.
class Pages {
 public:
  explicit Pages(const Header& header) : header_(header), next_(header.first_directory) {}

  const Header& header() const { return header_; }

  // Reads on until there are `count` pages in the chain, or the chain ends.
  absl::Status ReadUpTo(size_t count = SIZE_MAX);

  // Those that have been read. Directories without an image are left out.
  const std::vector<const Page*>& chain() const { return chain_; }

 private:
  absl::StatusOr<Page*> ReadPage(int64_t offset, int64_t& next);

  const Header header_;
  int64_t next_;
  std::set<int64_t> seen_;
  std::deque<Page> all_;
  std::vector<const Page*> chain_;
};

}  // namespace tensorslice::format::tiff
