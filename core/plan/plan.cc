#include "tensorslice/plan.h"

#include <algorithm>

#include "tensorslice/error.h"
#include "tensorslice/internal/boxes.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/summary_input.h"
#include "view_transfers.h"

namespace tensorslice {

// Older releases of Abseil may have a tag of their own, and newer ones deprecate its name.
#if defined(ABSL_LTS_RELEASE_VERSION) && ABSL_LTS_RELEASE_VERSION < 20250512
using absl::in_place;
#else
using std::in_place;
#endif
namespace {

class InputInMemory final : public SummaryInput {
 public:
  InputInMemory(const Plan& summarizing, std::span<const std::byte> source, std::stop_token stop)
      : plan_(*summarizing.summary_input()),
        blocks_(*summarizing.view()->summary),
        source_(source),
        stop_(std::move(stop)) {}

  const Plan& plan() const override { return plan_; }
  const SummaryBlocks& blocks() const override { return blocks_; }
  std::span<const std::byte> BytesAtHand(const StridedCopy& /*block*/) const override {
    return source_;
  }
  absl::Status Read(const Plan& block, std::span<std::byte> out, const Backend& backend,
                    bool /*is_alone*/) const override {
    return block.Run(backend, source_, out);
  }
  absl::Status OnProgress(int64_t /*elements*/) const override {
    return stop_.stop_requested() ? absl::CancelledError() : absl::OkStatus();
  }

 private:
  const Plan& plan_;
  const SummaryBlocks blocks_;
  const std::span<const std::byte> source_;
  const std::stop_token stop_;
};

}  // namespace

[[gnu::flatten]] absl::StatusOr<Plan> Plan::Make(const SliceOperation& slice,
                                                 const Layout& source) {
  return Make(slice, {}, source, source.ByteStrides());
}

absl::StatusOr<Plan> Plan::FromSteps(const Steps& steps, const Layout& source,
                                     ReserveBytes reserve) {
  return Make(Index(), steps, source, source.ByteStrides(), reserve);
}

absl::StatusOr<Plan> Plan::Make(const SliceOperation& slice, const Steps& steps,
                                const Layout& source, const PerAxis<int64_t>& strides,
                                ReserveBytes reserve, std::shared_ptr<const Decoding> decoding) {
  absl::StatusOr<Plan> plan(in_place, Private(), source.spec);
  plan->view_.decoding = std::move(decoding);
  if (absl::Status status = plan->view_.Build(slice, steps, strides, reserve); status.ok()) {
    if (const int64_t length = source.spec.text_length(); length > 1) {
      const bool is_given = std::ssize(strides) > source.spec.rank();
      plan->view_.loops.emplace_back().segments.push_back(
          {.count = length, .step = is_given ? strides.back() : ByteWidth(source.spec.type())});
    }
    plan->Complete(ByteWidth(source.spec.type()), source.SwapBytes(), source.spec.byte_count());
  } else {
    plan = std::move(status);
  }
  return plan;
}

absl::StatusOr<Plan> Plan::Make(const Range& range) {
  TS_ASSIGN_OR_RETURN(const Progression progression, Resolve(range));
  TS_ASSIGN_OR_RETURN(const TensorSpec result, TensorSpec::Make(range.type, {progression.count}));
  Plan plan(Private(), result);
  plan.work_ = progression;
  return plan;
}

absl::StatusOr<Plan> Plan::Part(const IndexStep& index) const {
  Plan part(Private(), result());
  part.view_ = view_;
  part.view_.table_entries = 0;
  TS_RETURN_IF_ERROR(part.view_.Apply(index));
  part.Complete(outline().element_bytes, outline().swap_bytes, source_bytes_);
  return part;
}

void Plan::Complete(int element_bytes, int swap_bytes, int64_t source_bytes) {
  source_bytes_ = source_bytes;
  if (view_.summary == nullptr) return DrawOutline(element_bytes, swap_bytes);
  const auto input = std::make_shared<Plan>(Private(), view_.summary->input.result);
  input->view_ = view_.summary->input;
  input->Complete(element_bytes, swap_bytes, source_bytes);
  summary_input_ = input;
  DrawOutline(ByteWidth(view_.summary->type), /*swap_bytes=*/1);
}

[[gnu::flatten]] void Plan::DrawOutline(int element_bytes, int swap_bytes) {
  is_outline_exact_ = view_.fill == 0;
  auto& copy = std::get<StridedCopy>(work_);
  copy.element_bytes = element_bytes;
  copy.swap_bytes = swap_bytes;
  copy.byte_offset = view_.origin;
  if (result().element_count() == 0) copy.AppendAxis({.count = 0});
  for (const Loop& loop : view_.loops) {
    if (const Segment& only = loop.segments.front(); loop.segments.size() == 1) {
      copy.AppendAxis({only.count, only.step, only.list});
      continue;
    }
    is_outline_exact_ = false;
    const auto elements_read = [](const Segment& segment) {
      return segment.fill == 0 ? segment.count : 0;
    };
    const int64_t step = std::ranges::max_element(loop.segments, {}, elements_read)->step;
    // Padding can stretch a loop far beyond its source.
    copy.AppendAxis({loop.count(), std::abs(step) <= INT64_MAX / 64 / loop.count() ? step : 0});
  }
}

absl::Status Plan::Run(const Backend& backend, std::span<const std::byte> source,
                       ElementRange range, std::span<std::byte> out,
                       const std::stop_token& stop) const {
  if (range.begin < 0 || range.begin > range.end || range.end > result().scalar_count()) {
    return Error(ErrorReason::kInvalidOffset, "elements %d to %d are not within a result of %d",
                 range.begin, range.end, result().scalar_count());
  }
  const int width = ByteWidth(result().type());
  if (std::ssize(source) != source_bytes_ || std::ssize(out) != range.size() * width) {
    return Error(ErrorReason::kSizeMismatch,
                 "the plan reads a source of %d bytes and writes %d, but was given %d and %d",
                 source_bytes_, range.size() * width, source.size(), out.size());
  }
  if (progression() != nullptr) return backend.Fill(*progression(), range, out);
  if (summary_input_ != nullptr)
    return backend.Summarize(*this, InputInMemory(*this, source, stop), range, out);
  return ForEachTransfer(range, out, [&](const Transfer& transfer, std::span<std::byte> part) {
    return backend.Apply(transfer, source, part);
  });
}

absl::Status Plan::ForEachTransfer(ElementRange range, std::span<std::byte> out,
                                   TransferVisitor visit) const {
  if (!is_outline_exact_) return ForEachTransferOf(view_, outline().swap_bytes, range, out, visit);
  // The outline has merged the loops that continue each other, so it gives fewer and larger boxes.
  return CopyBoxes(outline(), range, out,
                   [&](const StridedCopy& box, std::span<std::byte> box_out) {
                     return visit(Transfer::Of(box, view_.casts(), view_.decodings()), box_out);
                   });
}

std::string Plan::ToString() const {
  if (progression() != nullptr) return result().ToString() + " from a range";
  if (const Summary* summary = view_.summary.get()) {
    return absl::StrFormat("%s from the %s of %s", result().ToString(),
                           NameOf(summary->statistic, summary->skips_nan),
                           summary_input_->ToString());
  }
  return absl::StrFormat("%s from %s%s", result().ToString(),
                         is_outline_exact_ ? "" : "a view over about ", outline().ToString());
}

}  // namespace tensorslice
