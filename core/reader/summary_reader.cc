// A summary's workers each read their own blocks, so a chunk is added up on the core that has
// decoded it. Across a network the workers are threads that may wait, several times as many.
#include "summary_reader.h"

#include <algorithm>
#include <array>

#include "budget/stop_scope.h"
#include "reader/join.h"
#include "tensorslice/internal/summary_input.h"

namespace tensorslice {
namespace {

// Chunks start anew in each member of a join.
ElementRange CellOfJoin(const Grid& members, size_t axis, int64_t side, int64_t coordinate) {
  const ElementRange member = members.CellAround(axis, coordinate);
  const int64_t begin = coordinate - (coordinate - member.begin) % side;
  return {begin, std::min(begin + side, member.end)};
}

SourceCells CellsOf(const Source& source) {
  if (source.chunked() != nullptr) {
    const Grid& grid = source.grid();
    return {grid.shape(), grid.cell_shape(),
            [&grid](size_t axis, int64_t at) { return grid.CellAround(axis, at); },
            source.is_far()};
  }
  if (source.join() == nullptr) return {.has_costly_reads = source.mapped().empty()};
  const Grid& grid = source.grid();
  const Shape& chunk = source.join()->needs().chunk_shape;
  Shape sides(grid.rank(), 1);
  for (size_t i = 1; i <= std::min(sides.size(), chunk.size()); ++i)
    sides[sides.size() - i] = chunk[chunk.size() - i];
  return {
      grid.shape(), sides,
      [&grid, sides](size_t axis, int64_t at) { return CellOfJoin(grid, axis, sides[axis], at); },
      source.is_far() || chunk.empty()};
}

// How a summary is cut and shared within the process's limits.
struct SummaryShares {
  SummaryShares(const Source& source, const Plan& plan, const ReadLimits& limits)
      : blocks(*plan.view()->summary, CellsOf(source), limits.memory_bytes / 8),
        read(source
                 .CostOf(*plan.summary_input(),
                         {limits.memory_bytes, source.is_far() ? limits.threads : 1},
                         /*may_be_brief=*/false)
                 .demand),
        worker_bytes(blocks.worker_bytes() + read.memory_bytes) {
    constexpr int kFarWorkers = 8;
    const int64_t block_count =
        plan.summary_input()->result().element_count() / blocks.most_block_elements() + 1;
    const bool is_sequential =
        source.file() != nullptr && source.file()->is_sequential() && source.chunked() == nullptr;
    const int64_t threads = is_sequential ? 1 : source.is_far() ? kFarWorkers : limits.threads;
    workers = static_cast<int>(std::clamp<int64_t>(limits.memory_bytes / 4 / worker_bytes, 1,
                                                   std::min(threads, block_count)));
  }

  SummaryBlocks blocks;
  Demand read;  // Of one block.
  int64_t worker_bytes;
  int workers = 1;
};

class InputOfSource final : public SummaryInput {
 public:
  InputOfSource(const Source& source, const Plan& plan, const ReadContext& context)
      : source_(source),
        plan_(*plan.summary_input()),
        context_(context),
        shares_(source, plan, {context.ticket.limits().memory_bytes, context.workers.size()}),
        elements_(plan.view()->summary->InputElementsOf(plan.result().element_count())) {}

  const Plan& plan() const override { return plan_; }
  const SummaryBlocks& blocks() const override { return shares_.blocks; }
  const Workers* workers() const override {
    return source_.is_far() ? &context_.waiters : &context_.workers;
  }
  int most_workers() const override { return shares_.workers; }

  std::span<const std::byte> BytesAtHand(const StridedCopy& block) const override {
    if (!source_.IsAtHand(block)) return {};
    source_.NoteRead(block.ElementCount());
    return source_.mapped();
  }

  // A lone worker's helpers decode with memory that is borrowed, if there is any.
  absl::Status Read(const Plan& block, std::span<std::byte> out, const Backend& backend,
                    bool is_alone) const override {
    const Workers alone;
    Loan loan(context_.ticket);
    const bool has_helpers =
        source_.is_far() ||
        (is_alone && loan.GrowTo((context_.workers.size() - 1) * shares_.read.memory_bytes).ok());
    const int64_t count = block.result().element_count();
    const std::array parts = {ReadPart{&source_, &block, {0, count}, out}};
    return tensorslice::Read(parts, {.backend = backend,
                                     .ticket = context_.ticket,
                                     .workers = has_helpers ? context_.workers : alone,
                                     .waiters = has_helpers ? context_.waiters : alone,
                                     .share = static_cast<double>(count) /
                                              static_cast<double>(std::max(elements_, count))})
        .status;
  }

  absl::Status OnProgress(int64_t elements) const override {
    if (context_.on_progress) context_.on_progress(elements);
    return StopScope::CheckWanted();
  }

 private:
  const Source& source_;
  const Plan& plan_;
  const ReadContext& context_;
  const SummaryShares shares_;
  const int64_t elements_;  // About so many are read for the whole result.
};

}  // namespace

ReadCost CostOfSummary(const Source& source, const Plan& plan, const ReadLimits& limits,
                       bool may_be_brief) {
  constexpr int64_t kMaxBriefBytes = 256 << 10;
  constexpr int64_t kBandBytes = 16 << 20;
  const SummaryShares shares(source, plan, limits);
  const Plan& input = *plan.summary_input();
  Work work = std::max(shares.read.work, Work::kCompute);
  if (may_be_brief && input.result().byte_count() <= kMaxBriefBytes &&
      source.CostOf(input, limits, may_be_brief).demand.work == Work::kBrief)
    work = Work::kBrief;
  const int64_t results =
      std::min(shares.blocks.summary().ResultCount(), SummaryBlocks::kMaxHullBytes);
  return {{work, shares.workers * shares.worker_bytes +
                     std::min(results * ByteWidth(shares.blocks.summary().type),
                              SummaryBlocks::kMaxHullBytes)},
          kBandBytes,
          /*is_serial=*/true};
}

std::vector<int64_t> SeamsOfSummary(const Source& source, const Plan& plan, int64_t spacing) {
  return SummaryBlocks(*plan.view()->summary, CellsOf(source)).SeamsOf(*plan.view(), spacing);
}

absl::Status ReadSummary(const ReadPart& part, const ReadContext& context) {
  const InputOfSource input(*part.source, *part.plan, context);
  return context.backend.Summarize(*part.plan, input, part.range, part.out);
}

}  // namespace tensorslice
