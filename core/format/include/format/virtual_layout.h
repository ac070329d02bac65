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

// A virtual dataset of HDF5. Each mapping pairs the elements of two selections in row-major order,
// and of two that overlap the later wins. In a source's names, "%b" is the number of a block of an
// unlimited selection, and "%%" is "%".
struct VirtualLayout {
  struct Mapping {
    Link source;
    Selection from;
    Selection to;
  };

  std::vector<Mapping> mappings;
  std::string fill;  // One element, in the tensor's byte order.
};

}  // namespace tensorslice::format
