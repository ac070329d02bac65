#include "tensorslice/internal/summary_blocks.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

namespace tensorslice {
namespace {

// In elements. A block and its tile's totals should stay in a core's cache, unless reads are
// costly. A cell that is larger than the last of these is read several times.
constexpr int64_t kSmallBlock = int64_t{1} << 16U;
constexpr int64_t kUsualBlock = int64_t{1} << 18U;
constexpr int64_t kCostlyBlock = int64_t{1} << 20U;
constexpr int64_t kLargestBlock = int64_t{1} << 24U;

// Combining a run with the others should cost little beside adding it up.
constexpr int64_t kElementsOfAResultInARun = 32;
constexpr int64_t kLongRun = int64_t{1} << 22U;

int64_t DivideUp(int64_t a, int64_t b) { return a == 0 ? 0 : (a - 1) / b + 1; }

}  // namespace

SummaryBlocks::SummaryBlocks(const Summary& summary, SourceCells cells, int64_t max_worker_bytes)
    : summary_(summary), cells_(std::move(cells)), tracks_(summary.shape.size()) {
  if (!cells_.shape.empty() && summary.input.result.element_count() > 0) FollowAxes();
  ChooseSides();
  ChooseLanes();
  const int64_t block = most_block_elements();
  const int64_t run = std::min(summary.input.result.element_count() / 32, kLongRun);
  blocks_of_a_run_ =
      std::max(run / block, DivideUp(kElementsOfAResultInARun, block / most_tile_results()));
  for (size_t axis = 0; axis < sides_.size(); ++axis) {
    while (ResultsAlong(axis) > 1 && worker_bytes() > max_worker_bytes)
      sides_[axis] = DivideUp(ResultsAlong(axis), 2) * summary.window[axis];
  }
}

void SummaryBlocks::FollowAxes() {
  const View& input = summary_.input;
  int64_t first = input.origin;
  for (const Loop& loop : input.loops) {
    if (loop.segments.front().fill == 0) first += loop.segments.front().OffsetAt(0);
  }
  int64_t pitch = 1;
  for (size_t source_axis = cells_.shape.size(); source_axis-- > 0;) {
    const int64_t length = cells_.shape[source_axis];
    for (size_t axis = 0; axis < tracks_.size(); ++axis) {
      const int64_t step = summary_.input_steps[axis] / pitch;
      if (step == 0 || std::abs(step) >= length) continue;
      tracks_[axis] = {DivideUp(cells_.longest_sides[source_axis], std::abs(step)), source_axis,
                       first / pitch % length, step};
    }
    pitch *= length;
  }
}

// A block starts as one cell, or as one window if that is small, and grows from the innermost axis.
void SummaryBlocks::ChooseSides() {
  const Shape& lengths = summary_.input.result.shape();
  const Shape& window = summary_.window;
  const int64_t elements = summary_.input.result.element_count();
  const int64_t goal =
      cells_.has_costly_reads ? kCostlyBlock : std::clamp(elements / 8, kSmallBlock, kUsualBlock);
  const bool has_moments =
      summary_.statistic == Statistic::kStd || summary_.statistic == Statistic::kVar;
  const int64_t tile_goal = goal / (cells_.has_costly_reads ? 4 : has_moments ? 32 : 16);
  const bool is_mode = summary_.statistic == Statistic::kMode;
  const bool is_window_small = summary_.InputElementsOf(1) <= 64;
  const auto set_side = [&](size_t axis, int64_t side) {
    side = std::clamp<int64_t>(side, 1, std::max<int64_t>(lengths[axis], 1));
    const bool has_windows = window[axis] > 0 && side >= window[axis];
    sides_[axis] = has_windows ? DivideUp(side, window[axis]) * window[axis] : side;
  };
  sides_.assign(lengths.size(), 1);
  for (size_t axis = 0; axis < sides_.size(); ++axis) {
    const bool takes_window = is_mode || (is_window_small && summary_.shape[axis] > 1);
    set_side(axis, std::max(tracks_[axis].cell_side, takes_window ? window[axis] : 1));
  }
  for (size_t axis = 0; axis < sides_.size(); ++axis) {
    while (most_block_elements() > kLargestBlock && ResultsAlong(axis) > 1)
      sides_[axis] = ResultsAlong(axis) / 2 * window[axis];
    while (most_block_elements() > kLargestBlock && sides_[axis] > 1 && !is_mode) sides_[axis] /= 2;
  }
  for (size_t axis = sides_.size(); axis-- > 0;) {
    const int64_t room = goal / most_block_elements();
    const int64_t room_in_tile = tile_goal / most_tile_results();
    const int64_t longest = std::max<int64_t>(room_in_tile, 1) * ResultsAlong(axis) *
                            std::min(window[axis], kLargestBlock);
    set_side(axis, sides_[axis] * std::max<int64_t>(std::min(room, longest / sides_[axis]), 1));
  }
}

void SummaryBlocks::ChooseLanes() {
  constexpr int64_t kLongRow = 32;
  const int64_t elements_of_a_result = most_block_elements() / most_tile_results();
  int64_t row = 1;
  size_t axis = sides_.size();
  for (; axis > 0 && ResultsAlong(axis - 1) == 1; --axis) row *= sides_[axis - 1];
  if (axis > 0) row *= summary_.window[--axis];
  first_inner_axis_ = sides_.size();
  if (summary_.statistic == Statistic::kMode) return;
  if (row >= kLongRow || (row > 1 && elements_of_a_result > row)) {
    lanes_ = row >= kLongRow ? Lanes::kRows : Lanes::kShortRows;
    first_inner_axis_ = axis;
  } else if (most_tile_results() < kLongRow && elements_of_a_result >= kLongRow * kLongRow) {
    lanes_ = Lanes::kInterleaved;
  }
}

int64_t SummaryBlocks::ResultsAlong(size_t axis) const {
  return std::max<int64_t>(sides_[axis] / std::max<int64_t>(summary_.window[axis], 1), 1);
}

int64_t SummaryBlocks::most_block_elements() const {
  return std::reduce(sides_.begin(), sides_.end(), int64_t{1}, std::multiplies());
}

int64_t SummaryBlocks::most_tile_results() const {
  int64_t results = 1;
  for (size_t axis = 0; axis < sides_.size(); ++axis) results *= ResultsAlong(axis);
  return results;
}

// A worker has a block, perhaps with a table, the totals of its runs, and a tile of results.
int64_t SummaryBlocks::worker_bytes() const {
  using enum Statistic;
  constexpr int64_t kScratchBytes = 256 << 10;
  const Statistic statistic = summary_.statistic;
  const int64_t width = ByteWidth(summary_.input.result.type());
  const int64_t total_bytes = statistic == kMode ? 8 * (summary_.InputElementsOf(1) + 1)
                              : statistic == kMin || statistic == kMax ? 8
                                                                       : 32;
  return most_block_elements() * (width + (summary_.is_input_linear ? 0 : 8)) +
         most_tile_results() * (kRunsOfAWorker * total_bytes + ByteWidth(summary_.type)) +
         kScratchBytes;
}

int64_t SummaryBlocks::CellStart(size_t axis, int64_t position) const {
  const auto& [cell_side, source_axis, first, step] = tracks_[axis];
  if (step == 0) return position;
  const int64_t length = cells_.shape[source_axis];
  if (position > (step > 0 ? length - 1 - first : first) / std::abs(step)) return position;
  const ElementRange cell = cells_.around(source_axis, first + position * step);
  const int64_t distance = step > 0 ? cell.begin - first : first - (cell.end - 1);
  return DivideUp(std::max<int64_t>(distance, 0), std::abs(step));
}

int64_t SummaryBlocks::BlockEnd(size_t axis, int64_t begin, int64_t window_end) const {
  if (window_end - begin <= sides_[axis]) return window_end;
  const int64_t seam = CellStart(axis, begin + sides_[axis]);
  return seam > begin ? seam : begin + sides_[axis];
}

int64_t SummaryBlocks::TileLength(size_t axis, int64_t first, int64_t step, int64_t count) const {
  const int64_t most = ResultsAlong(axis);
  if (count <= most) return count;
  const int64_t window = summary_.window[axis];
  const int64_t seam = CellStart(axis, (first + most * step) * window) / window;
  return seam > first ? DivideUp(seam - first, step) : most;
}

double SummaryBlocks::ReadCostAlong(size_t axis, int64_t count, int64_t extent) const {
  constexpr int64_t kElementsOfAPage = 1024;
  const int64_t least = axis + 1 == tracks_.size() ? kElementsOfAPage : 1;
  const auto cell = static_cast<double>(std::max(tracks_[axis].cell_side, least));
  const auto window = static_cast<double>(summary_.window[axis]);
  return std::min(static_cast<double>(count) * std::max(window, cell),
                  std::max(static_cast<double>(extent) * window, cell));
}

std::vector<int64_t> SummaryBlocks::SeamsOf(const View& results, int64_t spacing) const {
  if (results.loops.empty() || results.fill != 0) return {};
  int64_t first = results.origin;
  for (const Loop& loop : results.loops) {
    const auto real = std::ranges::find(loop.segments, 0, &Segment::fill);
    if (real == loop.segments.end()) return {};
    if (&loop != &results.loops.front()) first += real->OffsetAt(0);
  }
  const auto cell_at = [&](int64_t offset) {
    PerAxis<int64_t> cell = summary_.CoordinatesOf(first + offset);
    for (size_t axis = 0; axis < cell.size(); ++axis)
      cell[axis] = CellStart(axis, cell[axis] * summary_.window[axis]);
    return cell;
  };
  const int64_t row = results.result.element_count() / results.loops.front().count();
  const int64_t rows = DivideUp(spacing, row);
  std::vector<int64_t> seams;
  for (const Segment& segment : results.loops.front().segments) {
    for (int64_t i = rows; segment.fill == 0 && i < segment.count;) {
      const bool is_seam = cell_at(segment.OffsetAt(i)) != cell_at(segment.OffsetAt(i - 1));
      if (is_seam) seams.push_back((segment.first + i) * row);
      i += is_seam ? rows : 1;
    }
  }
  return seams;
}

}  // namespace tensorslice
