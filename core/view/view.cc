#include "tensorslice/view.h"

#include <algorithm>
#include <optional>
#include <type_traits>
#include <utility>

#include "basic_terms.h"
#include "remap.h"
#include "tensorslice/cast.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/overloaded.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice {
namespace {

using enum ErrorReason;

absl::Status ApplyTranspose(View& view, const TransposeStep& step, ReserveBytes reserve) {
  const int rank = view.result.rank();
  Shape shape(rank);
  PerAxis<AxisMap> maps(rank);
  if (!step.axes.empty() && std::ssize(step.axes) != rank)
    return Error(kInvalidIndex, "transpose got %d axes for a tensor of rank %d", step.axes.size(),
                 rank);
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t given = step.axes.empty() ? rank - 1 - axis : step.axes[axis];
    if (given < -rank || given >= rank)
      return Error(kInvalidIndex, "axis %d is out of range for rank %d", given, rank);
    const int64_t old_axis = given < 0 ? given + rank : given;
    if (std::exchange(maps[old_axis].axis, axis) != AxisMap::kNone)
      return Error(kInvalidIndex, "transpose got axis %d twice", old_axis);
    shape[axis] = view.result.shape()[old_axis];
  }
  return Remap(view, std::move(shape), maps, reserve);
}

absl::Status ApplyReshape(View& view, const ReshapeStep& step) {
  const int64_t elements = view.result.element_count();
  Shape shape(step.shape.begin(), step.shape.end());
  auto* const unknown = std::ranges::find(shape, -1);
  if (unknown != shape.end()) *unknown = 1;
  if (std::ranges::count(shape, -1) > 0)
    return Error(kInvalidShape, "reshape can work out only one length");
  TS_ASSIGN_OR_RETURN(const TensorSpec known, TensorSpec::Make(view.result.type(), shape));
  const int64_t count = known.element_count();
  if (unknown == shape.end() ? count != elements : count == 0 || elements % count != 0) {
    return Error(kInvalidShape, "cannot reshape %s, which has %d elements, to %s",
                 FormatShape(view.result.shape()), elements, FormatShape(step.shape));
  }
  if (unknown != shape.end()) *unknown = elements / count;
  return Reshape(view, std::move(shape));
}

// Returns the number of a fill with that value, which wins over all that came before it.
int AddFill(View& view, const Scalar& value) {
  Element element{};
  const auto cast = [&](DataType type, auto number) {
    Cast(type, view.result.type(), std::as_bytes(std::span(&number, 1)), element.data());
  };
  std::visit(Overloaded{[&](int64_t number) { cast(DataType::kInt64, number); },
                        [&](uint64_t number) { cast(DataType::kUint64, number); },
                        [&](double number) { cast(DataType::kFloat64, number); }},
             value);
  if (view.fills.empty() || view.fills.back() != element) view.fills.push_back(element);
  return static_cast<int>(view.fills.size());
}

absl::Status ApplyPad(View& view, const PadStep& step, ReserveBytes reserve) {
  const size_t rank = view.result.rank();
  const bool is_constant = step.mode == PadMode::kConstant;
  if (step.widths.size() != 1 && step.widths.size() != rank)
    return Error(kInvalidShape, "pad got widths for %d axes, and the tensor has %d",
                 step.widths.size(), rank);
  if (step.values.size() > 1 && step.values.size() != rank)
    return Error(kInvalidShape, "pad got values for %d axes, and the tensor has %d",
                 step.values.size(), rank);
  if (!is_constant && !step.values.empty())
    return Error(kInvalidIndex, "only the mode 'constant' takes constant_values");
  if (!step.values.empty() && !CheckCast(DataType::kInt64, view.result.type()).ok())
    return Error(kUnsupportedType, "%s takes no cast, so it is padded only with zeros",
                 NameOf(view.result.type()));
  Shape shape = view.result.shape();
  PerAxis<AxisMap> maps(rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    const auto [before, after] = step.widths[axis % step.widths.size()];
    maps[axis].axis = static_cast<int>(axis);
    if (before < 0 || after < 0)
      return Error(kInvalidShape, "the widths of axis %d cannot be negative", axis);
    if (before == 0 && after == 0) continue;
    if (shape[axis] == 0 && !is_constant)
      return Error(kInvalidShape, "axis %d is empty, so only the mode 'constant' can pad it", axis);
    const std::optional<int64_t> length =
        CheckedAdd(before, after) ? CheckedAdd(before + after, shape[axis]) : std::nullopt;
    if (!length)
      return Error(kLimitExceeded, "padded, axis %d would be longer than 2^63 - 1", axis);
    shape[axis] = *length;
    Padding& padding = maps[axis].padding.emplace(Padding{step.mode, before});
    if (!is_constant) continue;
    const auto values =
        step.values.empty() ? std::pair<Scalar, Scalar>() : step.values[axis % step.values.size()];
    padding.fill_before = AddFill(view, values.first);
    padding.fill_after = AddFill(view, values.second);
  }
  return Remap(view, std::move(shape), maps, reserve);
}

absl::Status ApplyCast(View& view, const CastStep& step) {
  const DataType from = view.result.type();
  TS_RETURN_IF_ERROR(CheckCast(from, step.type));
  if (step.type == from) return absl::OkStatus();
  TS_ASSIGN_OR_RETURN(view.result, TensorSpec::Make(step.type, view.result.shape()));
  if (view.types.back() != NumberTypeOf(step.type)) view.types.push_back(NumberTypeOf(step.type));
  for (Element& fill : view.fills) {
    const Element old = std::exchange(fill, {});
    Cast(from, step.type, std::span(old).first(ByteWidth(from)), fill.data());
  }
  return absl::OkStatus();
}

absl::Status ApplyDecode(View& view) {
  if (view.decoding == nullptr || view.applied_decoding != nullptr) return absl::OkStatus();
  if (view.types.size() > 1 || view.summary != nullptr)
    return Error(kUnsupportedType,
                 "decode must come before any %s, since it needs the stored numbers",
                 view.summary != nullptr ? "summary" : "cast");
  TS_ASSIGN_OR_RETURN(view.result, TensorSpec::Make(view.decoding->result, view.result.shape()));
  view.types.push_back(view.decoding->result);
  view.applied_decoding = view.decoding.get();
  for (Element& fill : view.fills) {
    const Element old = std::exchange(fill, {});
    Decode(*view.decoding, std::span(old).first(ByteWidth(view.types.front())), fill.data());
  }
  return absl::OkStatus();
}

// Returns the positions of `term` if it is a list of rows of `source` that needs a table and can
// cause no error. Returns none for any other term.
template <typename Term>
std::span<const int64_t> ValidRowsOf(const Term& term, const TensorSpec& source) {
  std::span<const int64_t> rows;
  if constexpr (std::is_same_v<Term, IndexTerm>) {
    if (const auto* list = std::get_if<IndexList>(&term)) rows = *list;
  } else if (const auto* array = std::get_if<IndexArray>(&term)) {
    if (array->shape == Shape{std::ssize(array->positions)}) rows = array->positions;
  }
  const int64_t length = source.rank() > 0 ? source.shape().front() : 0;
  if (length < 2 || rows.size() < 2 || rows.size() > kMaxListEntries) return {};
  const auto is_row = [length](int64_t at) { return at >= -length && at < length; };
  return std::ranges::all_of(rows, is_row) ? rows : std::span<const int64_t>();
}

// Gives a view that has no loops yet those of the basic `terms`. Unless `rows` is null, the first
// term is a list, and `rows` its table.
template <typename Term>
[[gnu::flatten]] absl::Status CutSource(View& view, const std::vector<Term>& terms,
                                        const PerAxis<int64_t>& strides,
                                        const IndexList* rows = nullptr) {
  Shape shape;
  TS_RETURN_IF_ERROR(ForEachAxisCut(terms, view.result.shape(), [&](const AxisCut& cut) {
    const bool is_listed = rows != nullptr && cut.old_axis == 0;
    const int64_t count = is_listed ? std::ssize(*rows) : cut.count;
    if (cut.keeps_axis) shape.push_back(count);
    if (cut.old_axis == kNoAxis) return;
    const int64_t stride = strides[cut.old_axis];
    view.origin += cut.start * stride;
    if (count < 2) return;
    view.loops.emplace_back().segments.push_back(
        {.count = count, .step = cut.step * stride, .list = is_listed ? rows->data() : nullptr});
  }));
  TS_RETURN_IF_ERROR(Reshape(view, std::move(shape)));
  if (view.result.element_count() == 0) view.loops.clear();
  return absl::OkStatus();
}

// Applies an index to a view that has no loops yet, if its terms are basic, perhaps after a list of
// rows. Each axis of a source is one stride, so such an index needs none of Remap's work, which
// takes five times as long. Returns no value, and does nothing, for any other index.
template <typename Term>
std::optional<absl::Status> TryToCutSource(View& view, const std::vector<Term>& terms,
                                           const PerAxis<int64_t>& strides, ReserveBytes reserve) {
  if (terms.size() > 1 && !std::all_of(terms.begin() + 1, terms.end(), IsBasic<Term>))
    return std::nullopt;
  if (terms.empty() || IsBasic(terms.front())) return CutSource(view, terms, strides);
  const std::span<const int64_t> rows = ValidRowsOf(terms.front(), view.result);
  if (rows.empty()) return std::nullopt;
  TS_RETURN_IF_ERROR(MakeRoomForTable(view, std::ssize(rows), reserve));
  return CutSource(view, terms, strides, &AddTableOfPositions(view, rows, view.result.shape()[0]));
}

// These apply the first step of a chain to a view that has no loops yet.
absl::Status StartWith(View& view, const Step& step, const PerAxis<int64_t>& strides,
                       ReserveBytes reserve) {
  if (const auto* index = std::get_if<IndexStep>(&step)) {
    if (auto status = TryToCutSource(view, index->terms, strides, reserve))
      return *std::move(status);
  }
  TS_RETURN_IF_ERROR(CutSource(view, Index(), strides));
  return view.Apply(step, reserve);
}

absl::Status StartWith(View& view, const Index& index, const PerAxis<int64_t>& strides,
                       ReserveBytes reserve) {
  if (auto status = TryToCutSource(view, index, strides, reserve)) return *std::move(status);
  for (const IndexTerm& term : index) {
    const auto* list = std::get_if<IndexList>(&term);
    if (list == nullptr || std::ssize(*list) <= kMaxListEntries) continue;
    return Error(kLimitExceeded, "an index list may have at most %d entries, not %d",
                 kMaxListEntries, list->size());
  }
  return StartWith(view, IndexStep::Of(index), strides, reserve);
}

// Applies the chain of `first`, which is a Step or an Index, and `rest`.
template <typename First>
absl::Status ApplyChain(View& view, const First& first, std::span<const Step> rest,
                        const PerAxis<int64_t>& strides, ReserveBytes reserve) {
  if (rest.size() >= kMaxSteps) {
    return Error(kLimitExceeded, "a view may have at most %d steps, not %d", kMaxSteps,
                 rest.size() + 1);
  }
  view.types.push_back(NumberTypeOf(view.result.type()));
  absl::Status status = StartWith(view, first, strides, reserve);
  size_t step = 0;
  while (status.ok() && step < rest.size()) status = view.Apply(rest[step++], reserve);
  if (status.ok() || rest.empty()) return status;
  return WithContext(status, absl::StrFormat("step %d", step));
}

}  // namespace

absl::StatusOr<View> View::Make(const Steps& steps, const TensorSpec& source,
                                const PerAxis<int64_t>& strides, ReserveBytes reserve) {
  View view{.result = source};
  TS_RETURN_IF_ERROR(view.Build(Index(), steps, strides, reserve));
  return view;
}

absl::Status View::Build(const SliceOperation& slice, const Steps& steps,
                         const PerAxis<int64_t>& strides, ReserveBytes reserve) {
  const auto* index = std::get_if<Index>(&slice);
  if (index == nullptr) {
    TS_ASSIGN_OR_RETURN(Index translated, ToIndex(slice, result.shape()));
    return Build(std::move(translated), steps, strides, reserve);
  }
  // An empty index is no step of the chain.
  if (index->empty() && !steps.empty())
    return ApplyChain(*this, steps.front(), std::span(steps).subspan(1), strides, reserve);
  return ApplyChain(*this, *index, steps, strides, reserve);
}

absl::Status View::Apply(const Step& step, ReserveBytes reserve) {
  return std::visit(
      Overloaded{[&](const IndexStep& index) { return ApplyIndex(*this, index, reserve); },
                 [&](const TransposeStep& order) { return ApplyTranspose(*this, order, reserve); },
                 [&](const ReshapeStep& reshape) { return ApplyReshape(*this, reshape); },
                 [&](const PadStep& pad) { return ApplyPad(*this, pad, reserve); },
                 [&](const CastStep& cast) { return ApplyCast(*this, cast); },
                 [&](const DecodeStep& /*decode*/) { return ApplyDecode(*this); },
                 [&](const ReduceStep& reduce) { return ApplyReduce(*this, reduce, reserve); },
                 [&](const CoarsenStep& coarsen) { return ApplyCoarsen(*this, coarsen, reserve); },
                 [&](const WindowsStep& windows) { return ApplyWindows(*this, windows, reserve); }},
      step);
}

}  // namespace tensorslice
