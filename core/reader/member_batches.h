#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <span>
#include <vector>

#include "reader/join.h"
#include "reader/reader.h"
#include "schedule.h"

namespace tensorslice {

// Takes the cells of a schedule of joins a batch of members at a time, and turns their pieces into
// transfers from those members. A batch is as large as memory and descriptors allow, so that the
// members' fetches share a window, and their chunks the workers.
class MemberBatches {
 public:
  using Visitor =
      absl::FunctionRef<absl::Status(const Source&, const Transfer&, std::span<std::byte>)>;

  // The references must outlive this object.
  MemberBatches(const Schedule& schedule, const ReadContext& context);

  bool has_more() const { return end_ < cells_.size(); }

  // Closes the batch, and opens the members of the next.
  absl::Status OpenNext();

  // Returns the batch's share of the schedule's cells.
  double share() const {
    return static_cast<double>(end_ - begin_) / static_cast<double>(cells_.size());
  }

  // Visits the batch's transfers. What one borrows from a member lasts until the next batch.
  absl::Status ForEachTransfer(Visitor visit);

  // Fails if a member of the batch may have changed.
  absl::Status Confirm();

  // Returns `error` with the member named in front, if `member` is the source of one.
  absl::Status Blame(const Source* member, const absl::Status& error);

  // Returns the join that the last error concerns, or null if that is unknown.
  const Source* culprit() const { return culprit_; }

 private:
  struct JoinCell {
    const Source* join;
    int64_t member;
    int64_t position;  // In the schedule.
  };

  // A member's conversion and then a view's, for transfers to borrow.
  struct Chain {
    std::vector<DataType> types;
    std::vector<const Decoding*> decodings;

    bool operator==(const Chain&) const = default;
  };

  struct OpenMember {
    std::span<const JoinCell> cells;
    Join::Member member = {};
    std::list<Chain> chains = {};
  };

  absl::Status ForEachMember(absl::FunctionRef<absl::Status(OpenMember&)> work);
  absl::Status Blame(const OpenMember& open, const absl::Status& error);
  absl::Status VisitCell(OpenMember& open, int64_t position, Visitor visit) const;
  static Transfer Converting(Transfer piece, OpenMember& open);

  const Schedule& schedule_;
  const ReadContext& context_;
  Loan loan_;
  std::vector<JoinCell> cells_;  // Those of one member follow each other.
  size_t begin_ = 0;             // The batch has the cells from here to end_.
  size_t end_ = 0;
  std::vector<OpenMember> members_;
  Join::Memo memo_;
  std::atomic<const Source*> culprit_ = nullptr;
};

}  // namespace tensorslice
