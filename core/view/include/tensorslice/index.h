// NumPy's index, which every other dialect of slice is translated to.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"

namespace tensorslice {

// start:stop:step. Bounds count from the end if negative, and are then clamped.
struct Slice {
  std::optional<int64_t> start;
  std::optional<int64_t> stop;
  int64_t step = 1;

  bool operator==(const Slice&) const = default;
};

// `...`: as many whole axes as the other terms leave.
struct Ellipsis {
  bool operator==(const Ellipsis&) const = default;
};

// `None`: a new axis of length 1.
struct NewAxis {
  bool operator==(const NewAxis&) const = default;
};

// Positions along one axis, in any order and with repeats. Several lists in one index pair up.
using IndexList = std::vector<int64_t>;

inline constexpr int64_t kMaxListEntries = int64_t{1} << 22U;

// An integer picks one position and drops its axis.
using IndexTerm = std::variant<int64_t, Slice, Ellipsis, NewAxis, IndexList>;

// x[1:3, None, -1] is Index{Slice{1, 3}, NewAxis{}, -1}.
using Index = std::vector<IndexTerm>;

// Reads what Python allows between the brackets of x[...], with integer literals for numbers:
// "1:3, ::-1, None, ..., [7, 3]". Brackets around the whole text are those of x[...], so a lone
// list is "[[7, 3]]" or "[7, 3],". Also reads an index as Python prints it, such as
// "(slice(1, None, None), [np.int64(3)])", and "np.s_[1:, 2]".
absl::StatusOr<Index> ParseIndex(std::string_view text);

}  // namespace tensorslice
