#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "coordinates.h"
#include "joins/joins.h"

namespace tensorslice::server {

// What one member adds to a join.
struct Contribution {
  int64_t length = 0;  // Along the join's axis.
  int64_t text_length = 1;
  std::optional<Decoding> decoding;  // Has a recount if the member's times start from another date.
  ReadNeeds needs;
  bool has_coordinates_elsewhere = false;  // If so, they can change while its version stays.
};

// Returns the axis that a tensor has for `wanted`, or no value. A new axis counts the join's.
std::optional<size_t> FindAxis(const JoinAxis& wanted, const format::StoredTensor& tensor);

// What the first member of a join demands of all. Thread-safe.
class Agreement {
 public:
  // The references must outlive the agreement.
  static absl::StatusOr<Agreement> Make(const Joins& joins, std::span<const Stored> members,
                                        const JoinAxis& axis);

  const FoundTensor& first() const { return first_; }
  size_t axis() const { return axis_; }

  // Fails, with both members and their difference named, unless `member` fits the first.
  absl::StatusOr<Contribution> Check(const Stored& member) const;

 private:
  Agreement(const Joins& joins, const Stored& name, FoundTensor first)
      : joins_(joins), first_name_(name), first_(std::move(first)) {}

  absl::Status FindBounded(std::span<const Stored> members, const JoinAxis& axis);
  absl::Status ReadCoordinates(std::span<const Stored> members);
  absl::Status CheckLayout(const format::StoredTensor& tensor) const;
  absl::StatusOr<Contribution> Compare(const Stored& member, const FoundTensor& found) const;
  absl::StatusOr<FoundTensor> FindBeside(const Neighbour& place, const Stored& member,
                                         const FoundTensor& found,
                                         Contribution& contribution) const;

  const Joins& joins_;
  const Stored& first_name_;
  FoundTensor first_;
  size_t axis_ = 0;
  bool is_new_axis_ = false;
  format::Meaning meaning_;
  std::optional<Neighbour> bounded_;  // The members are its bounds, and take its units.
  std::vector<SharedCoordinate> coordinates_;
};

}  // namespace tensorslice::server
