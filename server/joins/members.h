// Which tensors a join has. Its version is their number, and the sum of a hash of each one's name
// and version. So any replica can find the members that a version saw, among those that match now.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "joins/joins.h"

namespace tensorslice::server {

struct Members {
  std::vector<Stored> pinned;  // In order, each with its version.
  std::string version;
};

// Names that may be members, in order.
struct Candidates {
  std::vector<Stored> names;
  bool are_listed = false;  // If not, a glob has found them, and may have found others before.
  bool may_lack = false;    // Whether one that is no tensor is just no match.
};

// Returns the members as they are now, which may be none, or else those of `version`.
absl::StatusOr<Members> FindMembers(const Joins& joins, Candidates candidates, const JoinAxis& axis,
                                    std::string_view version, const Workers& waiters);

// Does what `waiters.ForEach` does, but what lacked memory beside others runs again alone.
absl::Status ForEachMember(const Workers& waiters, size_t count,
                           absl::FunctionRef<absl::Status(size_t)> work);

bool IsVersionOfJoin(std::string_view version);

std::string DescribeMember(const Stored& member);
int64_t MemoryBytesOf(std::span<const Stored> members);

}  // namespace tensorslice::server
