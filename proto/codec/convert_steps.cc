#include "convert_steps.h"

#include <algorithm>
#include <utility>

#include "tensorslice/cast.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/bytes.h"
#include "tensorslice/internal/overloaded.h"
#include "tensorslice/internal/status_macros.h"
#include "wire/convert.h"

namespace tensorslice::wire {
namespace {

// The wire's enums list the same values in the same order, after their "unspecified".
static_assert(v1::DataType_MAX == kDataTypes.size());
static_assert(v1::PadMode_MAX == static_cast<int>(PadMode::kWrap) + 1);
static_assert(v1::Statistic_MAX == static_cast<int>(Statistic::kMode) + 1);
static_assert(v1::IndexMode_MAX == static_cast<int>(IndexMode::kVectorized));

// Gives `out` a type and a shape, and returns room for its elements.
std::byte* ShapeArray(DataType type, std::span<const int64_t> shape, size_t elements,
                      v1::Tensor& out) {
  out.set_data_type(Encode(type));
  out.mutable_shape()->Add(shape.begin(), shape.end());
  out.mutable_data()->resize(elements * ByteWidth(type));
  return reinterpret_cast<std::byte*>(out.mutable_data()->data());
}

// Uses the narrowest signed type that holds all `positions`, to keep the request small.
void EncodeIntegers(std::span<const int64_t> shape, std::span<const int64_t> positions,
                    v1::Tensor& out) {
  uint64_t bits = 0;
  for (const int64_t at : positions) bits |= static_cast<uint64_t>(at < 0 ? ~at : at);
  const DataType type = bits <= INT8_MAX    ? DataType::kInt8
                        : bits <= INT16_MAX ? DataType::kInt16
                        : bits <= INT32_MAX ? DataType::kInt32
                                            : DataType::kInt64;
  Cast(DataType::kInt64, type, std::as_bytes(positions),
       ShapeArray(type, shape, positions.size(), out));
}

absl::StatusOr<IndexArray> DecodeIntegers(const TensorView& array) {
  const TensorSpec& spec = array.spec();
  const TypeKind kind = TraitsOf(spec.type()).kind;
  if (kind != TypeKind::kSigned && kind != TypeKind::kUnsigned) {
    return Error(ErrorReason::kInvalidIndex,
                 "an index array must hold integers or booleans, not %s", NameOf(spec.type()));
  }
  IndexArray decoded{spec.shape(), std::vector<int64_t>(spec.element_count())};
  Cast(spec.type(), DataType::kInt64, array.bytes(),
       reinterpret_cast<std::byte*>(decoded.positions.data()));
  // What has wrapped around must stay out of range.
  if (kind == TypeKind::kUnsigned)
    std::ranges::replace_if(decoded.positions, [](int64_t at) { return at < 0; }, INT64_MAX);
  return decoded;
}

// A visitor that writes an IndexTerm or a ViewTerm to `out`.
struct TermEncoder {
  void operator()(int64_t position) const { out.set_position(position); }
  void operator()(Ellipsis /*unused*/) const { out.mutable_ellipsis(); }
  void operator()(NewAxis /*unused*/) const { out.mutable_new_axis(); }
  void operator()(const IndexList& list) const {
    EncodeIntegers(Shape{std::ssize(list)}, list, *out.mutable_array());
  }
  void operator()(const IndexArray& array) const {
    EncodeIntegers(array.shape, array.positions, *out.mutable_array());
  }
  void operator()(const IndexMask& mask) const {
    CopyBytes(std::as_bytes(std::span(mask.flags)),
              ShapeArray(DataType::kBool, mask.shape, mask.flags.size(), *out.mutable_array()));
  }

  void operator()(const Slice& slice) const {
    v1::Slice& fields = *out.mutable_slice();
    if (slice.start) fields.set_start(*slice.start);
    if (slice.stop) fields.set_stop(*slice.stop);
    if (slice.step != 1) fields.set_step(slice.step);
  }

  v1::IndexTerm& out;
};

Slice DecodeSlice(const v1::Slice& fields) {
  Slice slice;
  if (fields.has_start()) slice.start = fields.start();
  if (fields.has_stop()) slice.stop = fields.stop();
  if (fields.has_step()) slice.step = fields.step();
  return slice;
}

absl::StatusOr<ViewTerm> DecodeTerm(const v1::IndexTerm& term, size_t position) {
  switch (term.kind_case()) {
    case v1::IndexTerm::kPosition:
      return term.position();
    case v1::IndexTerm::kSlice:
      return DecodeSlice(term.slice());
    case v1::IndexTerm::kEllipsis:
      return Ellipsis{};
    case v1::IndexTerm::kNewAxis:
      return NewAxis{};
    case v1::IndexTerm::kList: {
      const auto& positions = term.list().positions();
      if (positions.size() <= kMaxListEntries)
        return IndexArray{{positions.size()}, {positions.begin(), positions.end()}};
      return Error(ErrorReason::kLimitExceeded, "an index list may have at most %d entries, not %d",
                   kMaxListEntries, positions.size());
    }
    case v1::IndexTerm::kArray: {
      TS_ASSIGN_OR_RETURN(const TensorView array, FromProto(term.array()));
      if (array.spec().type() != DataType::kBool) return DecodeIntegers(array);
      return IndexMask{array.spec().shape(),
                       {term.array().data().begin(), term.array().data().end()}};
    }
    case v1::IndexTerm::KIND_NOT_SET:
      break;
  }
  return NotSetError(absl::StrFormat("the kind of index term %d", position));
}

void EncodePad(const PadStep& pad, v1::Pad& out) {
  out.set_mode(static_cast<v1::PadMode>(static_cast<int>(pad.mode) + 1));
  for (const auto& [before, after] : pad.widths) {
    out.add_widths(before);
    out.add_widths(after);
  }
  for (const auto& [before, after] : pad.values) {
    Encode(before, *out.add_values());
    Encode(after, *out.add_values());
  }
}

absl::StatusOr<Step> DecodePad(const v1::Pad& fields) {
  if (!v1::PadMode_IsValid(fields.mode()))
    return Error(ErrorReason::kMalformedMessage, "unknown pad mode %d",
                 static_cast<int>(fields.mode()));
  if (fields.widths_size() % 2 != 0 || fields.values_size() % 2 != 0)
    return Error(ErrorReason::kMalformedMessage, "a pad's widths and values come in pairs");
  PadStep pad{.mode = static_cast<PadMode>(std::max(fields.mode() - 1, 0))};
  for (int i = 0; i < fields.widths_size(); i += 2)
    pad.widths.emplace_back(fields.widths(i), fields.widths(i + 1));
  for (int i = 0; i < fields.values_size(); i += 2) {
    auto& [before, after] = pad.values.emplace_back();
    TS_ASSIGN_OR_RETURN(before, Decode(fields.values(i), "a pad's value"));
    TS_ASSIGN_OR_RETURN(after, Decode(fields.values(i + 1), "a pad's value"));
  }
  return pad;
}

v1::Statistic EncodeStatistic(Statistic statistic) {
  return static_cast<v1::Statistic>(static_cast<int>(statistic) + 1);
}

absl::StatusOr<Statistic> DecodeStatistic(v1::Statistic statistic) {
  if (statistic == v1::STATISTIC_UNSPECIFIED) return NotSetError("a summary's statistic");
  if (!v1::Statistic_IsValid(statistic))
    return Error(ErrorReason::kMalformedMessage, "unknown statistic %d",
                 static_cast<int>(statistic));
  return static_cast<Statistic>(statistic - 1);
}

void EncodeReduce(const ReduceStep& step, v1::Reduce& out) {
  out.set_statistic(EncodeStatistic(step.statistic));
  out.set_keepdims(step.keepdims);
  out.set_skip_nan(step.skips_nan);
  out.set_ddof(step.ddof);
  if (step.type) out.set_data_type(Encode(*step.type));
  if (!step.axes) return;
  v1::Axes& axes = *out.mutable_axes();
  for (const Axis& axis : *step.axes) {
    std::visit(Overloaded{[&](int64_t position) { axes.add_positions(position); },
                          [&](const std::string& name) { axes.add_names(name); }},
               axis);
  }
}

absl::StatusOr<Step> DecodeReduce(const v1::Reduce& fields) {
  ReduceStep step{
      .keepdims = fields.keepdims(), .skips_nan = fields.skip_nan(), .ddof = fields.ddof()};
  TS_ASSIGN_OR_RETURN(step.statistic, DecodeStatistic(fields.statistic()));
  if (fields.data_type() != v1::DATA_TYPE_UNSPECIFIED) {
    TS_ASSIGN_OR_RETURN(step.type, Decode(fields.data_type()));
  }
  if (!fields.has_axes()) return step;
  const v1::Axes& given = fields.axes();
  if (given.positions_size() + given.names_size() > kMaxRank)
    return Error(ErrorReason::kInvalidIndex, "a summary may have at most %d axes", kMaxRank);
  std::vector<Axis>& axes = step.axes.emplace(given.positions().begin(), given.positions().end());
  axes.insert(axes.end(), given.names().begin(), given.names().end());
  return step;
}

}  // namespace

absl::Status NotSetError(std::string_view what) {
  return Error(ErrorReason::kMalformedMessage, "%s is not set", what);
}

v1::DataType Encode(DataType type) { return static_cast<v1::DataType>(static_cast<int>(type) + 1); }

absl::StatusOr<DataType> Decode(v1::DataType type) {
  if (type == v1::DATA_TYPE_UNSPECIFIED)
    return Error(ErrorReason::kUnsupportedType, "data_type is not set");
  if (!v1::DataType_IsValid(type))
    return Error(ErrorReason::kUnsupportedType, "unknown data_type %d", static_cast<int>(type));
  return static_cast<DataType>(type - 1);
}

void Encode(const Scalar& scalar, v1::Scalar& out) {
  std::visit(Overloaded{[&](int64_t value) { out.set_int_value(value); },
                        [&](uint64_t value) { out.set_uint_value(value); },
                        [&](double value) { out.set_float_value(value); }},
             scalar);
}

absl::StatusOr<Scalar> Decode(const v1::Scalar& scalar, std::string_view what) {
  switch (scalar.kind_case()) {
    case v1::Scalar::kIntValue:
      return scalar.int_value();
    case v1::Scalar::kUintValue:
      return scalar.uint_value();
    case v1::Scalar::kFloatValue:
      return scalar.float_value();
    case v1::Scalar::KIND_NOT_SET:
      break;
  }
  return NotSetError(what);
}

void Encode(const Index& index, v1::Index& out) {
  for (const IndexTerm& term : index) std::visit(TermEncoder{*out.add_terms()}, term);
}

absl::StatusOr<IndexStep> Decode(const v1::Index& index) {
  if (!v1::IndexMode_IsValid(index.mode()))
    return Error(ErrorReason::kMalformedMessage, "unknown index mode %d",
                 static_cast<int>(index.mode()));
  IndexStep step{.mode = static_cast<IndexMode>(index.mode())};
  step.terms.reserve(index.terms_size());
  for (const v1::IndexTerm& term : index.terms()) {
    TS_ASSIGN_OR_RETURN(ViewTerm decoded, DecodeTerm(term, step.terms.size()));
    step.terms.push_back(std::move(decoded));
  }
  return step;
}

void Encode(const Step& step, v1::Step& out) {
  const Overloaded encode{
      [&](const IndexStep& index) {
        out.mutable_index()->set_mode(static_cast<v1::IndexMode>(index.mode));
        for (const ViewTerm& term : index.terms)
          std::visit(TermEncoder{*out.mutable_index()->add_terms()}, term);
      },
      [&](const TransposeStep& order) {
        out.mutable_transpose()->mutable_axes()->Add(order.axes.begin(), order.axes.end());
      },
      [&](const ReshapeStep& reshape) {
        out.mutable_reshape()->mutable_shape()->Add(reshape.shape.begin(), reshape.shape.end());
      },
      [&](const PadStep& pad) { EncodePad(pad, *out.mutable_pad()); },
      [&](const CastStep& cast) { out.mutable_cast()->set_data_type(Encode(cast.type)); },
      [&](const DecodeStep& /*decode*/) { out.mutable_decode(); },
      [&](const ReduceStep& reduce) { EncodeReduce(reduce, *out.mutable_reduce()); },
      [&](const CoarsenStep& coarsen) {
        v1::Coarsen& fields = *out.mutable_coarsen();
        fields.mutable_factors()->Add(coarsen.factors.begin(), coarsen.factors.end());
        fields.set_statistic(EncodeStatistic(coarsen.statistic));
        fields.set_skip_nan(coarsen.skips_nan);
      },
      [&](const WindowsStep& windows) {
        EncodeIntegers(Shape{std::ssize(windows.starts)}, windows.starts,
                       *out.mutable_windows()->mutable_starts());
        out.mutable_windows()->mutable_shape()->Add(windows.shape.begin(), windows.shape.end());
      }};
  std::visit(encode, step);
}

absl::StatusOr<Step> Decode(const v1::Step& step) {
  const auto list = [](const auto& field) {
    return std::vector<int64_t>(field.begin(), field.end());
  };
  switch (step.kind_case()) {
    case v1::Step::kIndex:
      return Decode(step.index());
    case v1::Step::kTranspose:
      return TransposeStep{list(step.transpose().axes())};
    case v1::Step::kReshape:
      return ReshapeStep{list(step.reshape().shape())};
    case v1::Step::kPad:
      return DecodePad(step.pad());
    case v1::Step::kCast: {
      TS_ASSIGN_OR_RETURN(const DataType type, Decode(step.cast().data_type()));
      return CastStep{type};
    }
    case v1::Step::kWindows: {
      TS_ASSIGN_OR_RETURN(const TensorView starts, FromProto(step.windows().starts()));
      TS_ASSIGN_OR_RETURN(IndexArray decoded, DecodeIntegers(starts));
      return WindowsStep{std::move(decoded.positions), list(step.windows().shape())};
    }
    case v1::Step::kDecode:
      return DecodeStep{};
    case v1::Step::kReduce:
      return DecodeReduce(step.reduce());
    case v1::Step::kCoarsen: {
      TS_ASSIGN_OR_RETURN(const Statistic statistic, DecodeStatistic(step.coarsen().statistic()));
      return CoarsenStep{list(step.coarsen().factors()), statistic, step.coarsen().skip_nan()};
    }
    case v1::Step::KIND_NOT_SET:
      break;
  }
  return NotSetError("the kind of a step");
}

}  // namespace tensorslice::wire
