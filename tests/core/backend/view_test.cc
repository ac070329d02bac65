// Views on a back end, against a model that makes every intermediate tensor an element at a time.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "core/plan/slice_model.h"
#include "harness.h"
#include "support/status.h"
#include "tensorslice/cast.h"
#include "tensorslice/internal/overloaded.h"

namespace tensorslice::test {
namespace {

using enum DataType;

struct Model {
  DataType type;
  Shape shape;
  Bytes bytes;

  // `pick` turns a position into one of this model's, or else returns the value of its padding.
  Model Rearranged(const Shape& new_shape,
                   const std::function<std::optional<int64_t>(Shape&)>& pick) const {
    const int width = ByteWidth(type);
    Model result{type, new_shape, Bytes(Must(TensorSpec::Make(type, new_shape)).byte_count())};
    for (int64_t element = 0; element * width < std::ssize(result.bytes); ++element) {
      Shape position(new_shape.size());
      for (int64_t axis = std::ssize(position) - 1, rest = element; axis >= 0;
           rest /= new_shape[axis--])
        position[axis] = rest % new_shape[axis];
      std::byte* const to = &result.bytes[element * width];
      if (const std::optional<int64_t> padding = pick(position)) {
        Cast(kInt64, type, std::as_bytes(std::span(&*padding, 1)), to);
        continue;
      }
      int64_t from = 0;
      for (size_t axis = 0; axis < shape.size(); ++axis) from = from * shape[axis] + position[axis];
      std::copy_n(&bytes[from * width], width, to);
    }
    return result;
  }

  Model operator()(const IndexStep& step) const {
    Model result = *this;
    Index index;
    for (IndexTerm& term : IndexStep(step).ToIndex()) {
      index.push_back(std::move(term));
      result.bytes =
          ModelSlice({{Must(TensorSpec::Make(type, result.shape))}, index}, result.bytes).bytes;
      result.shape = Must(Validate(index, Must(TensorSpec::Make(type, result.shape)))).shape();
      index.back() = Slice{};
    }
    return result;
  }

  Model operator()(const TransposeStep& step) const {
    Shape turned;
    for (const int64_t axis : step.axes) turned.push_back(shape[axis]);
    return Rearranged(turned, [&](Shape& position) {
      const Shape given = position;
      for (size_t axis = 0; axis < given.size(); ++axis) position[step.axes[axis]] = given[axis];
      return std::nullopt;
    });
  }

  Model operator()(const PadStep& step) const {
    Shape padded = shape;
    const auto [before, after] = step.widths.front();
    for (int64_t& length : padded) length += before + after;
    return Rearranged(padded, [&](Shape& position) {
      std::optional<int64_t> padding;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        const int64_t last = shape[axis] - 1;
        int64_t& at = position[axis] -= step.widths.front().first;
        if (step.mode == PadMode::kConstant && (at < 0 || at > last))
          padding =
              std::get<int64_t>(at < 0 ? step.values.front().first : step.values.front().second);
        if (step.mode == PadMode::kEdge || last == 0) at = std::clamp<int64_t>(at, 0, last);
        while (step.mode == PadMode::kWrap && (at < 0 || at > last))
          at += at < 0 ? last + 1 : -last - 1;
        while (step.mode == PadMode::kReflect && (at < 0 || at > last))
          at = at < 0 ? -at : 2 * last - at;
      }
      return padding;
    });
  }

  Model operator()(const CastStep& step) const {
    Model result{step.type, shape, Bytes(bytes.size() / ByteWidth(type) * ByteWidth(step.type))};
    Cast(type, step.type, bytes, result.bytes.data());
    return result;
  }

  // The chains here have no summary, and nothing to decode.
  Model operator()(const DecodeStep& /*step*/) const { return *this; }
  Model operator()(const ReduceStep& /*step*/) const { std::abort(); }
  Model operator()(const CoarsenStep& /*step*/) const { std::abort(); }

  Model operator()(const ReshapeStep& step) const {
    return {type, {step.shape.begin(), step.shape.end()}, bytes};
  }
  Model operator()(const WindowsStep& /*step*/) const { std::abort(); }
};

// Indexes must be outer ones, and pads have one pair of widths and of values.
testing::AssertionResult MatchesModel(const Layout& layout, const std::string& chain,
                                      Random& random) {
  const Bytes source = random.Noise(layout.spec.byte_count());
  const Steps steps = Must(ParseSteps(chain));
  Model model{layout.spec.type(), layout.spec.shape(), ModelSlice({layout, {}}, source).bytes};
  for (const Step& step : steps) model = std::visit(model, step);
  const Plan plan = Must(Plan::FromSteps(steps, layout));
  if (plan.result() != Must(TensorSpec::Make(model.type, model.shape)))
    return testing::AssertionFailure() << chain << " gave " << plan.ToString();
  const int width = ByteWidth(model.type);
  const int64_t count = plan.result().element_count();
  for (const ElementRange range : {ElementRange{0, count}, random.RangeWithin(count)}) {
    const auto expected = std::span(model.bytes).subspan(range.begin * width, range.size() * width);
    auto result = Yields(plan, source, range, expected, random);
    if (!result) return result << " for " << layout.spec.ToString() << chain;
  }
  return testing::AssertionSuccess();
}

Layout RandomLayout(DataType type, const Shape& shape, Random& random) {
  return {Must(TensorSpec::Make(type, shape)),
          random.OneIn(4) ? AxisOrder::kColumnMajor : AxisOrder::kRowMajor,
          random.OneIn(4) ? std::endian::big : std::endian::little};
}

TEST(View, EveryPairOfTypesCasts) {
  Random random(1);
  for (const TypeTraits& from : kDataTypes) {
    for (const TypeTraits& to : kDataTypes) {
      if (!CheckCast(from.type, to.type).ok()) continue;
      const Layout layout{Must(TensorSpec::Make(from.type, {1100}))};
      ASSERT_TRUE(MatchesModel(layout, absl::StrFormat(".astype(%s)", to.name), random));
    }
  }
}

TEST(View, TranspositionsOfEveryWidthWithAndWithoutCastsAndPadding) {
  Random random(2);
  for (const DataType type : {kUint8, kInt16, kFloat32, kFloat64, kComplex128}) {
    const int64_t side = 140 / ByteWidth(type) * 2 + 3;
    for (const char* order : {"0, 2, 1", "2, 1, 0", "2, 0, 1", "1, 0, 2"}) {
      for (const char* more : {"", ".astype(complex64)", ".pad((1, 0), constant_values=(1, 2))"}) {
        const std::string chain = absl::StrFormat(".transpose(%s)%s", order, more);
        ASSERT_TRUE(MatchesModel(RandomLayout(type, {2, random.Between(17, 40), side}, random),
                                 chain, random));
      }
    }
  }
  ASSERT_TRUE(MatchesModel({Must(TensorSpec::Make(kUint8, {530, 270}))},
                           ".transpose(1, 0).astype(half)", random));
}

TEST(View, PixelsAreTakenApartAndPutTogether) {
  Random random(3);
  for (const DataType type : {kUint8, kInt16, kFloat32}) {
    for (const int channels : {2, 3, 4, 7}) {
      for (const std::string more : {"", ".astype(float32)", ".astype(bfloat16).astype(float64)"}) {
        ASSERT_TRUE(MatchesModel(RandomLayout(type, {2, 2900, channels}, random),
                                 ".transpose(0, 2, 1)" + more, random));
        ASSERT_TRUE(MatchesModel(RandomLayout(type, {channels, 700}, random),
                                 ".transpose(1, 0)" + more, random));
      }
    }
  }
}

TEST(View, PadsListsAndReshapesInAnyOrder) {
  Random random(4);
  const std::vector<std::string> steps = {".pad((2, 1), constant_values=(7, 9))",
                                          ".pad((0, 3), 'edge')",
                                          ".pad((4, 1), 'reflect')",
                                          ".pad((1, 2), 'wrap')",
                                          ".oindex[[1, 0, 1], :, [2, 0, -1, 2]]",
                                          ".oindex[[1, 0], [0, 2, 2], [1, 2, 0]]",
                                          "[::-1, :, ::-1]",
                                          ".astype(float16)",
                                          ".astype(int32)"};
  for (int round = 0; round < 60; ++round) {
    std::string chain = random.OneIn(3) ? ".transpose(2, 0, 1).reshape(3, 4, 70)" : "";
    for (int64_t left = random.Between(1, 3); left > 0; --left)
      chain += steps[random.Between(0, std::ssize(steps) - 1)];
    ASSERT_TRUE(MatchesModel(
        RandomLayout(random.OneOf({kUint8, kInt16, kFloat32}), {4, 3, 70}, random), chain, random));
  }
}

TEST(View, SeveralLongListsEachKeepTheirOwnAxis) {
  Random random(5);
  std::string list;
  for (int i = 0; i < 70; ++i) list += absl::StrFormat("%d,", random.Between(0, 8));
  const std::string chain = absl::StrFormat(".oindex[[3, 1], [%s], [%s]]", list, list);
  EXPECT_TRUE(MatchesModel({Must(TensorSpec::Make(kInt16, {4, 9, 9}))}, chain, random));
}

}  // namespace
}  // namespace tensorslice::test
