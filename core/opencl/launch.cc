#include "launch.h"

#include <array>
#include <bit>
#include <cassert>
#include <span>

#include "tiling.h"

namespace tensorslice::opencl {

absl::StatusOr<Launch> LaunchFor(cl_context context, const StridedCopy& copy) {
  assert(copy.ElementCount() > 0);
  const Tiling tiling(copy);
  std::vector<CopyAxis> axes = {tiling.rows};
  axes.insert(axes.end(), tiling.planes.rbegin(), tiling.planes.rend());

  std::vector<int64_t> table;
  for (const CopyAxis& axis : axes) table.insert(table.end(), {axis.count, axis.byte_stride, 0});
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i].list == nullptr) continue;
    table[3 * i + 2] = std::ssize(table);
    for (int64_t j = 0; j < axes[i].count; ++j) table.push_back(axes[i].ByteOffset(j));
  }

  // i / row_units is (i * row_reciprocal) >> 31 for every unit i of a tile.
  const int64_t row_reciprocal = ((int64_t{1} << 31U) + tiling.row_units - 1) / tiling.row_units;
  Launch launch{KernelId::kGather, tiling.TileCount()};
  launch.numbers = AsNumbers(launch.tile_count, tiling.unit_bytes, tiling.origin, axes.size(),
                             tiling.tile_rows, tiling.row_units, row_reciprocal);
  for (const auto bytes :
       {std::as_bytes(std::span(tiling.pattern)), std::as_bytes(std::span(table))}) {
    TS_ASSIGN_OR_RETURN(launch.tables.emplace_back(), Upload(context, bytes));
  }
  return launch;
}

Launch LaunchFor(const Progression& progression, ElementRange range) {
  assert(range.size() > 0);
  const int64_t tile_count = (range.size() + kFillTileElements - 1) / kFillTileElements;
  if (const auto* terms = std::get_if<IntegerTerms>(&progression.terms)) {
    return {KernelId::kFillIntegers, tile_count,
            AsNumbers(range.size(), range.begin, terms->start, terms->delta,
                      ByteWidth(progression.type))};
  }

  const auto& terms = std::get<FloatTerms>(progression.terms);
  const bool in_doubles = terms.arithmetic == DataType::kFloat64;
  const auto bits = [&](double value) -> uint64_t {
    if (in_doubles) return std::bit_cast<uint64_t>(value);
    return std::bit_cast<uint32_t>(static_cast<float>(value));
  };
  const std::array<double, 2> given = terms.first_two.value_or(std::array<double, 2>{});
  Launch launch{in_doubles ? KernelId::kFillDoubles : KernelId::kFillFloats, tile_count};
  launch.numbers =
      AsNumbers(range.size(), range.begin, bits(terms.start), bits(terms.delta),
                terms.first_two ? 2 : 0, bits(given[0]), bits(given[1]), progression.type);
  if (!in_doubles) launch.numbers.push_back(static_cast<uint64_t>(terms.arithmetic));
  return launch;
}

}  // namespace tensorslice::opencl
