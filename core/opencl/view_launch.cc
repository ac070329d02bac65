#include "view_launch.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <vector>

#include "tensorslice/transfer.h"

#include "tensorslice/internal/small_float.h"

namespace tensorslice::opencl {
namespace {

using Table = std::vector<int64_t>;

Table TableOf(std::span<const DataType> types) {
  Table table;
  for (const DataType type : types) {
    const TypeTraits& traits = TraitsOf(type);
    table.push_back(static_cast<int>(traits.kind) | traits.bytes << 8 | traits.exponent_bits << 16 |
                    (HasOneZero(type) ? 1 << 24 : 0));
  }
  return table;
}

absl::StatusOr<Launch> WithTable(cl_context context, Launch launch, const Table& table) {
  TS_ASSIGN_OR_RETURN(launch.tables.emplace_back(),
                      Upload(context, std::as_bytes(std::span(table))));
  return launch;
}

// Returns the axis that is the source's finest, if tiles would gain anything.
std::optional<size_t> AxisToTranspose(const StridedCopy& copy, DataType type) {
  constexpr int64_t kMinSide = 8;
  const auto is_listed = [](const CopyAxis& axis) { return axis.list != nullptr; };
  if (copy.axes.size() < 2 || TraitsOf(type).kind == TypeKind::kComplex ||
      std::ranges::any_of(copy.axes, is_listed))
    return std::nullopt;
  const auto pitch = [](const CopyAxis& axis) { return std::abs(axis.byte_stride); };
  const auto* finest = std::ranges::min_element(copy.axes, {}, pitch);
  const bool gains = pitch(*finest) * kMinSide <= pitch(copy.axes.back()) &&
                     std::min(finest->count, copy.axes.back().count) >= kMinSide;
  return gains && pitch(*finest) < pitch(copy.axes.back())
             ? std::optional(finest - copy.axes.begin())
             : std::nullopt;
}

absl::StatusOr<Launch> TranspositionOf(cl_context context, const StridedCopy& copy, size_t finest,
                                       std::span<const DataType> types) {
  const PerAxis<int64_t> out_strides =
      Transfer::Of({ByteWidth(types.back()), 1, 0, copy.axes}).out_strides;
  PerAxis<size_t> order = {finest};
  for (size_t axis = copy.axes.size(); axis-- > 0;) {
    if (axis != finest) order.push_back(axis);
  }
  Table table = TableOf(types);
  int64_t tiles = 1;
  for (size_t i = 0; i < order.size(); ++i) {
    const CopyAxis& axis = copy.axes[order[i]];
    table.insert(table.end(), {axis.count, axis.byte_stride, out_strides[order[i]]});
    tiles *= i < 2 ? (axis.count + kTileSide - 1) / kTileSide : axis.count;
  }
  return WithTable(
      context,
      {KernelId::kTranspose, tiles,
       AsNumbers(types.size(), copy.swap_bytes > 1, copy.byte_offset, tiles, order.size())},
      table);
}

}  // namespace

absl::StatusOr<Launch> LaunchFor(cl_context context, const StridedCopy& copy,
                                 std::span<const DataType> types) {
  // Without a cast, any real type of that width moves the same bits.
  constexpr std::array kByWidth = {DataType::kUint8, DataType::kUint16, DataType::kUint32,
                                   DataType::kUint64, DataType::kComplex128};
  const bool swaps_halves = copy.swap_bytes > 1 && copy.swap_bytes < copy.element_bytes;
  const DataType plain =
      swaps_halves ? DataType::kComplex128
                   : kByWidth[std::countr_zero(static_cast<unsigned>(copy.element_bytes))];
  const std::span<const DataType> chain = types.empty() ? std::span(&plain, 1) : types;
  if (const auto finest = AxisToTranspose(copy, chain.front()))
    return TranspositionOf(context, copy, *finest, chain);
  if (types.empty()) return LaunchFor(context, copy);

  TS_ASSIGN_OR_RETURN(TensorSpec result, TensorSpec::Make(types.back(), {copy.ElementCount()}));
  View view{.result = std::move(result),
            .origin = copy.byte_offset,
            .types = {types.begin(), types.end()}};
  for (const CopyAxis& axis : copy.axes)
    view.loops.push_back({{Segment{0, axis.count, 0, axis.byte_stride, axis.list}}});
  return LaunchFor(context, view, copy.swap_bytes);
}

absl::StatusOr<Launch> LaunchFor(cl_context context, const View& view, int swap_bytes) {
  constexpr size_t kLoopFields = 3;
  constexpr size_t kSegmentFields = 5;
  Table table = TableOf(view.types);
  size_t loop_at = table.size();
  table.resize(table.size() + kLoopFields * view.loops.size());
  for (const Loop& loop : view.loops) {
    size_t segment_at = table.size();
    std::ranges::copy(std::array{loop.count(), std::ssize(table), std::ssize(loop.segments)},
                      &table[loop_at]);
    loop_at += kLoopFields;
    table.resize(table.size() + kSegmentFields * loop.segments.size());
    for (const auto& [first, count, offset, step, list, fill] : loop.segments) {
      const int64_t list_at = list != nullptr ? std::ssize(table) : 0;
      std::ranges::copy(std::array{first, offset, step, list_at, int64_t{fill}},
                        &table[segment_at]);
      segment_at += kSegmentFields;
      if (list != nullptr) table.insert(table.end(), list, list + count);
    }
  }
  const size_t fills_at = table.size();
  for (const Element& fill : view.fills) {
    const auto words = std::bit_cast<std::array<int64_t, 2>>(fill);
    table.insert(table.end(), words.begin(), words.end());
  }
  const int64_t count = view.result.scalar_count();
  return WithTable(context,
                   {KernelId::kMoveElements, (count + kFillTileElements - 1) / kFillTileElements,
                    AsNumbers(view.types.size(), swap_bytes > 1, view.origin, count,
                              view.loops.size(), view.fill, fills_at)},
                   table);
}

}  // namespace tensorslice::opencl
