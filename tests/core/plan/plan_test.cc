#include "tensorslice/plan.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>

#include "allocation_count.h"
#include "slice_model.h"
#include "support/status.h"
#include "tensorslice/footprint.h"

namespace tensorslice::test {
namespace {

using enum DataType;

Plan PlanOf(const Shape& shape, std::string_view index, AxisOrder order = AxisOrder::kRowMajor) {
  return Must(Plan::Make(Must(ParseIndex(index)), {Must(TensorSpec::Make(kInt32, shape)), order}));
}

std::string LoopsOf(const Shape& shape, std::string_view index,
                    AxisOrder order = AxisOrder::kRowMajor) {
  const std::string text = PlanOf(shape, index, order).copy()->ToString();
  return text.substr(std::strlen("4-byte elements "));
}

// Runs a copy's loops literally.
void AppendCopy(const StridedCopy& copy, const Bytes& source, Bytes& out, size_t axis = 0,
                int64_t offset = 0) {
  if (axis < copy.axes.size()) {
    for (int64_t i = 0; i < copy.axes[axis].count; ++i) {
      AppendCopy(copy, source, out, axis + 1, offset + copy.axes[axis].ByteOffset(i));
    }
    return;
  }
  for (int i = 0; i < copy.element_bytes; ++i) {
    out.push_back(source.at(copy.byte_offset + offset + (i ^ (copy.swap_bytes - 1))));
  }
}

class BrokenDevice final : public Backend {
 public:
  std::string Describe() const override { return "broken"; }
  absl::Status Apply(const Transfer& /*transfer*/, std::span<const std::byte> /*source*/,
                     std::span<std::byte> /*out*/) const override {
    return Error(ErrorReason::kIoError, "call %d failed", ++calls_);
  }
  absl::Status Fill(const Progression& /*progression*/, ElementRange /*range*/,
                    std::span<std::byte> /*out*/) const override {
    return Error(ErrorReason::kIoError, "call %d failed", ++calls_);
  }

 private:
  mutable int calls_ = 0;
};

TEST(Plan, MergesAxesThatContinueEachOther) {
  EXPECT_EQ(LoopsOf({2, 3, 4}, "..."), "at 0: 24 x 4");
  EXPECT_EQ(LoopsOf({2, 3, 4}, "::-1, ::-1, ::-1"), "at 92: 24 x -4");
  EXPECT_EQ(LoopsOf({2, 3, 4}, "..., ::2"), "at 0: 12 x 8");
  EXPECT_EQ(LoopsOf({2, 3, 4}, "..., 1"), "at 4: 6 x 16");
  EXPECT_EQ(LoopsOf({2, 3, 4}, ":, 1:"), "at 16: 2 x 48, 8 x 4");
}

TEST(Plan, KeepsOtherAxesApart) {
  EXPECT_EQ(LoopsOf({3, 2}, "::-1, 0:2"), "at 16: 3 x -8, 2 x 4");
  EXPECT_EQ(LoopsOf({2, 5}, ":, ::2"), "at 0: 2 x 20, 3 x 8");
  EXPECT_EQ(LoopsOf({2, 3}, "[0, 1], :"), "at 0: list of 2 x 12, 3 x 4");
  EXPECT_EQ(LoopsOf({2, 3}, ":, [0, 1, 2]"), "at 0: 2 x 12, list of 3 x 4");
  EXPECT_EQ(LoopsOf({2, 3}, "...", AxisOrder::kColumnMajor), "at 0: 2 x 4, 3 x 8");
}

TEST(Plan, DropsAxesOfOnePosition) {
  EXPECT_EQ(LoopsOf({1, 3, 1, 4}, "None, ..., None"), "at 0: 12 x 4");
  EXPECT_EQ(LoopsOf({5, 4}, "[3], :"), "at 48: 4 x 4");
  EXPECT_EQ(LoopsOf({5, 4}, "2, -1:"), "at 44");
}

TEST(Plan, RefusesRangesAndBuffersThatDoNotFit) {
  const Plan plan = PlanOf({2, 3}, ":, 1:");
  const BrokenDevice device;
  const Bytes source(24);
  Bytes out(16);
  for (const ElementRange range : {ElementRange{-1, 3}, ElementRange{3, 2}, ElementRange{1, 5}}) {
    EXPECT_TRUE(Fails(plan.Run(device, source, range, out), ErrorReason::kInvalidOffset));
  }
  EXPECT_TRUE(Fails(plan.Run(device, source, {0, 3}, out), ErrorReason::kSizeMismatch));
  EXPECT_TRUE(Fails(plan.Run(device, Bytes(20), out), ErrorReason::kSizeMismatch));
}

TEST(Plan, StopsAtTheFirstFailureOfItsBackEnd) {
  Bytes out(16);
  EXPECT_TRUE(Fails(PlanOf({3, 3}, ":, 1:").Run(BrokenDevice(), Bytes(36), {1, 5}, out),
                    ErrorReason::kIoError, "call 1 failed"));
}

TEST(Plan, AnEmptyResultNeedsNoBackEnd) {
  EXPECT_TRUE(IsOk(PlanOf({3, 3}, "2:1").Run(BrokenDevice(), Bytes(36), {})));
}

TEST(Plan, ACopyKeepsItsListAlive) {
  std::optional<Plan> original = PlanOf({5}, "[4, 0, -2],");
  const Plan copy = *original;
  original.reset();
  EXPECT_EQ(copy.copy()->axes[0].ByteOffset(2), 12);
}

TEST(Plan, ARankFourSliceAllocatesNothing) {
  const Layout layout{Must(TensorSpec::Make(kFloat32, {32, 3, 512, 512}))};
  const auto allocations_for = [&](std::string_view index) {
    const SliceOperation slice = Must(ParseIndex(index));
    const int64_t before = AllocationCount();
    const bool planned = Plan::Make(slice, layout).ok();
    return planned ? AllocationCount() - before : -1;
  };
  EXPECT_EQ(allocations_for("1:30, ::-1, 144:368, 144:368:2"), 0);
  EXPECT_EQ(allocations_for("None, -1, ..., ::-3"), 0);
  EXPECT_GT(allocations_for("[1, 2], 0"), 0);

  const Steps chain = Must(ParseSteps("1:30, ::-1, 144:368, 144:368:2"));
  const int64_t before = AllocationCount();
  EXPECT_TRUE(Plan::FromSteps(chain, layout).ok());
  EXPECT_EQ(AllocationCount(), before);
}

TEST(Plan, EveryDialectIsAViewOverTheGivenStrides) {
  const Layout layout{Must(TensorSpec::Make(kInt32, {4, 6}))};
  for (const SliceOperation& slice :
       std::vector<SliceOperation>{Index{Slice{1, 3}, Slice{2, 5}}, StridedSlice{{1, 2}, {3, 5}},
                                   OnnxSlice{{1, 2}, {3, 5}}, ArmSlice{{2, 1}, {5, 3}}}) {
    const Plan plan = Must(Plan::Make(slice, {TransposeStep{}}, layout, {1000, 1}));
    const View& view = *plan.view();
    EXPECT_EQ(view.origin, 1002);
    ASSERT_EQ(view.loops.size(), 2);
    EXPECT_EQ(view.loops[0].SegmentAt(2).OffsetAt(2), 2);
    EXPECT_EQ(view.loops[1].SegmentAt(1).OffsetAt(1), 1000);
  }
}

TEST(StridedCopy, BoxesAreFewAndMakeUpTheRange) {
  Random random(1);
  for (int i = 0; i < 1500; ++i) {
    const SliceCase slice = RandomSlice(random, 3000);
    const Bytes source = random.Noise(slice.layout.spec.byte_count());
    const Plan plan = Must(Plan::Make(slice.index, slice.layout));
    const ElementRange range = random.RangeWithin(plan.result().element_count());
    Bytes out;
    size_t boxes = 0;
    plan.copy()->ForEachBox(range, [&](const StridedCopy& box) {
      EXPECT_GT(box.ElementCount(), 0);
      AppendCopy(box, source, out);
      ++boxes;
    });
    const Bytes whole = ModelSlice(slice, source).bytes;
    const int width = plan.copy()->element_bytes;
    ASSERT_TRUE(out ==
                Bytes(whole.begin() + range.begin * width, whole.begin() + range.end * width))
        << slice.ToString();
    ASSERT_LE(boxes, std::max<size_t>(2 * plan.copy()->axes.size(), 1)) << slice.ToString();
  }
}

TEST(Footprint, JoinsNeighboursUpToTheGap) {
  const Plan plan = PlanOf({10, 100}, "2:5, 10:30");
  const Footprint apart(*plan.copy(), 319);
  EXPECT_EQ(apart.span_count(), 3);
  EXPECT_EQ(apart.span_bytes(), 80);
  EXPECT_EQ(apart.SpanOffset(2), 1640);

  const Footprint joined(*plan.copy(), 320);
  EXPECT_EQ(joined.span_count(), 1);
  EXPECT_EQ(joined.span_bytes(), 880);
  EXPECT_EQ(joined.SpanOffset(0), 840);
}

TEST(Footprint, ItsSpansSufficeForTheResult) {
  Random random(2);
  for (int i = 0; i < 1500; ++i) {
    const SliceCase slice = RandomSlice(random, 3000);
    const Plan plan = Must(Plan::Make(slice.index, slice.layout));
    if (plan.result().element_count() == 0) continue;
    const Bytes source = random.Noise(slice.layout.spec.byte_count());
    const Footprint footprint(*plan.copy(), random.OneOf({0, 3, 64, 4096}));
    Bytes packed;
    for (int64_t span = 0; span < footprint.span_count(); ++span) {
      const int64_t offset = footprint.SpanOffset(span);
      ASSERT_GE(offset, 0) << slice.ToString();
      ASSERT_LE(offset + footprint.span_bytes(), std::ssize(source)) << slice.ToString();
      packed.insert(packed.end(), &source[offset], &source[offset] + footprint.span_bytes());
    }
    Bytes out;
    AppendCopy(footprint.packed_copy(), packed, out);
    ASSERT_TRUE(out == ModelSlice(slice, source).bytes) << slice.ToString();
  }
}

}  // namespace
}  // namespace tensorslice::test
