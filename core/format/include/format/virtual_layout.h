// What a file says of tensors that lie elsewhere.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tensorslice::format {

// Leads to a tensor or a group.
struct Link {
  std::string file;  // As the writer gave it. It is empty for this file.
  std::string key;
};

// Picks `count` blocks along one axis, which start `stride` apart.
struct BlockRange {
  static constexpr int64_t kUnlimited = -1;  // A count or a block that goes on as far as data does.

  bool is_unlimited() const { return count == kUnlimited || block == kUnlimited; }

  int64_t start = 0;
  int64_t stride = 1;
  int64_t count = 1;
  int64_t block = 1;
  std::vector<int64_t> positions = {};  // Unless empty, these stand in for the above, in order.
};

// Has a range for each axis, or none for all of a tensor.
using Selection = std::vector<BlockRange>;

// Some bytes of a file, which may turn out to lack them.
struct Stretch {
  int64_t offset = 0;
  int64_t bytes = 0;
};

// A virtual dataset of HDF5, or a tensor of a distributed checkpoint. Each mapping pairs the
// elements of two selections in row-major order, and of two that overlap the later wins.
struct VirtualLayout {
  enum class Sources : uint8_t {
    // Each is a key of its file. In its names, "%b" is the number of a block of an unlimited
    // selection, and "%%" is "%". What no mapping covers has the fill value.
    kKeys,
    // In these two kinds, each source is a stretch of its file, and together they cover the tensor.
    kBytes,
    kSavedTensors,  // As torch.save writes one.
  };

  struct Mapping {
    Link source;
    Selection from;
    Selection to;
    Stretch stretch = {};
  };

  std::vector<Mapping> mappings;
  std::string fill;  // One element, in the tensor's byte order.
  Sources sources = Sources::kKeys;
};

}  // namespace tensorslice::format
