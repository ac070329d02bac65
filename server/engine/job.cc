#include "server/job.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <numeric>
#include <utility>

#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::server {
namespace {

constexpr size_t kMaxOperationsPerChunk = 4096;
constexpr size_t kMaxBriefOperations = 16;

// Returns what a view, its plan and its description keep beside tables and segments.
int64_t FixedBytesOf(const View& view) {
  return 256 + sizeof(View) + view.loops.capacity() * (sizeof(Loop) + 2 * sizeof(CopyAxis)) +
         view.fills.capacity() * sizeof(Element) + view.tables.size() * 128 +
         view.result.rank() * 6 * sizeof(int64_t);
}

absl::StatusOr<Plan> PlanOperation(const Operation& operation, const Batch& batch,
                                   const Sources& sources, ReserveBytes reserve) {
  if (const auto* range = std::get_if<Range>(&operation.kind)) {
    return operation.steps.empty() ? Plan::Make(*range)
                                   : Error(ErrorReason::kInvalidRange, "a range takes no steps");
  }
  if (operation.source < 0 || operation.source >= std::ssize(sources)) {
    return Error(ErrorReason::kMalformedMessage, "source %d does not exist; the batch has %d",
                 operation.source, sources.size());
  }
  const auto& slice = std::get<SliceOperation>(operation.kind);
  const auto plan = [&](const Layout& layout) -> absl::StatusOr<Plan> {
    if (operation.steps.empty() && IsSelection(slice)) return Plan::Make(slice, layout);
    TS_ASSIGN_OR_RETURN(const Steps steps, ToSteps(slice, operation.steps, layout.spec.shape()));
    TS_ASSIGN_OR_RETURN(View view, View::Make(steps, layout.spec, layout.ByteStrides(), reserve));
    TS_RETURN_IF_ERROR(reserve(FixedBytesOf(view)));
    return Plan::FromView(std::move(view), layout);
  };
  if (const auto& source = sources[operation.source]) return plan(source->layout());
  return plan(Layout{std::get<TensorSpec>(batch.sources[operation.source])});
}

// Returns what a slice's plan and description keep beside their fixed parts.
int64_t VariableBytes(const SliceOperation& slice, int64_t rank) {
  int64_t list_bytes = 0;
  if (const auto* index = std::get_if<Index>(&slice)) {
    for (const IndexTerm& term : *index) {
      rank += std::holds_alternative<NewAxis>(term) ? 1 : 0;
      if (const auto* list = std::get_if<IndexList>(&term))
        list_bytes += 96 + 8 * std::ssize(*list);
    }
  } else if (const auto* strided = std::get_if<StridedSlice>(&slice)) {
    rank += std::popcount(strided->new_axis_mask);
  }
  // Up to six axes fit the fixed parts. More take a loop and three shapes, in vectors that double.
  return list_bytes +
         rank * (rank > 6 ? 2 * (sizeof(CopyAxis) + 3 * sizeof(int64_t)) : 2 * sizeof(int64_t));
}

}  // namespace

int64_t Job::PlanningBytes(const Batch& batch, const Sources& sources) {
  constexpr int64_t kBytesOfADescription = sizeof(TensorSpec) + 128;
  int64_t total = std::ssize(batch.operations) * (sizeof(PlannedOperation) + kBytesOfADescription);
  for (const auto& [kind, position] : batch.operations) {
    const auto* slice = std::get_if<SliceOperation>(&kind);
    if (slice == nullptr || position < 0 || position >= std::ssize(sources)) continue;
    const SourcePointer& source = sources[position];
    total += VariableBytes(
        *slice,
        (source ? source->layout().spec : std::get<TensorSpec>(batch.sources[position])).rank());
  }
  return total;
}

absl::StatusOr<Job> Job::Make(const Batch& batch, Sources sources, ReserveBytes reserve) {
  Job job;
  job.operations_.reserve(batch.operations.size());
  job.manifest_.results.reserve(batch.operations.size());
  for (const Operation& operation : batch.operations) {
    absl::StatusOr<Plan> plan = PlanOperation(operation, batch, sources, reserve);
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
  for (const auto& source : sources) {
    job.manifest_.source_versions.push_back(source ? source->version() : "");
  }
  job.sources_ = std::move(sources);
  return job;
}

Demand Job::DemandOfWrite(const Backend& backend, int64_t max_brief_bytes) const {
  const bool is_small = byte_count() <= max_brief_bytes &&
                        std::max(operations_.size(), sources_.size()) <= kMaxBriefOperations;
  Demand most{is_small ? Work::kBrief : Work::kCompute};
  if (backend.Blocks()) most.work = Work::kDevice;
  for (const auto& [plan, source] : operations_) {
    if (plan.progression() != nullptr || sources_[source] == nullptr) continue;
    const Demand demand = sources_[source]->DemandOf(plan);
    most = {std::max(most.work, demand.work), std::max(most.memory_bytes, demand.memory_bytes)};
  }
  return most;
}

size_t Job::ResultAt(int64_t offset) const {
  return std::ranges::upper_bound(starts_, offset) - starts_.begin() - 1;
}

int64_t Job::ElementStart(int64_t offset) const {
  if (offset == byte_count()) return offset;
  const size_t result = ResultAt(offset);
  return offset - (offset - starts_[result]) % ByteWidth(manifest_.results[result].type());
}

int64_t Job::ChunkEnd(int64_t begin, int64_t max_bytes) const {
  const size_t end_result = std::min(ResultAt(begin) + kMaxOperationsPerChunk, operations_.size());
  return ElementStart(begin + std::min(max_bytes, starts_[end_result] - begin));
}

ElementRange Job::ElementsOf(size_t result, int64_t begin, int64_t end) const {
  const int width = ByteWidth(manifest_.results[result].type());
  return {(begin - starts_[result]) / width,
          (std::min(end, starts_[result + 1]) - starts_[result]) / width};
}

int64_t Job::BandEnd(int64_t begin, int64_t max_chunk_bytes) const {
  const int64_t end = ChunkEnd(begin, max_chunk_bytes);
  const size_t result = ResultAt(begin);
  if (end == byte_count() || end >= starts_[result + 1]) return end;
  const auto& [plan, source] = operations_[result];
  if (plan.progression() != nullptr) return end;
  return starts_[result] + ByteWidth(plan.result().type()) *
                               sources_[source]->BandEnd(plan, ElementsOf(result, begin, end));
}

absl::Status Job::Write(const Backend& backend, int64_t begin, std::span<std::byte> out,
                        const std::stop_token& stop) const {
  const int64_t end = begin + std::ssize(out);
  assert(begin == ElementStart(begin) && end == ElementStart(end));
  std::vector<int64_t> sources_read;
  for (size_t result = ResultAt(begin); begin < end; ++result) {
    const auto& [plan, source] = operations_[result];
    const ElementRange range = ElementsOf(result, begin, end);
    const std::span<std::byte> part =
        out.last(end - begin).first(range.size() * ByteWidth(plan.result().type()));
    absl::Status status;
    if (plan.progression() != nullptr) {
      status = plan.Run(backend, {}, range, part);
    } else if (!part.empty()) {
      status = sources_[source]->Run(plan, backend, range, part, stop);
      if (sources_read.empty() || sources_read.back() != source) sources_read.push_back(source);
    }
    if (!status.ok())
      return BlameOperation(status, static_cast<int64_t>(result), std::ssize(operations_));
    begin += std::ssize(part);
  }

  // The last chunk vouches for the whole call.
  if (end == byte_count()) {
    sources_read.resize(sources_.size());
    std::iota(sources_read.begin(), sources_read.end(), 0);
  }
  std::ranges::sort(sources_read);
  sources_read.erase(std::ranges::unique(sources_read).begin(), sources_read.end());
  for (const int64_t position : sources_read) {
    const absl::Status status = sources_[position]->Verify();
    if (!status.ok()) return BlameSource(status, position, std::ssize(sources_));
  }
  return absl::OkStatus();
}

}  // namespace tensorslice::server
