#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "coordinates.h"
#include "joins/joins.h"
#include "tensorslice/internal/mutex.h"

namespace tensorslice::server {

// What one member adds to a join.
struct Contribution {
  int64_t length = 0;  // Along the join's axis.
  int64_t text_length = 1;
  std::optional<Decoding> decoding;  // Has a recount if the member's times have other units.
  ReadNeeds needs;
  bool has_coordinates_elsewhere = false;  // If so, they can change while its version stays.
};

// Returns the axis that is `wanted` of a tensor, or no value. A new axis counts the join's.
// `dimensions` has a name for each axis, which may be empty.
std::optional<size_t> FindAxis(const JoinAxis& wanted, std::span<const std::string> dimensions);

// What the members of a join demand of each other. The first sets the type, the shape and the
// units. A dimension's name or a coordinate is set by the first that is checked and has it.
// Thread-safe.
class Agreement {
 public:
  // Takes the members as they are pinned. The references must outlive the agreement.
  Agreement(const Joins& joins, std::span<const Stored> members, const JoinAxis& axis);

  // Checks the first member. Call it before the rest.
  absl::Status Begin();

  const FoundTensor& first() const { return *first_; }
  size_t axis() const { return axis_; }

  // Fails, with two members and their difference named, unless `member` fits the others.
  absl::StatusOr<Contribution> Check(const Stored& member);

 private:
  // A member that is being checked.
  struct Subject {
    const Stored& name;
    const FoundTensor& found;
    std::vector<std::string> dimensions;
    Contribution contribution = {};
    const Stored* other = nullptr;  // The member that it is being compared with.
  };

  template <typename T>
  struct SetBy {
    const Stored* member = nullptr;
    T value = {};
  };

  absl::Status Compare(Subject& subject);
  absl::Status CheckLayout(const TensorSpec& spec) const;
  absl::Status CheckDimensions(Subject& subject);
  absl::Status CheckCoordinate(Subject& subject, const std::string& leaf);

  // Bounds without units have those of the tensor that names them.
  absl::StatusOr<format::Meaning> MeaningOf(Subject& subject) const;

  // Returns the nearest tensor named `leaf` around a member, unless all members share it.
  absl::StatusOr<std::optional<FoundTensor>> FindNeighbour(Subject& subject,
                                                           const std::string& leaf) const;

  const Joins& joins_;
  const Stored& first_name_;
  const JoinAxis& wanted_axis_;
  std::string shared_start_;  // Of all members' names.
  std::optional<FoundTensor> first_;
  size_t axis_ = 0;
  format::Meaning meaning_;
  Mutex mutex_;
  SetBy<std::vector<std::string>> dimensions_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, SetBy<std::shared_ptr<const Coordinate>>> coordinates_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorslice::server
