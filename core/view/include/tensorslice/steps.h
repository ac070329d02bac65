// The steps of a view. Each does to the result so far what NumPy's function of that name does, and
// they chain in any order. docs/views.md has the rules.
//
//   Steps patch = {IndexStep{{Slice{10, 74}}}, PadStep{{{8, 8}}, PadMode::kEdge}, TransposeStep{},
//                  CastStep{DataType::kFloat16}};
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorslice/index.h"
#include "tensorslice/layout.h"
#include "tensorslice/range.h"

namespace tensorslice {

inline constexpr int kMaxSteps = 64;

// An array of positions along one axis, in row-major order.
struct IndexArray {
  Shape shape;
  std::vector<int64_t> positions;

  bool operator==(const IndexArray&) const = default;
};

// A mask spans as many axes as its shape has, and picks the elements whose flags are not 0, in
// row-major order.
struct IndexMask {
  Shape shape;
  std::vector<uint8_t> flags;

  bool operator==(const IndexMask&) const = default;
};

using ViewTerm = std::variant<int64_t, Slice, Ellipsis, NewAxis, IndexArray, IndexMask>;

// How several arrays in one index combine.
enum class IndexMode : uint8_t {
  kNumpy,       // Arrays broadcast. Their axes stand in place, or first if the arrays are apart.
  kOuter,       // Each array acts on its own axis, as in Zarr's oindex.
  kVectorized,  // Arrays broadcast, and their axes always come first, as in Zarr's vindex.
};

struct IndexStep {
  std::vector<ViewTerm> terms;
  IndexMode mode = IndexMode::kNumpy;

  static IndexStep Of(Index index);

  // The step must have no mask, and no array of another rank than 1.
  Index ToIndex() &&;

  bool operator==(const IndexStep&) const = default;
};

struct TransposeStep {
  std::vector<int64_t> axes;  // With none, the order is reversed.

  bool operator==(const TransposeStep&) const = default;
};

struct ReshapeStep {
  std::vector<int64_t> shape;  // One length may be -1.

  bool operator==(const ReshapeStep&) const = default;
};

enum class PadMode : uint8_t { kConstant, kEdge, kReflect, kWrap };

// Each list has a pair, for before and after, for every axis, or else one pair for all.
struct PadStep {
  std::vector<std::pair<int64_t, int64_t>> widths;
  PadMode mode = PadMode::kConstant;
  std::vector<std::pair<Scalar, Scalar>> values;  // Only for kConstant. None means zeros.

  bool operator==(const PadStep&) const = default;
};

struct CastStep {
  DataType type = DataType::kFloat32;

  bool operator==(const CastStep&) const = default;
};

// Stacks boxes of one `shape`, which spans the first axes, along a new first axis. `starts` has the
// corner of each box in turn. Every box must lie inside.
struct WindowsStep {
  std::vector<int64_t> starts;
  std::vector<int64_t> shape;

  bool operator==(const WindowsStep&) const = default;
};

// Gives the values that the source's elements stand for, as its attributes say. It must come before
// any cast, and does nothing to a source that has no such attributes, or a second time.
struct DecodeStep {
  bool operator==(const DecodeStep&) const = default;
};

// kCount counts what is not NaN. kMode is the commonest value, and of several the lowest.
enum class Statistic : uint8_t { kSum, kMean, kMin, kMax, kStd, kVar, kCount, kMode };

// Returns the name of the function, such as "nanmean".
std::string NameOf(Statistic statistic, bool skips_nan = false);

// The position of an axis, which counts from the end if negative, or the name of its dimension.
using Axis = std::variant<int64_t, std::string>;

// This step and the next are *summaries*, of which a chain may have one. docs/summaries.md has the
// rules.
struct ReduceStep {
  Statistic statistic = Statistic::kSum;  // Any but kMode.
  std::optional<std::vector<Axis>> axes;  // With no value, all axes.
  bool keepdims = false;
  bool skips_nan = false;
  double ddof = 0;
  std::optional<DataType> type;  // NumPy's dtype: what the elements are taken as, and the result.

  bool operator==(const ReduceStep&) const = default;
};

// Makes one element of each box of `factors`, which has a length for every axis, or one for all.
// A box at the far edge has what is left. The type stays, and a mean's ties round to even.
struct CoarsenStep {
  std::vector<int64_t> factors;
  Statistic statistic = Statistic::kMean;  // Or kMin, kMax or kMode.
  bool skips_nan = false;

  bool operator==(const CoarsenStep&) const = default;
};

using Step = std::variant<IndexStep, TransposeStep, ReshapeStep, PadStep, CastStep, WindowsStep,
                          DecodeStep, ReduceStep, CoarsenStep>;
using Steps = std::vector<Step>;

inline bool Decodes(const Steps& steps) {
  return std::ranges::any_of(
      steps, [](const Step& step) { return std::holds_alternative<DecodeStep>(step); });
}

inline bool IsSummary(const Step& step) {
  return std::holds_alternative<ReduceStep>(step) || std::holds_alternative<CoarsenStep>(step);
}

inline bool Summarizes(const Steps& steps) { return std::ranges::any_of(steps, IsSummary); }

// Reads an index as ParseIndex does, but with any arrays and masks, or else a chain as Python
// writes it after a name: "[10:74, ::2].pad(8, mode='edge').T.astype('float16')".
absl::StatusOr<Steps> ParseSteps(std::string_view text);

}  // namespace tensorslice
