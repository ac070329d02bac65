// Plan once, run many times:
//
//   absl::StatusOr<Plan> plan = Plan::Make(Index{Ellipsis{}, Slice{.step = -1}}, image.layout());
//   absl::Status status = plan->Run(CpuBackend(), image.bytes(), out);
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <variant>

#include "absl/status/statusor.h"
#include "tensorslice/backend.h"
#include "tensorslice/layout.h"
#include "tensorslice/operation.h"
#include "tensorslice/strided_copy.h"

namespace tensorslice {

// An operation reduced to loops. Immutable, so any number of threads may run it at once.
class Plan {
 public:
  // These plan an operation. Every error that the operation itself can cause arises here, and is
  // the one that Validate gives.
  static absl::StatusOr<Plan> Make(const SliceOperation& slice, const Layout& source);
  static absl::StatusOr<Plan> Make(const Range& range);

  // Plans a chain of steps. `reserve` is asked before each table is built.
  static absl::StatusOr<Plan> FromSteps(const Steps& steps, const Layout& source,
                                        ReserveBytes reserve = ReserveFreely);

  // `view` must have been made with the ByteStrides of `source`.
  static Plan FromView(View view, const Layout& source);

  const TensorSpec& result() const { return result_; }

  // Returns the loops of a slice, which are valid while the plan or a copy of it lives. Returns
  // null for a range, and for a view that pads or casts.
  const StridedCopy* copy() const { return is_plain_ ? std::get_if<StridedCopy>(&work_) : nullptr; }

  // Returns the view of a plan that was made from one, and otherwise null.
  const View* view() const { return view_.get(); }

  // Returns loops over all of the result, with the strides that most of it is read with. They are
  // for estimates, and may lead outside the source. The plan must not be a range.
  const StridedCopy& outline() const { return std::get<StridedCopy>(work_); }

  // Returns the terms of a range, or null for a slice.
  const Progression* progression() const { return std::get_if<Progression>(&work_); }

  // Returns the size of the source that the plan was made for, or zero for a range.
  int64_t source_bytes() const { return source_bytes_; }

  // Writes the elements `range` of the result to `out`, which has room for exactly those and does
  // not overlap `source`. `source` is all the bytes of the planned layout, or empty for a range.
  absl::Status Run(const Backend& backend, std::span<const std::byte> source, ElementRange range,
                   std::span<std::byte> out) const;

  // Writes the whole result.
  absl::Status Run(const Backend& backend, std::span<const std::byte> source,
                   std::span<std::byte> out) const {
    return Run(backend, source, {0, result_.element_count()}, out);
  }

  // Calls `visit` with transfers that together write what Run would, each with its part of `out`.
  // The first error ends that. The plan must not be a range.
  using TransferVisitor = absl::FunctionRef<absl::Status(const Transfer&, std::span<std::byte>)>;
  absl::Status ForEachTransfer(ElementRange range, std::span<std::byte> out,
                               TransferVisitor visit) const;

  std::string ToString() const;

 private:
  explicit Plan(TensorSpec&& result) : result_(std::move(result)) {}

  TensorSpec result_;
  int64_t source_bytes_ = 0;
  std::variant<StridedCopy, Progression> work_;
  std::shared_ptr<const IndexList> list_;  // What the copy's list axis points into.
  std::shared_ptr<const View> view_;
  bool is_plain_ = true;  // Otherwise the copy is only an outline.
};

}  // namespace tensorslice
