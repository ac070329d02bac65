#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "format/virtual_layout.h"
#include "reader/join.h"

namespace tensorslice::server {

// Where one mapping of a virtual dataset puts the elements of its source.
//
// Both selections are read as numbers with mixed digits: a block's position, and a position within
// the block, for each axis. The digits are split until both sides have the same, as when NumPy
// reshapes without a copy. Each digit then steps along one axis of the dataset, and through the
// row-major numbers of the source.
class Placement {
 public:
  // Both selections have a range for each axis, and no limit is open. Fails unless they lie within
  // their shapes and can be paired.
  static absl::StatusOr<Placement> Make(const format::Selection& to, const Shape& shape,
                                        const format::Selection& from, const Shape& source_shape);

  // Returns how many unbroken stretches the mapping covers along `axis`.
  int64_t RunCount(size_t axis) const;
  ElementRange RunAt(size_t axis, int64_t run) const;

  // `corner` is that of a cell within one run of each axis.
  Join::Box BoxAt(const Coordinates& corner, int64_t member) const;

 private:
  struct Digit {
    int64_t count;
    int64_t step;
    int64_t source_step = 0;
  };

  struct Axis {
    int64_t start = 0;
    Digit run = {1, 1};        // The innermost digit, if its step is 1.
    std::vector<Digit> outer;  // From the innermost on.
  };

  static std::vector<Digit> DigitsOf(const format::BlockRange& range);

  std::vector<Axis> axes_;
  int64_t source_start_ = 0;
};

}  // namespace tensorslice::server
