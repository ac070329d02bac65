#include "server/job.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "tensorslice/error.h"
#include "tensorslice/internal/overloaded.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::server {
namespace {

constexpr size_t kMaxOperationsPerChunk = 4096;
constexpr size_t kMaxQuickOperations = 16;
constexpr int64_t kMaxQuickBytes = int64_t{64} << 10U;

absl::StatusOr<Plan> PlanOperation(const Operation& operation, const Batch& batch,
                                   const Sources& sources) {
  if (const auto* range = std::get_if<Range>(&operation.kind)) return Plan::Make(*range);
  if (operation.source < 0 || operation.source >= std::ssize(sources)) {
    return Error(ErrorReason::kMalformedMessage, "source %d does not exist; the batch has %d",
                 operation.source, sources.size());
  }
  const auto& slice = std::get<SliceOperation>(operation.kind);
  if (const auto& source = sources[operation.source]) return Plan::Make(slice, source->layout());
  return Plan::Make(slice, Layout{std::get<TensorSpec>(batch.sources[operation.source])});
}

}  // namespace

bool OpeningBlocks(const Batch& batch, Store& store) {
  return std::ranges::any_of(batch.sources, [&](const BatchSource& source) {
    const auto* stored = std::get_if<Stored>(&source);
    return stored != nullptr &&
           (batch.sources.size() > kMaxQuickOperations || !store.IsWarm(stored->name));
  });
}

absl::StatusOr<Sources> OpenSources(const Batch& batch, const std::shared_ptr<const void>& owner,
                                    Store& store) {
  using Opened = absl::StatusOr<std::shared_ptr<const Source>>;
  const Overloaded open{
      [&](const TensorView& view) -> Opened { return std::make_shared<MemorySource>(view, owner); },
      [&](const Stored& stored) -> Opened { return store.Open(stored.name, stored.version); },
      [](const TensorSpec&) -> Opened { return nullptr; }};
  Sources sources;
  for (const BatchSource& source : batch.sources) {
    Opened opened = std::visit(open, source);
    if (!opened.ok()) {
      return BlameSource(opened.status(), std::ssize(sources), std::ssize(batch.sources));
    }
    sources.push_back(*std::move(opened));
  }
  return sources;
}

absl::StatusOr<Job> Job::Make(const Batch& batch, Sources sources) {
  Job job;
  job.steps_.reserve(batch.operations.size());
  job.manifest_.results.reserve(batch.operations.size());
  for (const Operation& operation : batch.operations) {
    absl::StatusOr<Plan> plan = PlanOperation(operation, batch, sources);
    if (!plan.ok()) {
      return BlameOperation(plan.status(), std::ssize(job.steps_), std::ssize(batch.operations));
    }
    job.manifest_.results.push_back(plan->result());
    job.steps_.push_back({*std::move(plan), operation.source});
  }
  TS_RETURN_IF_ERROR(job.manifest_.ByteCount().status());

  job.starts_.reserve(job.steps_.size() + 1);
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

void Job::Supply(size_t position, std::shared_ptr<const Source> source) {
  sources_[position] = std::move(source);
}

bool Job::Blocks() const {
  return std::ranges::any_of(sources_, [](const auto& source) { return source->Blocks(); });
}

bool Job::IsQuick() const {
  if (byte_count() > kMaxQuickBytes || steps_.size() > kMaxQuickOperations ||
      sources_.size() > kMaxQuickOperations || Blocks())
    return false;
  return std::ranges::all_of(steps_, [this](const Step& step) {
    return step.plan.copy() == nullptr || sources_[step.source]->IsQuick(step.plan);
  });
}

int64_t Job::ScratchBytes() const {
  int64_t most = 0;
  for (const auto& [plan, source] : steps_) {
    if (plan.copy() == nullptr || sources_[source] == nullptr) continue;
    most = std::max(most, sources_[source]->ScratchBytes(plan));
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
  const size_t end_result = std::min(ResultAt(begin) + kMaxOperationsPerChunk, steps_.size());
  return ElementStart(begin + std::min(max_bytes, starts_[end_result] - begin));
}

absl::Status Job::Write(const Backend& backend, int64_t begin, std::span<std::byte> out) const {
  std::vector<int64_t> sources_read;
  for (size_t result = ResultAt(begin); !out.empty(); ++result) {
    const auto& [plan, source] = steps_[result];
    const int64_t bytes = std::min<int64_t>(std::ssize(out), starts_[result + 1] - begin);
    const int width = ByteWidth(plan.result().type());
    const int64_t first = (begin - starts_[result]) / width;
    const ElementRange range{first, first + bytes / width};

    absl::Status status;
    if (plan.copy() == nullptr) {
      status = plan.Run(backend, {}, range, out.first(bytes));
    } else if (bytes > 0) {
      status = sources_[source]->Run(plan, backend, range, out.first(bytes));
      if (sources_read.empty() || sources_read.back() != source) sources_read.push_back(source);
    }
    if (!status.ok()) {
      return BlameOperation(status, static_cast<int64_t>(result), std::ssize(steps_));
    }
    begin += bytes;
    out = out.subspan(bytes);
  }

  // The last chunk vouches for the whole call.
  if (begin == byte_count()) {
    sources_read.resize(sources_.size());
    std::iota(sources_read.begin(), sources_read.end(), 0);
  }
  std::ranges::sort(sources_read);
  return Verify({sources_read.begin(), std::unique(sources_read.begin(), sources_read.end())});
}

absl::Status Job::Verify(std::span<const int64_t> positions) const {
  for (const int64_t position : positions) {
    const absl::Status status = sources_[position]->Verify();
    if (!status.ok()) return BlameSource(status, position, std::ssize(sources_));
  }
  return absl::OkStatus();
}

}  // namespace tensorslice::server
