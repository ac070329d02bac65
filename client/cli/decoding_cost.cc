#include "decoding_cost.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <utility>

namespace tensorslice::cli {
namespace {

// Returns no value if a step may move neighbours apart.
std::optional<Shape> AfterSteps(Shape lengths, const Steps& steps) {
  for (const Step& step : steps) {
    if (const auto* transpose = std::get_if<TransposeStep>(&step)) {
      const Shape before = lengths;
      std::ranges::reverse(lengths);
      std::ranges::transform(transpose->axes, lengths.begin(), [&before](int64_t axis) {
        return before[axis < 0 ? axis + std::ssize(before) : axis];
      });
    } else if (!std::holds_alternative<CastStep>(step) && !std::holds_alternative<PadStep>(step)) {
      return std::nullopt;
    }
  }
  return lengths;
}

}  // namespace

DecodingCost::DecodingCost(const TensorInfo& source, const Operation& operation,
                           const TensorSpec& result)
    : shape_(result.shape()), positions_in_a_chunk_(shape_) {
  constexpr double kMaxDecodedBytes = 128 << 20;
  const Shape& chunk = source.chunk_shape;
  const auto selection = Resolve(std::get<SliceOperation>(operation.kind), source.spec.shape());
  if (chunk.empty() || !selection.ok()) return;
  double affordable = kMaxDecodedBytes / ByteWidth(source.spec.type());
  for (const int64_t length : chunk) affordable /= static_cast<double>(length);
  affordable = std::max(affordable, 1.0);

  double touched = 1;
  Shape neighbours;
  for (const SelectedAxis& axis : selection->axes) {
    neighbours.push_back(1);
    if (axis.source_axis == SelectedAxis::kNew || axis.count == 0) continue;
    const int64_t length = chunk[axis.source_axis];
    const int64_t origin = selection->origin[axis.source_axis];
    const auto [low, high] = axis.uses_list
                                 ? std::ranges::minmax(selection->list)
                                 : std::ranges::minmax({int64_t{0}, (axis.count - 1) * axis.step});
    touched *= static_cast<double>(
        std::min(axis.count, (origin + high) / length - (origin + low) / length + 1));
    if (!axis.uses_list) neighbours.back() = std::max<int64_t>(length / std::abs(axis.step), 1);
  }
  if (touched <= affordable) return;
  affordable_chunks_ = affordable;
  positions_in_a_chunk_ =
      AfterSteps(std::move(neighbours), operation.steps).value_or(Shape(shape_.size(), 1));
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
