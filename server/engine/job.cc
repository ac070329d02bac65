#include "server/job.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <map>
#include <unordered_map>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "format/conventions.h"
#include "storage/blob.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/boxes.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/summary.h"

namespace tensorslice::server {
namespace {

constexpr size_t kMaxOperationsOfAMessage = 4096;
constexpr size_t kMaxBriefOperations = 16;
constexpr int64_t kMaxBriefSummarizedElements = 1 << 16;
constexpr int64_t kMaxShortSummarizedElements = 1 << 22;

// Returns what a slice's plan and its description keep on the heap, beside tables and segments.
int64_t HeapBytesOf(const Plan& plan) {
  const auto spilled = []<typename Values>(const Values& values) -> int64_t {
    constexpr int64_t kAllocatorBytes = 16;
    if (values.capacity() <= Values().capacity()) return 0;
    return values.capacity() * sizeof(typename Values::value_type) + kAllocatorBytes;
  };
  const View& view = *plan.view();
  const Plan* input = plan.summary_input();
  // The manifest and its copy for the reply have the shape too.
  return (input != nullptr ? int64_t{sizeof(Plan)} + 2 * HeapBytesOf(*input) : 0) +
         spilled(view.loops) + spilled(view.types) + spilled(view.fills) +
         spilled(plan.outline().axes) + 3 * spilled(view.result.shape()) + view.tables.size() * 128;
}

// Reads a source's attributes once, however many operations decode it.
class Decodings {
 public:
  absl::StatusOr<std::shared_ptr<const Decoding>> Of(const Source& source) {
    if (const auto found = known_.find(&source); found != known_.end()) return found->second;
    const auto decoding = format::DecodingOf(source.tensor());
    if (!decoding.ok()) return WithContext(decoding.status(), "the tensor cannot be decoded");
    return known_[&source] = *decoding ? std::make_shared<const Decoding>(**decoding) : nullptr;
  }

 private:
  std::map<const Source*, std::shared_ptr<const Decoding>> known_;
};

std::vector<std::string> DimensionNamesOf(const Source* source) {
  if (source == nullptr || source->tensor().labels == nullptr) return {};
  return source->tensor().labels->dimension_names;
}

absl::StatusOr<Plan> PlanOperation(const Operation& operation, const Batch& batch,
                                   const Sources& sources, Decodings& decodings,
                                   ReserveBytes reserve) {
  if (const auto* range = std::get_if<Range>(&operation.kind)) {
    return operation.steps.empty() ? Plan::Make(*range)
                                   : Error(ErrorReason::kInvalidRange, "a range takes no steps");
  }
  if (operation.source < 0 || operation.source >= std::ssize(sources)) {
    return Error(ErrorReason::kMalformedMessage, "source %d does not exist; the batch has %d",
                 operation.source, sources.size());
  }
  const auto& slice = std::get<SliceOperation>(operation.kind);
  const SourcePointer& source = sources[operation.source];
  std::shared_ptr<const Decoding> decoding;
  if (source != nullptr && Decodes(operation.steps)) {
    TS_ASSIGN_OR_RETURN(decoding, decodings.Of(*source));
  }
  const auto plan = [&](const Layout& layout,
                        const PerAxis<int64_t>& strides) -> absl::StatusOr<Plan> {
    const auto make = [&](const SliceOperation& first, const Steps& steps) {
      return Plan::Make(first, steps, layout, strides, reserve, std::move(decoding));
    };
    Steps numbered;
    if (NamesAnAxis(operation.steps)) {
      TS_ASSIGN_OR_RETURN(numbered, ToSteps(slice, operation.steps, layout.spec.shape()));
      TS_ASSIGN_OR_RETURN(numbered, WithNumberedAxes(std::move(numbered), layout.spec,
                                                     DimensionNamesOf(source.get()), reserve));
    }
    absl::StatusOr<Plan> made =
        numbered.empty() ? make(slice, operation.steps) : make(Index(), numbered);
    if (const int64_t bytes = made.ok() ? HeapBytesOf(*made) : 0; bytes > 0) {
      if (absl::Status status = reserve(bytes); !status.ok()) made = std::move(status);
    }
    return made;
  };
  if (source != nullptr) return plan(source->layout(), source->strides());
  const Layout layout{std::get<TensorSpec>(batch.sources[operation.source])};
  return plan(layout, layout.ByteStrides());
}

}  // namespace

int64_t Job::PlanningBytes(const Batch& batch) {
  constexpr int64_t kBytesOfADescription = sizeof(TensorSpec) + 192;
  return std::ssize(batch.operations) * (sizeof(PlannedOperation) + kBytesOfADescription);
}

absl::StatusOr<Job> Job::Make(const Batch& batch, Sources sources, ReserveBytes reserve) {
  Job job;
  Decodings decodings;
  job.operations_.reserve(batch.operations.size());
  job.manifest_.results.reserve(batch.operations.size());
  for (const Operation& operation : batch.operations) {
    absl::StatusOr<Plan> plan = PlanOperation(operation, batch, sources, decodings, reserve);
    if (!plan.ok()) {
      return BlameOperation(plan.status(), std::ssize(job.operations_),
                            std::ssize(batch.operations));
    }
    job.manifest_.results.push_back(plan->result());
    job.operations_.push_back({*std::move(plan), operation.source});
  }
  TS_RETURN_IF_ERROR(job.manifest_.ByteCount().status());

  job.starts_.reserve(job.operations_.size() + 1);
  job.starts_.push_back(0);
  for (const TensorSpec& result : job.manifest_.results) {
    job.starts_.push_back(job.starts_.back() + result.byte_count());
  }
  for (const auto& source : sources)
    job.manifest_.source_versions.push_back(source ? source->version() : "");
  job.sources_ = std::move(sources);
  return job;
}

ReadCost Job::CostOfReads(const ReadLimits& limits, bool may_be_brief) const {
  ReadCost cost{{may_be_brief ? Work::kBrief : Work::kCompute}};
  if (SummarizedElements() > kMaxShortSummarizedElements) cost.demand.work = Work::kSummary;
  for (const PlannedOperation& operation : operations_) {
    if (const Source* source = SourceOf(operation))
      cost = cost.With(source->CostOf(operation.plan, limits, may_be_brief));
    if (may_be_brief && cost.demand.work != Work::kBrief)
      return CostOfReads(limits, /*may_be_brief=*/false);
  }
  return cost;
}

ReadCost Job::CostOfWrite(const Backend& backend, const ReadLimits& limits,
                          int64_t max_brief_bytes) const {
  if (backend.Blocks())
    return CostOfReads(limits, /*may_be_brief=*/false)
        .With({{Work::kDevice, kMaxTransferScratchBytes}});
  return CostOfReads(limits,
                     byte_count() <= max_brief_bytes &&
                         std::max(operations_.size(), sources_.size()) <= kMaxBriefOperations &&
                         SummarizedElements() <= kMaxBriefSummarizedElements);
}

int64_t Job::SummarizedElements() const {
  int64_t elements = 0;
  for (const auto& [plan, source] : operations_) {
    if (plan.summary_input() == nullptr) continue;
    const int64_t more = plan.view()->summary->InputElementsOf(plan.result().element_count());
    elements = CheckedAdd(elements, more).value_or(INT64_MAX);
  }
  return elements;
}

std::optional<int64_t> Job::FindWeakSource() const {
  for (int64_t i = 0; i < std::ssize(sources_); ++i) {
    if (sources_[i] != nullptr && sources_[i]->has_weak_version()) return i;
  }
  return std::nullopt;
}

// Operations that share work may share any of it, so there is no seam from the first to the last.
std::vector<int64_t> Job::Seams(int64_t spacing) const {
  const auto identity_at = [this](size_t i) {
    const Source* source = SourceOf(operations_[i]);
    return source != nullptr ? source->identity() : std::string_view();
  };
  std::unordered_map<std::string_view, size_t> last_use;
  for (size_t i = 0; i < operations_.size(); ++i) last_use[identity_at(i)] = i;
  std::vector<int64_t> seams;
  const auto offer = [&](int64_t offset) {
    if (offset - (seams.empty() ? 0 : seams.back()) >= spacing && offset < byte_count())
      seams.push_back(offset);
  };
  size_t first_free = 0;  // The operations before this one share work with an earlier one.
  for (size_t i = 0; i < operations_.size(); ++i) {
    const Plan& plan = operations_[i].plan;
    if (i >= first_free) offer(starts_[i]);
    if (const size_t last = last_use[identity_at(i)]; last > i && !identity_at(i).empty())
      first_free = std::max(first_free, last + 1);
    if (i < first_free) continue;
    const int64_t width = ByteWidth(plan.result().type());
    const int64_t elements = (spacing + width - 1) / width;
    if (const Source* source = SourceOf(operations_[i])) {
      for (const int64_t seam : source->SeamsOf(plan, elements)) offer(starts_[i] + seam * width);
    } else {
      for (int64_t at = 0; plan.result().scalar_count() - at > elements;)
        offer(starts_[i] + (at += elements) * width);
    }
  }
  seams.push_back(byte_count());
  return seams;
}

size_t Job::ResultAt(int64_t offset) const {
  return std::ranges::upper_bound(starts_, offset) - starts_.begin() - 1;
}

int64_t Job::ElementStart(int64_t offset) const {
  if (offset == byte_count()) return offset;
  const size_t result = ResultAt(offset);
  return offset - (offset - starts_[result]) % ByteWidth(manifest_.results[result].type());
}

int64_t Job::MessageEnd(int64_t begin, int64_t max_bytes) const {
  const size_t end_result =
      std::min(ResultAt(begin) + kMaxOperationsOfAMessage, operations_.size());
  return ElementStart(begin + std::min(max_bytes, starts_[end_result] - begin));
}

ElementRange Job::ElementsOf(size_t result, int64_t begin, int64_t end) const {
  const int width = ByteWidth(manifest_.results[result].type());
  return {(begin - starts_[result]) / width,
          (std::min(end, starts_[result + 1]) - starts_[result]) / width};
}

absl::Status Job::Blame(const Source* source, const absl::Status& error) const {
  if (source == nullptr || error.ok()) return error;
  return BlameSource(error,
                     std::ranges::find(sources_, source, &SourcePointer::get) - sources_.begin(),
                     std::ssize(sources_));
}

absl::Status Job::Write(int64_t begin, std::span<std::byte> out, const ReadContext& context) const {
  const int64_t end = begin + std::ssize(out);
  assert(begin == ElementStart(begin) && end == ElementStart(end));
  absl::InlinedVector<ReadPart, 4> parts;
  for (size_t result = ResultAt(begin); begin < end; ++result) {
    const Plan& plan = operations_[result].plan;
    const ElementRange range = ElementsOf(result, begin, end);
    const std::span<std::byte> part =
        out.last(end - begin).first(range.size() * ByteWidth(plan.result().type()));
    begin += std::ssize(part);
    if (part.empty()) continue;
    if (const Source* source = SourceOf(operations_[result])) {
      parts.push_back({source, &plan, range, part});
    } else {
      TS_RETURN_IF_ERROR(plan.Run(context.backend, {}, range, part));
    }
  }
  if (const auto [error, culprit] = Read(parts, context); !error.ok()) {
    // What looks damaged may only have been replaced.
    absl::Status cause = culprit != nullptr && !IsPassing(error) && !absl::IsCancelled(error)
                             ? culprit->Confirm()
                             : absl::OkStatus();
    cause.Update(error);
    return Blame(culprit, cause);
  }

  // Bytes may be sent only once their files are known to have held still. So even a contiguous
  // slice is copied: lending gRPC the mapped file would send it unconfirmed, and a truncated file
  // would break the whole connection. The last write vouches for the whole call.
  absl::InlinedVector<const Source*, 4> read;
  if (end == byte_count()) {
    for (const SourcePointer& source : sources_) read.push_back(source.get());
  } else {
    for (const ReadPart& part : parts) read.push_back(part.source);
  }
  std::ranges::sort(read);
  read.erase(std::ranges::unique(read).begin(), read.end());
  const Workers alone;
  return (std::ranges::any_of(read, &Source::is_far) ? context.waiters : alone)
      .ForEach(std::ssize(read), [&](int64_t i) { return Blame(read[i], read[i]->Confirm()); });
}

}  // namespace tensorslice::server
