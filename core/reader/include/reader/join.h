// A join is an array that is made of boxes of other arrays, its *members*: the files of an archive
// end to end, or the sources of a virtual dataset. Its grid is uneven, and each cell is a strided
// view of one member, or else the fill value. The reader cuts a transfer by that grid, and gives
// each piece to its member, which it opens only then.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "reader/grid.h"
#include "reader/source.h"
#include "tensorslice/decoding.h"

namespace tensorslice {

inline constexpr int64_t kMaxJoinMembers = 1'000'000;
inline constexpr int kMaxJoinDepth = 8;  // A member may be a join itself.

// Immutable once it is shared. As everywhere in the reader, the characters of a text are a last
// axis, and elements are numbered in row-major order.
class Join {
 public:
  static constexpr int64_t kFill = -1;

  // What one cell reads.
  struct Box {
    int64_t member = kFill;
    int64_t first = 0;       // The number of the member's element that is at the cell's corner.
    PerAxis<int64_t> steps;  // What a step along each axis of the join adds to that number.
  };

  struct Member {
    SourcePointer source;

    // As in a Transfer, these lead from the member's type to the join's. The decoding comes first.
    std::vector<DataType> types;
    std::optional<Decoding> decoding;
  };

  virtual ~Join() = default;

  virtual Box BoxOf(int64_t cell) const = 0;

  // Fails unless the member is as it was when the join was made. This may block.
  virtual absl::StatusOr<Member> Open(int64_t member, absl::Time wanted_at) const = 0;

  // Does what Open does if that is unlikely to block, and cannot fail.
  // The members of one read share a `memo`, which starts null and spares repeated checks.
  using Memo = std::shared_ptr<const void>;
  virtual std::optional<Member> OpenIfBrief(int64_t /*member*/, absl::Time /*wanted_at*/,
                                            Memo& /*memo*/) const {
    return std::nullopt;
  }

  // Returns the words that an error in reading the member starts with.
  virtual std::string Describe(int64_t member) const = 0;

  const Grid& grid() const { return grid_; }
  const ReadNeeds& needs() const { return needs_; }
  const Element& fill() const { return fill_; }  // Little-endian.

 protected:
  Grid grid_;
  ReadNeeds needs_;  // Covers every member.
  Element fill_{};
};

}  // namespace tensorslice
