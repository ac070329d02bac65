#include "server/job.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <map>
#include <numeric>
#include <utility>

#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::server {
namespace {

constexpr size_t kMaxOperationsPerChunk = 4096;
constexpr size_t kMaxBriefOperations = 16;

// Returns what a view, its plan and its description keep on the heap, beside tables and segments.
int64_t HeapBytesOf(const View& view) {
  const bool is_inline =
      view.loops.capacity() <= 4 && view.result.rank() <= 6 && view.types.size() <= 16;
  return (is_inline ? 0
                    : 256 + view.loops.capacity() * (sizeof(Loop) + 2 * sizeof(CopyAxis)) +
                          view.result.rank() * 6 * sizeof(int64_t)) +
         view.fills.capacity() * sizeof(Element) + view.tables.size() * 128;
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
  const auto plan = [&](const Layout& layout,
                        const PerAxis<int64_t>& strides) -> absl::StatusOr<Plan> {
    absl::StatusOr<Plan> made = Plan::Make(
        slice, operation.steps, layout, strides.empty() ? layout.ByteStrides() : strides, reserve);
    if (const int64_t bytes = made.ok() ? HeapBytesOf(*made->view()) : 0; bytes > 0) {
      if (absl::Status status = reserve(bytes); !status.ok()) made = std::move(status);
    }
    return made;
  };
  if (const auto& source = sources[operation.source])
    return plan(source->layout(), source->strides());
  return plan(Layout{std::get<TensorSpec>(batch.sources[operation.source])}, {});
}

}  // namespace

int64_t Job::PlanningBytes(const Batch& batch) {
  constexpr int64_t kBytesOfADescription = sizeof(TensorSpec) + 192;
  return std::ssize(batch.operations) * (sizeof(PlannedOperation) + kBytesOfADescription);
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
  MergeRepeatedArrays(batch, sources, job.operations_);
  TS_RETURN_IF_ERROR(job.manifest_.ByteCount().status());

  job.starts_.reserve(job.operations_.size() + 1);
  job.starts_.push_back(0);
  for (const TensorSpec& result : job.manifest_.results) {
    job.starts_.push_back(job.starts_.back() + result.byte_count());
  }
  for (const auto& source : sources) {
    job.manifest_.source_versions.push_back(source ? source->version() : "");
    job.has_chunked_source_ |= source && source->AsChunked() != nullptr;
  }
  job.sources_ = std::move(sources);
  return job;
}

// Operations then share the chunks of an array that the batch names more than once.
void Job::MergeRepeatedArrays(const Batch& batch, const Sources& sources,
                              std::span<PlannedOperation> operations) {
  std::map<std::pair<std::string_view, std::string_view>, int64_t> first_by_name;
  for (auto& [plan, position] : operations) {
    if (plan.progression() != nullptr || !sources[position] ||
        sources[position]->AsChunked() == nullptr)
      continue;
    const int64_t first = first_by_name
                              .try_emplace({std::get<Stored>(batch.sources[position]).name,
                                            sources[position]->version()},
                                           position)
                              .first->second;
    if (sources[first]->layout().spec == sources[position]->layout().spec &&
        sources[first]->layout().byte_order == sources[position]->layout().byte_order)
      position = first;
  }
}

Demand Job::DemandOfWrite(const Backend& backend, int64_t max_brief_bytes) const {
  const bool is_small = byte_count() <= max_brief_bytes &&
                        std::max(operations_.size(), sources_.size()) <= kMaxBriefOperations;
  Demand most{is_small ? Work::kBrief : Work::kCompute};
  if (backend.Blocks()) most.work = Work::kDevice;
  int64_t most_if_slow = 0;
  for (const PlannedOperation& operation : operations_) {
    const auto& [plan, source] = operation;
    if (plan.progression() != nullptr || sources_[source] == nullptr) continue;
    Demand demand = sources_[source]->DemandOf(plan);
    const ChunkedSource* chunked = ChunkedSourceOf(operation);
    if (chunked != nullptr && most.work == Work::kBrief) {
      most_if_slow = std::max(most_if_slow, demand.memory_bytes);
      demand = chunked->BriefDemandOf(plan).value_or(demand);
    }
    most = {std::max(most.work, demand.work), std::max(most.memory_bytes, demand.memory_bytes)};
  }
  if (most.work != Work::kBrief) most.memory_bytes = std::max(most.memory_bytes, most_if_slow);
  return most;
}

bool Job::WaitsForNetwork() const {
  return std::ranges::any_of(operations_, [this](const PlannedOperation& operation) {
    const ChunkedSource* chunked = ChunkedSourceOf(operation);
    return chunked != nullptr && chunked->DemandOf(operation.plan).work == Work::kFetch;
  });
}

bool Job::has_sequential_source() const {
  return std::ranges::any_of(
      sources_, [](const SourcePointer& source) { return source && source->IsSequential(); });
}

std::optional<int64_t> Job::FindWeakSource() const {
  for (int64_t i = 0; has_chunked_source_ && i < std::ssize(sources_); ++i) {
    const ChunkedSource* chunked = sources_[i] ? sources_[i]->AsChunked() : nullptr;
    if (chunked != nullptr && chunked->has_weak_version()) return i;
  }
  return std::nullopt;
}

const ChunkedSource* Job::ChunkedSourceOf(const PlannedOperation& operation) const {
  if (!has_chunked_source_ || operation.plan.progression() != nullptr) return nullptr;
  return sources_[operation.source] ? sources_[operation.source]->AsChunked() : nullptr;
}

// Operations on one source may share any chunk, so there is no seam from the first to the last.
std::vector<int64_t> Job::Seams(int64_t spacing) const {
  std::vector<size_t> last_use(sources_.size());
  for (size_t i = 0; i < operations_.size(); ++i) {
    if (ChunkedSourceOf(operations_[i]) != nullptr) last_use[operations_[i].source] = i;
  }
  std::vector<int64_t> seams;
  const auto offer = [&](int64_t offset) {
    if (offset - (seams.empty() ? 0 : seams.back()) >= spacing && offset < byte_count())
      seams.push_back(offset);
  };
  size_t first_free = 0;  // The operations before this one share a source with an earlier one.
  for (size_t i = 0; i < operations_.size(); ++i) {
    const auto& [plan, source] = operations_[i];
    const ChunkedSource* chunked = ChunkedSourceOf(operations_[i]);
    if (i >= first_free) offer(starts_[i]);
    if (chunked != nullptr && !chunked->RunsWithOthers() && last_use[source] > i)
      first_free = std::max(first_free, last_use[source] + 1);
    if (i < first_free) continue;
    const int64_t width = ByteWidth(plan.result().type());
    const int64_t elements = (spacing + width - 1) / width;
    if (chunked != nullptr) {
      for (const int64_t seam : chunked->SeamsOf(plan, elements)) offer(starts_[i] + seam * width);
    } else {
      for (int64_t at = 0; plan.result().element_count() - at > elements;)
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
                        const std::stop_token& stop, const Workers& workers) const {
  const int64_t end = begin + std::ssize(out);
  assert(begin == ElementStart(begin) && end == ElementStart(end));
  constexpr int64_t kSeveral = -1;
  std::vector<int64_t> sources_read;
  std::map<int64_t, std::vector<ChunkedSource::Part>> parts_by_source;
  for (size_t result = ResultAt(begin); begin < end; ++result) {
    const auto& [plan, source] = operations_[result];
    const ElementRange range = ElementsOf(result, begin, end);
    const std::span<std::byte> part =
        out.last(end - begin).first(range.size() * ByteWidth(plan.result().type()));
    begin += std::ssize(part);
    if (part.empty()) continue;
    if (plan.progression() == nullptr && (sources_read.empty() || sources_read.back() != source))
      sources_read.push_back(source);
    if (const ChunkedSource* chunked = ChunkedSourceOf(operations_[result])) {
      parts_by_source[chunked->RunsWithOthers() ? kSeveral : source].push_back(
          {&plan, range, part, chunked});
    } else if (const absl::Status status =
                   WriteFlat(operations_[result], backend, range, part, stop);
               !status.ok()) {
      return BlameOperation(status, static_cast<int64_t>(result), std::ssize(operations_));
    }
  }
  for (const auto& [source, parts] : parts_by_source) {
    absl::Status status = parts.front().source->RunAll(parts, backend, workers, stop);
    if (status.ok()) continue;
    if (source == kSeveral) return status;
    absl::Status cause = sources_[source]->Verify();  // If it was replaced, no chunk is at fault.
    cause.Update(status);
    return BlameSource(cause, source, std::ssize(sources_));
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

// Beside a chunked source, a write may have any size. A flat source's memory and its time between
// checks of `stop` grow with its range, so that is cut here.
absl::Status Job::WriteFlat(const PlannedOperation& operation, const Backend& backend,
                            ElementRange range, std::span<std::byte> out,
                            const std::stop_token& stop) const {
  constexpr int64_t kPieceBytes = 1 << 20;
  const auto& [plan, position] = operation;
  const Source* source = plan.progression() == nullptr ? sources_[position].get() : nullptr;
  const int width = ByteWidth(plan.result().type());
  while (range.size() > 0) {
    if (stop.stop_requested()) return absl::CancelledError();
    ElementRange piece = range;
    if (has_chunked_source_ && range.size() > kPieceBytes / width) {
      piece.end = piece.begin + kPieceBytes / width;
      if (source != nullptr) piece.end = std::min(range.end, source->BandEnd(plan, piece));
    }
    const std::span<std::byte> part = out.last(range.size() * width).first(piece.size() * width);
    TS_RETURN_IF_ERROR(source != nullptr ? source->Run(plan, backend, piece, part, stop)
                                         : plan.Run(backend, {}, piece, part));
    range.begin = piece.end;
  }
  return absl::OkStatus();
}

}  // namespace tensorslice::server
