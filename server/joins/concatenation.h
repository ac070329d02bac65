#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agreement.h"
#include "members.h"
#include "reader/join.h"

namespace tensorslice::server {

// A join whose members follow each other along one axis. Texts are padded to the longest.
class Concatenation final : public Join {
 public:
  // Checks each member against the first. There must be one. `joins` must outlive the result.
  static absl::StatusOr<std::unique_ptr<const Concatenation>> Make(const Joins& joins,
                                                                   Members members,
                                                                   const JoinAxis& axis,
                                                                   const Workers& waiters,
                                                                   const Cache::Reserve& reserve);

  // Returns the join as a look-up gives it. The result shares `self`.
  static FoundTensor AsFound(const std::shared_ptr<const Concatenation>& self);

  // Whether what has been checked can change while the version stays.
  bool has_coordinates_elsewhere() const { return has_coordinates_elsewhere_; }

  Box BoxOf(int64_t cell) const override;
  absl::StatusOr<Member> Open(int64_t member, absl::Time wanted_at) const override;
  std::optional<Member> OpenIfBrief(int64_t member, absl::Time wanted_at,
                                    Memo& memo) const override;
  std::string Describe(int64_t member) const override { return DescribeMember(members_[member]); }

 private:
  struct Part {
    int64_t length = 0;
    int64_t text_length = 1;
    std::optional<Decoding> decoding;
  };

  Concatenation(const Joins& joins, std::vector<Stored> members)
      : joins_(joins), members_(std::move(members)), parts_(members_.size()) {}

  // Returns the join's type, and leaves each part the decoding that leads towards it, if any.
  absl::StatusOr<DataType> ChooseType();
  absl::Status LayOut(const TensorSpec& first, DataType type, bool is_new_axis);
  absl::Status TakeLabels(const FoundTensor& first, const JoinAxis& axis);
  int64_t ScalarCountOf(const Part& part) const;
  absl::StatusOr<Member> OpenArray(int64_t member, StoredArray&& array, absl::Time wanted_at) const;

  const Joins& joins_;
  const std::vector<Stored> members_;
  std::vector<Part> parts_;      // For each member.
  std::vector<int64_t> filled_;  // The members that are not empty. Each is a row of cells.
  size_t axis_ = 0;
  DataType stored_type_ = DataType::kUint8;
  bool is_decoded_ = false;
  bool has_fractions_ = false;  // Whether times have been restated from finer units.
  bool has_coordinates_elsewhere_ = false;
  bool maps_members_ = false;
  std::optional<FoundTensor> found_;  // Without its pointer to this object.
};

}  // namespace tensorslice::server
