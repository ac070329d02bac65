#include "tensorslice/opencl/backend.h"

#include <gmock/gmock.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "core/backend/harness.h"
#include "disguise.h"
#include "rig.h"
#include "support/status.h"

namespace tensorslice::test {
namespace {

using enum DataType;

testing::AssertionResult SlicesLikeTheModel(const Backend& backend, const SliceCase& slice) {
  Random random(1);
  const Bytes source = random.Noise(slice.layout.spec.byte_count());
  const Plan plan = Must(Plan::Make(slice.index, slice.layout));
  return YieldsAt(Place::kLast, backend, plan, source, {0, plan.result().element_count()},
                  ModelSlice(slice, source).bytes, random);
}

TEST(DeviceBackend, SaysThatItBlocksAndOnWhat) {
  EXPECT_TRUE(Rig::Native().backend->Blocks());
  EXPECT_THAT(Rig::Native().backend->Describe(), testing::MatchesRegex("opencl \\(.+; .+; .+\\)"));
}

TEST(DeviceBackend, ReadsOnlyTheSpansThatItNeeds) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const GuardedPages pages(8 * page);
  for (int64_t row = 0; row < 8; ++row) {
    const std::span<std::byte> bytes = pages.bytes().subspan(row * page, page);
    std::ranges::fill(bytes, static_cast<std::byte>(row));
    ASSERT_EQ(mprotect(bytes.data(), page, row % 3 == 1 ? PROT_READ : PROT_NONE), 0);
  }
  for (const char* index : {"::-3, ::-999", "[7, 4, 1], 1::999"}) {
    const SliceCase slice = Case(kUint8, {8, page}, index);
    const Plan plan = Must(Plan::Make(slice.index, slice.layout));
    Bytes out(plan.result().byte_count());
    ASSERT_TRUE(IsOk(plan.Run(*Rig::Native().backend, pages.bytes(), out)));
    for (size_t i = 0; i < out.size(); ++i) {
      EXPECT_EQ(static_cast<size_t>(out[i]), 7 - 3 * (i / (out.size() / 3)));
    }
  }
}

TEST(DeviceBackend, KeepsUnderTheDevicesLargestBuffer) {
  Disguise disguise;
  disguise.max_buffer_bytes = 20'000;
  const auto backend = Must(opencl::MakeBackend(TestDevice()));
  EXPECT_TRUE(SlicesLikeTheModel(*backend, Case(kInt16, {90, 700}, "::-1, 1::2")));
  const IndexList repeats(9000, 2);
  EXPECT_TRUE(SlicesLikeTheModel(*backend, {{Must(TensorSpec::Make(kUint8, {3}))}, {repeats}}));
}

TEST(DeviceBackend, NeedsRoomForOneElement) {
  const auto backend = Must(opencl::MakeBackend(TestDevice(), {.max_buffer_bytes = 16}));
  EXPECT_TRUE(SlicesLikeTheModel(*backend, Case(kComplex128, {3, 4}, "[2, 0], ::-1")));
  EXPECT_THAT(opencl::MakeBackend(TestDevice(), {.max_buffer_bytes = 15}).status().ToString(),
              testing::HasSubstr("must be at least 16"));
}

TEST(DeviceBackend, CountsTheRangesThatItLeavesToTheCpu) {
  const auto fallbacks = [](const Range& range) {
    const Backend& backend = *Rig::PlainGpu().backend;
    const int64_t before = backend.fallback_count();
    const Plan plan = Must(Plan::Make(range));
    Bytes out(plan.result().byte_count());
    EXPECT_TRUE(IsOk(plan.Run(backend, {}, out)));
    return backend.fallback_count() - before;
  };
  EXPECT_EQ(fallbacks({0, 9, 1, kInt64}), 0);
  EXPECT_EQ(fallbacks({0.0, 9.0, 0.1, kFloat32}), 0);
  EXPECT_EQ(fallbacks({0.0, 1e-6, 1e-7, kFloat16, Framework::kOnnx}), 0);
  EXPECT_EQ(fallbacks({0.0, 9.0, 0.1, kFloat64}), 1);
  EXPECT_EQ(fallbacks({0.0, 9.0, 0.1, kFloat32, Framework::kPytorch}), 1);
  EXPECT_EQ(fallbacks({0.0, 1e-39, 1e-40, kFloat32}), 1);
}

TEST(DeviceBackend, AnErrorAtAnyStepFailsOneCall) {
  const auto own = Must(opencl::MakeBackend(TestDevice(), {.max_buffer_bytes = 4096}));
  const Backend& backend = *own;
  const SliceCase slice = Case(kInt32, {4, 400}, ":, ::-1");
  const Bytes source(slice.layout.spec.byte_count());
  for (const Plan& plan :
       {Must(Plan::Make(slice.index, slice.layout)), Must(Plan::Make(Range{0, 1600, 1, kInt32}))}) {
    Bytes out(plan.result().byte_count());
    int failures = 0;
    for (;; ++failures) {
      Disguise disguise;
      disguise.failing_request = failures + 1;
      const absl::Status status =
          plan.Run(backend, std::span(source).first(plan.source_bytes()), out);
      if (disguise.failing_request > 0) break;  // The call made fewer requests.
      ASSERT_TRUE(Fails(status, ErrorReason::kDeviceError, "CL_OUT_OF_RESOURCES"));
      ASSERT_TRUE(SlicesLikeTheModel(backend, slice));
    }
    EXPECT_GE(failures, 4);
  }
}

TEST(DeviceBackend, ALostContextFailsOneCall) {
  const auto backend = Must(opencl::MakeBackend(TestDevice()));
  const Plan plan = Must(Plan::Make(Range{0, 4, 1, kInt8}));
  Bytes out(4);
  Disguise disguise;
  disguise.loses_context = true;
  EXPECT_TRUE(Fails(plan.Run(*backend, {}, out), ErrorReason::kDeviceError));
  EXPECT_TRUE(SlicesLikeTheModel(*backend, Case(kInt32, {4, 400}, ":, ::-1")));
}

TEST(DeviceBackend, NamesWhyADeviceCannotBeUsed) {
  Disguise disguise;
  disguise.broken_compiler = true;
  EXPECT_TRUE(
      Fails(opencl::MakeBackend(TestDevice()), ErrorReason::kDeviceError, "no_such_function"));
  disguise.embedded = true;
  EXPECT_TRUE(Fails(opencl::MakeBackend(TestDevice()), ErrorReason::kDeviceError, "full profile"));
}

}  // namespace
}  // namespace tensorslice::test
