#include "tensorslice/cpu_backend.h"

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/blocked_range2d.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "kernels.h"
#include "row_copy.h"
#include "summary/summarize.h"

namespace tensorslice {
namespace {

// Groups the positions along one dimension into units, which oneTBB shares out whole. The last unit
// also takes the remainder.
class WorkUnits {
 public:
  WorkUnits(int64_t count, int64_t unit, int64_t position_cost, int64_t min_task_bytes)
      : count_(count),
        unit_(unit),
        per_task_(std::max<int64_t>(min_task_bytes / (unit * position_cost), 1)) {}

  int64_t size() const { return std::max<int64_t>(count_ / unit_, 1); }

  // oneTBB halves a range for as long as it is larger than this.
  size_t grain() const { return 2 * static_cast<size_t>(per_task_) - 1; }

  ElementRange Positions(const tbb::blocked_range<int64_t>& units) const {
    return {units.begin() * unit_, units.end() == size() ? count_ : units.end() * unit_};
  }

 private:
  int64_t count_;
  int64_t unit_;
  int64_t per_task_;
};

// Cuts `out` into parts that start at whole elements, and calls `run` with each part's offset and
// bytes. The calls run in parallel if there is enough work.
void ForEachSpan(std::span<std::byte> out, int64_t min_task_bytes,
                 absl::FunctionRef<void(int64_t, std::span<std::byte>)> run) {
  if (std::ssize(out) / 2 < min_task_bytes) return run(0, out);
  const WorkUnits lines(std::ssize(out), cpu::kCacheLineBytes, 1, min_task_bytes);
  tbb::parallel_for(tbb::blocked_range<int64_t>(0, lines.size(), lines.grain()),
                    [&](const tbb::blocked_range<int64_t>& units) {
                      const ElementRange part = lines.Positions(units);
                      run(part.begin, out.subspan(part.begin, part.size()));
                    });
}

// Runs all of `copy`: on the calling thread if it is small, and otherwise in parallel blocks.
void RunBlocks(const cpu::RowCopy& copy, int64_t min_task_bytes) {
  const cpu::Block whole = copy.whole();
  const int64_t row_cost = whole.columns.size() * copy.CellCost();
  if (whole.rows.size() * row_cost / 2 < min_task_bytes) return copy.Run(whole);

  // Rows are cut only if each is worth several tasks.
  const int64_t column_cost = std::min(copy.row_unit(), whole.rows.size()) * copy.CellCost();
  const WorkUnits rows(whole.rows.size(), copy.row_unit(), row_cost, min_task_bytes);
  const WorkUnits columns(whole.columns.size(), copy.column_unit(), column_cost, min_task_bytes);
  const tbb::blocked_range2d<int64_t> all(0, rows.size(), rows.grain(), 0, columns.size(),
                                          columns.grain());
  const auto run = [&](const tbb::blocked_range2d<int64_t>& block) {
    copy.Run({rows.Positions(block.rows()), columns.Positions(block.cols())});
  };
  // Work that fits the caches is over too soon for balancing to pay, and gains if a thread gets the
  // same part each time.
  constexpr int64_t kMaxStaticTasks = 16;
  if (whole.rows.size() * row_cost / kMaxStaticTasks <= min_task_bytes)
    return tbb::parallel_for(all, run, tbb::static_partitioner());
  tbb::parallel_for(all, run);
}

// The threads of the caller's arena.
class ArenaWorkers final : public Workers {
 public:
  int size() const override { return tbb::this_task_arena::max_concurrency(); }

  absl::Status Share(int count, absl::FunctionRef<absl::Status(int)> work) const override {
    if (count == 1) return work(0);
    std::vector<absl::Status> outcomes(count);
    tbb::parallel_for(0, count, [&](int worker) { outcomes[worker] = work(worker); });
    for (const absl::Status& outcome : outcomes) outcomes.front().Update(outcome);
    return outcomes.front();
  }
};

}  // namespace

std::string CpuBackend::Describe() const {
  return absl::StrFormat("cpu (%s)", cpu::BestKernels().instruction_set);
}

absl::Status CpuBackend::Apply(const Transfer& transfer, std::span<const std::byte> source,
                               std::span<std::byte> out) const {
  // The gaps count, because other transfers fill the gaps of this one.
  const bool streams = transfer.OutBytes() >= options_.min_streamed_bytes;
  RunBlocks(cpu::RowCopy(transfer, source.data(), out.data(), streams), options_.min_task_bytes);
  return absl::OkStatus();
}

absl::Status CpuBackend::Fill(const Progression& progression, ElementRange range,
                              std::span<std::byte> out) const {
  const bool streams = std::ssize(out) >= options_.min_streamed_bytes;
  ForEachSpan(out, options_.min_task_bytes, [&](int64_t offset, std::span<std::byte> part) {
    const int64_t first = range.begin + offset / ByteWidth(progression.type);
    cpu::BestKernels().fill(progression, first, part, streams);
  });
  return absl::OkStatus();
}

absl::Status CpuBackend::Summarize(const Plan& plan, const SummaryInput& input, ElementRange range,
                                   std::span<std::byte> out) const {
  const ArenaWorkers own;
  return cpu::Summarize(plan, input, input.workers() != nullptr ? *input.workers() : own, range,
                        out);
}

}  // namespace tensorslice
