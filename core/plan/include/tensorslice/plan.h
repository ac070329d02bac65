// Plan once, run many times:
//
//   absl::StatusOr<Plan> plan = Plan::Make(Index{Ellipsis{}, Slice{.step = -1}}, image.layout());
//   absl::Status status = plan->Run(CpuBackend(), image.bytes(), out);
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <utility>
#include <variant>

#include "absl/status/statusor.h"
#include "tensorslice/backend.h"
#include "tensorslice/layout.h"
#include "tensorslice/operation.h"
#include "tensorslice/strided_copy.h"

namespace tensorslice {

// An operation reduced to loops. Immutable, so any number of threads may run it at once. The
// characters of text are one more loop, and a range of its result counts characters.
class Plan {
  struct Private {};

 public:
  // These plan an operation. Every error that the operation itself can cause arises here, and is
  // the one that Validate gives.
  static absl::StatusOr<Plan> Make(const SliceOperation& slice, const Layout& source);
  static absl::StatusOr<Plan> Make(const Range& range);

  // Plans `slice` and then `steps`, over addresses that are `strides` apart along the axes of
  // `source`. Only a plan over source.ByteStrides() can be Run. `reserve` is asked before each
  // table is built. One stride more than there are axes is that of the characters of text.
  // `decoding` is what a DecodeStep does.
  static absl::StatusOr<Plan> Make(const SliceOperation& slice, const Steps& steps,
                                   const Layout& source, const PerAxis<int64_t>& strides,
                                   ReserveBytes reserve = ReserveFreely,
                                   std::shared_ptr<const Decoding> decoding = nullptr);

  // Plans a chain of steps.
  static absl::StatusOr<Plan> FromSteps(const Steps& steps, const Layout& source,
                                        ReserveBytes reserve = ReserveFreely);

  const TensorSpec& result() const { return view_.result; }

  // Returns the view of a slice, which is part of this object, or null for a range.
  const View* view() const { return progression() == nullptr ? &view_ : nullptr; }

  // Returns the plan of the steps before a summary, or null if there is none. With a summary, the
  // view, the outline and the transfers of this plan read the summary's results.
  const Plan* summary_input() const { return summary_input_.get(); }

  // Returns the plan of `index` on this plan's result. This plan must have no summary, and be no
  // range.
  absl::StatusOr<Plan> Part(const IndexStep& index) const;

  // Returns loops over all of the result, with the strides that most elements are read with. Unless
  // is_outline_exact(), the loops are for estimates, and may lead outside the source. The plan must
  // not be a range.
  const StridedCopy& outline() const { return std::get<StridedCopy>(work_); }

  // Returns whether the outline reads just what the view does, which is so unless the view pads.
  bool is_outline_exact() const { return is_outline_exact_; }

  // Returns the outline if copying by it is all that the plan does. Returns null for a range, and
  // for a view that pads, casts or summarises.
  const StridedCopy* copy() const {
    return is_outline_exact_ && view_.casts().empty() && !summary_input_ ? &outline() : nullptr;
  }

  // Returns the terms of a range, or null for a slice.
  const Progression* progression() const { return std::get_if<Progression>(&work_); }

  // Returns the size of the source that the plan was made for, or zero for a range.
  int64_t source_bytes() const { return source_bytes_; }

  // Writes the elements `range` of the result to `out`, which has room for exactly those and does
  // not overlap `source`. `source` is all the bytes of the planned layout, or empty for a range.
  // A summary ends with CANCELLED soon after `stop` is requested.
  absl::Status Run(const Backend& backend, std::span<const std::byte> source, ElementRange range,
                   std::span<std::byte> out, const std::stop_token& stop = {}) const;

  // Writes the whole result.
  absl::Status Run(const Backend& backend, std::span<const std::byte> source,
                   std::span<std::byte> out, const std::stop_token& stop = {}) const {
    return Run(backend, source, {0, result().scalar_count()}, out, stop);
  }

  // Calls `visit` with transfers that together write what Run would, each with its part of `out`.
  // The first error ends the walk. The plan must not be a range.
  using TransferVisitor = absl::FunctionRef<absl::Status(const Transfer&, std::span<std::byte>)>;
  absl::Status ForEachTransfer(ElementRange range, std::span<std::byte> out,
                               TransferVisitor visit) const;

  std::string ToString() const;

  // Public only so that a StatusOr can build a plan in place, which spares planning a move.
  Plan(Private /*unused*/, const TensorSpec& result) : view_{.result = result} {}

 private:
  // Derives the members below `view_` from the finished view.
  void Complete(int element_bytes, int swap_bytes, int64_t source_bytes);
  void DrawOutline(int element_bytes, int swap_bytes);

  View view_;  // A range uses only the view's `result`.
  std::variant<StridedCopy, Progression> work_;
  std::shared_ptr<const Plan> summary_input_;
  int64_t source_bytes_ = 0;
  bool is_outline_exact_ = false;
};

}  // namespace tensorslice
