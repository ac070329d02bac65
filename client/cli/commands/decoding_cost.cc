#include "commands/decoding_cost.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <span>
#include <utility>

namespace tensorslice::cli {
namespace {

// Returns no value if a step may move neighbours apart.
std::optional<Shape> AfterSteps(Shape lengths, std::span<const Step> steps) {
  for (const Step& step : steps) {
    if (const auto* transpose = std::get_if<TransposeStep>(&step)) {
      const Shape before = lengths;
      std::ranges::reverse(lengths);
      std::ranges::transform(transpose->axes, lengths.begin(), [&before](int64_t axis) {
        return before[axis < 0 ? axis + std::ssize(before) : axis];
      });
    } else if (!std::holds_alternative<CastStep>(step) &&
               !std::holds_alternative<DecodeStep>(step) &&
               !std::holds_alternative<PadStep>(step)) {
      return std::nullopt;
    }
  }
  return lengths;
}

// Returns about how many chunks of `chunk_length` a view touches along the one source axis whose
// positions its addresses count. Notes, for each axis of the result that steps along that axis, how
// many `neighbours` share a chunk. The view must be that of one index, and not be empty.
int64_t ChunksAlongAxis(const View& view, int64_t chunk_length, Shape& neighbours) {
  int64_t lowest = view.origin;
  int64_t highest = view.origin;
  int64_t positions = 1;
  size_t end_axis = 0;
  for (const Loop& loop : view.loops) {
    const Segment& segment = loop.segments.front();
    for (int64_t count = 1; count < segment.count;) count *= view.result.shape()[end_axis++];
    const auto [first, last] = segment.list != nullptr
                                   ? std::ranges::minmax(std::span(segment.list, segment.count))
                                   : std::ranges::minmax_result<int64_t>{0, segment.count - 1};
    if (first == last || segment.step == 0) continue;
    lowest += std::min(first * segment.step, last * segment.step);
    highest += std::max(first * segment.step, last * segment.step);
    positions *= segment.count;
    if (segment.list == nullptr)
      neighbours[end_axis - 1] = std::max<int64_t>(chunk_length / std::abs(segment.step), 1);
  }
  return std::min(positions, highest / chunk_length - lowest / chunk_length + 1);
}

}  // namespace

DecodingCost::DecodingCost(const TensorInfo& source, const Operation& operation,
                           const TensorSpec& result)
    : shape_(result.shape()), positions_in_a_chunk_(shape_) {
  constexpr double kMaxDecodedBytes = 128 << 20;
  const Shape& chunk = source.chunk_shape;
  const auto steps =
      ToSteps(std::get<SliceOperation>(operation.kind), operation.steps, source.spec.shape());
  if (chunk.empty() || !steps.ok()) return;
  double affordable = kMaxDecodedBytes / static_cast<double>(source.spec.element_bytes());
  for (const int64_t length : chunk) affordable /= static_cast<double>(length);
  affordable = std::max(affordable, 1.0);

  const bool starts_with_index =
      !steps->empty() && std::holds_alternative<IndexStep>(steps->front());
  const Steps index(steps->begin(), steps->begin() + (starts_with_index ? 1 : 0));
  double touched = 1;
  Shape neighbours;
  for (size_t axis = 0; axis < chunk.size(); ++axis) {
    PerAxis<int64_t> strides(chunk.size());
    strides[axis] = 1;
    const absl::StatusOr<View> view = View::Make(index, source.spec, strides);
    if (!view.ok() || view->result.element_count() == 0) return;
    neighbours.resize(view->result.rank(), 1);
    touched *= static_cast<double>(ChunksAlongAxis(*view, chunk[axis], neighbours));
  }
  if (touched <= affordable) return;
  affordable_chunks_ = affordable;
  positions_in_a_chunk_ = AfterSteps(std::move(neighbours), std::span(*steps).subspan(index.size()))
                              .value_or(Shape(shape_.size(), 1));
}

int64_t DecodingCost::AffordableChunks(int64_t most) const {
  return std::min(most, static_cast<int64_t>(affordable_chunks_));
}

bool DecodingCost::AffordsGrid(int64_t step) const {
  double chunks = 1;
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    chunks *= std::ceil(static_cast<double>(shape_[axis]) /
                        static_cast<double>(std::max(step, positions_in_a_chunk_[axis])));
  }
  return chunks <= affordable_chunks_;
}

}  // namespace tensorslice::cli
