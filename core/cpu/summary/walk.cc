// Each worker takes the next run of summary_blocks.h, and adds it up. Runs that are done are
// combined in their order, whichever was sooner. All workers stop after a *turn* of some
// milliseconds, so that others who want their threads get them, and a run that is under way goes on
// in the next.
#include "summary/walk.h"

#include <algorithm>
#include <atomic>
#include <cassert>
#include <chrono>
#include <deque>
#include <list>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "summary/block_adder.h"
#include "tensorslice/internal/mutex.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::cpu {
namespace {

// A block of a tile.
class Cursor {
 public:
  // Starts at the first block of the first tile. The arguments must outlive the cursor.
  Cursor(const SummaryBlocks& blocks, const PerAxis<Selection>& selected)
      : blocks_(&blocks), selected_(&selected), tile_(selected.size()), sides_(selected.size()) {
    for (size_t axis = 0; axis < tile_.size(); ++axis) StartTile(axis, 0);
  }

  const PerAxis<ElementRange>& tile() const { return tile_; }
  const BlockSides& sides() const { return sides_; }

  int64_t ResultCount() const { return ProductOf(&BlockSide::results); }
  int64_t ElementsOfAResult() const { return ProductOf(&BlockSide::elements); }

  int64_t ElementsOfAWindow() const {
    int64_t elements = 1;
    for (size_t axis = 0; axis < tile_.size(); ++axis) elements *= WindowOf(axis).size();
    return elements;
  }

  // These return false after the last, and are then at the first again.
  bool NextBlock() {
    for (size_t axis = sides_.size(); axis-- > 0;) {
      const ElementRange window = WindowOf(axis);
      const int64_t end = sides_[axis].first + sides_[axis].elements;
      StartBlock(axis, end < window.end ? end : window.begin);
      if (end < window.end) return true;
    }
    return false;
  }

  bool NextTile() {
    for (size_t axis = tile_.size(); axis-- > 0;) {
      const bool has_more = tile_[axis].end < (*selected_)[axis].count;
      StartTile(axis, has_more ? tile_[axis].end : 0);
      if (has_more) return true;
    }
    return false;
  }

 private:
  int64_t ProductOf(int64_t BlockSide::* count) const {
    int64_t product = 1;
    for (const BlockSide& side : sides_) product *= side.*count;
    return product;
  }

  // Returns the positions in the input of the tile's first window.
  ElementRange WindowOf(size_t axis) const {
    const Summary& summary = blocks_->summary();
    const Selection& selection = (*selected_)[axis];
    const int64_t begin =
        (selection.first + tile_[axis].begin * selection.step) * summary.window[axis];
    return {begin,
            begin + std::min(summary.window[axis], summary.input.result.shape()[axis] - begin)};
  }

  // A short window at the edge is a tile of its own.
  void StartTile(size_t axis, int64_t begin) {
    const Summary& summary = blocks_->summary();
    const Selection& selection = (*selected_)[axis];
    const int64_t first = selection.first + begin * selection.step;
    const int64_t window = summary.window[axis];
    int64_t count = selection.count - begin;
    if (window > 1)
      count = std::clamp<int64_t>(summary.input.result.shape()[axis] / window - first, 1, count);
    tile_[axis] = {begin, begin + blocks_->TileLength(axis, first, selection.step, count)};
    sides_[axis].results = tile_[axis].size();
    sides_[axis].spacing = std::max(window, selection.step);
    StartBlock(axis, first * window);
  }

  void StartBlock(size_t axis, int64_t begin) {
    sides_[axis].first = begin;
    sides_[axis].elements = blocks_->BlockEnd(axis, begin, WindowOf(axis).end) - begin;
  }

  const SummaryBlocks* blocks_;
  const PerAxis<Selection>* selected_;
  PerAxis<ElementRange> tile_;
  BlockSides sides_;
};

class Walk {
 public:
  Walk(const SummaryInput& input, const Workers& workers, const PerAxis<Selection>& selected,
       TileSink sink)
      : input_(input),
        summary_(input.blocks().summary()),
        workers_(workers),
        worker_count_(std::min(workers.size(), input.most_workers())),
        sink_(sink),
        next_(Cursor(input.blocks(), selected)) {
    for (int i = 0; i < worker_count_; ++i) desks_.emplace_back(input);
  }

  absl::Status Go() {
    constexpr std::chrono::milliseconds kTurn(20);
    TS_RETURN_IF_ERROR(input_.OnProgress(0));
    while (const int64_t count = OpenRuns()) {
      is_alone_ = count == 1;
      turn_end_ = Clock::now() + kTurn;
      TS_RETURN_IF_ERROR(workers_.Share(static_cast<int>(std::min<int64_t>(count, worker_count_)),
                                        [this](int worker) { return TakeTurn(desks_[worker]); }));
      TS_RETURN_IF_ERROR(input_.OnProgress(elements_done_.exchange(0)));
    }
    return absl::OkStatus();
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct Run {
    Cursor cursor;  // At the next block.
    int64_t blocks_left = 0;
    bool starts_tile = false;
    bool ends_tile = false;
    bool is_taken = false;  // Whether a worker has it, or has done it.
    bool is_done = false;
    int64_t elements = 0;  // Those added to each result so far.
    std::unique_ptr<Totals> totals = nullptr;
  };

  // What one worker keeps from run to run.
  struct Desk {
    explicit Desk(const SummaryInput& input) : adder(input) {}

    BlockAdder adder;
    std::vector<double> results;  // The type only aligns them.
  };

  // Starts a run for each worker, as far as there is room, and returns how many are not done. That
  // is 0 only at the end, since runs that are all done have been combined into one.
  int64_t OpenRuns() ABSL_LOCKS_EXCLUDED(mutex_) {
    const MutexLock lock(mutex_);
    int64_t count = std::ranges::count(runs_, false, &Run::is_done);
    while (count < worker_count_ && OpenRun() != nullptr) ++count;
    assert(count > 0 || (runs_.empty() && !next_));
    return count;
  }

  Run* OpenRun() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!next_ || std::ssize(runs_) >= SummaryBlocks::kRunsOfAWorker * worker_count_)
      return nullptr;
    Run& run = runs_.emplace_back(Run{.cursor = *next_, .starts_tile = is_at_new_tile_});
    run.ends_tile = !Totals::NeedsElements(summary_);
    for (; !run.ends_tile && run.blocks_left < input_.blocks().blocks_of_a_run(); ++run.blocks_left)
      run.ends_tile = !next_->NextBlock();
    is_at_new_tile_ = run.ends_tile;
    if (run.ends_tile && !next_->NextTile()) next_.reset();
    return &run;
  }

  Run* TakeRun() ABSL_LOCKS_EXCLUDED(mutex_) {
    const MutexLock lock(mutex_);
    const auto waiting = std::ranges::find(runs_, false, &Run::is_taken);
    Run* const run = waiting != runs_.end() ? &*waiting : OpenRun();
    if (run == nullptr) {
      // With no room for another run, a new turn brings this worker back sooner.
      if (next_) turn_end_ = Clock::now();
      return nullptr;
    }
    run->is_taken = true;
    if (run->totals == nullptr && !spare_totals_.empty()) {
      run->totals = std::move(spare_totals_.back());
      spare_totals_.pop_back();
    }
    return run;
  }

  absl::Status TakeTurn(Desk& desk) ABSL_LOCKS_EXCLUDED(mutex_) {
    do {
      Run* const run = TakeRun();
      if (run == nullptr) break;
      if (absl::Status status = AddBlocks(*run, desk); !status.ok()) {
        turn_end_ = Clock::now();
        return status;
      }
      const bool is_whole_tile = run->blocks_left == 0 && run->starts_tile && run->ends_tile;
      if (is_whole_tile) Deliver(*run, desk);
      const MutexLock lock(mutex_);
      run->is_taken = run->is_done = run->blocks_left == 0;
      if (is_whole_tile) Close(*run);
      CombineRuns(desk);
    } while (Clock::now() < turn_end_.load());
    return absl::OkStatus();
  }

  // Adds at least one block, if the run has one, and no more once the turn is over.
  absl::Status AddBlocks(Run& run, Desk& desk) {
    if (run.totals == nullptr) run.totals = Totals::For(summary_);
    if (run.elements == 0) run.totals->Reset(run.cursor.ResultCount());
    while (run.blocks_left > 0) {
      TS_RETURN_IF_ERROR(desk.adder.Add(run.cursor.sides(), *run.totals, run.elements, is_alone_));
      run.elements += run.cursor.ElementsOfAResult();
      elements_done_ += run.cursor.ElementsOfAResult() * run.cursor.ResultCount();
      run.cursor.NextBlock();
      --run.blocks_left;
      if (Clock::now() >= turn_end_.load()) break;
    }
    return absl::OkStatus();
  }

  // The first run of a tile takes in each one that follows it.
  void CombineRuns(Desk& desk) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    for (auto run = runs_.begin(); run != runs_.end();) {
      const auto later = std::next(run);
      if (!run->starts_tile || run->ends_tile || !run->is_done || later == runs_.end() ||
          !later->is_done) {
        run = later;
        continue;
      }
      run->totals->Merge(*later->totals,
                         {.results = run->cursor.ResultCount(), .elements = later->elements},
                         run->elements);
      run->elements += later->elements;
      run->ends_tile = later->ends_tile;
      Close(*later);
      if (!run->ends_tile) continue;
      Deliver(*run, desk);
      Close(*run++);
    }
  }

  void Deliver(Run& run, Desk& desk) const {
    const size_t bytes = run.cursor.ResultCount() * ByteWidth(summary_.type);
    desk.results.resize(std::max(desk.results.size(), bytes / sizeof(double) + 1));
    const std::span<std::byte> results = std::as_writable_bytes(std::span(desk.results));
    run.totals->Finish(run.cursor.ElementsOfAWindow(), results.data());
    sink_(run.cursor.tile(), results.first(bytes));
  }

  void Close(Run& run) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    spare_totals_.push_back(std::move(run.totals));
    runs_.remove_if([&run](const Run& each) { return &each == &run; });
  }

  const SummaryInput& input_;
  const Summary& summary_;
  const Workers& workers_;
  const int worker_count_;
  const TileSink sink_;
  std::deque<Desk> desks_;
  bool is_alone_ = false;  // Whether this turn began with only one run to do.
  std::atomic<Clock::time_point> turn_end_;
  std::atomic<int64_t> elements_done_ = 0;

  Mutex mutex_;
  std::optional<Cursor> next_ ABSL_GUARDED_BY(mutex_);  // The first block that no run has.
  bool is_at_new_tile_ ABSL_GUARDED_BY(mutex_) = true;
  std::list<Run> runs_
      ABSL_GUARDED_BY(mutex_);  // In order. Only its worker touches a taken run's totals.
  std::vector<std::unique_ptr<Totals>> spare_totals_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::Status WalkSummary(const SummaryInput& input, const Workers& workers,
                         const PerAxis<Selection>& selected, TileSink sink) {
  return Walk(input, workers, selected, sink).Go();
}

}  // namespace tensorslice::cpu
