#include "tensorslice/opencl/device_plan.h"

#include <gmock/gmock.h>

#include <cstring>
#include <thread>
#include <vector>

#include "core/backend/harness.h"
#include "rig.h"
#include "support/status.h"

namespace tensorslice::test {
namespace {

using enum DataType;

// The plan, and with it any list, is gone by the time that this returns.
opencl::DevicePlan Configure(const SliceCase& slice, const Rig& rig = Rig::Native()) {
  return Must(rig.kernels.Configure(Must(Plan::Make(slice.index, slice.layout))));
}

template <typename T>
T DeviceProperty(cl_device_info name) {
  T value{};
  Require(clGetDeviceInfo(TestDevice(), name, sizeof(value), &value, nullptr));
  return value;
}

Shared<cl_mem> SubBuffer(cl_mem buffer, cl_buffer_region region) {
  cl_int code = CL_SUCCESS;
  cl_mem part = clCreateSubBuffer(buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &code);
  Require(code);
  return {part, clReleaseMemObject};
}

// Rows, planes and lists that are one short of a tile, a whole one, and one more, in each unit.
TEST(DevicePlan, TilesOfEveryKindEndInTheRightPlace) {
  Random random(1);
  const auto check = [&](const SliceCase& slice) {
    const Bytes source = random.Noise(slice.layout.spec.byte_count());
    const Bytes expected = ModelSlice(slice, source).bytes;
    for (const Rig* rig : {&Rig::Native(), &Rig::PlainGpu()}) {
      EXPECT_TRUE(rig->Run(Configure(slice, *rig), source) == expected) << slice.ToString();
    }
  };
  for (const DataType type : {kUint8, kInt16, kFloat32, kInt64, kComplex128}) {
    const int64_t tile = std::min(4096, 16384 / ByteWidth(type));
    for (const int64_t length : {tile - 1, tile, tile + 1}) {
      check(Case(type, {3, length}, "[2, 0], ::-1"));
      IndexList list(length / 3 + 1);
      for (int64_t& position : list) position = random.Between(0, 8);
      check({{Must(TensorSpec::Make(type, {2, 9, 3}))}, {Slice{}, list, Slice{.step = -1}}});
    }
  }
}

TEST(DevicePlan, OffsetsPastFourGibibytes) {
  constexpr int64_t kRowBytes = int64_t{1} << 27U;
  constexpr int64_t kRows = 34;
  if (DeviceProperty<cl_ulong>(CL_DEVICE_MAX_MEM_ALLOC_SIZE) < kRows * kRowBytes) {
    GTEST_SKIP() << "the device's buffers are smaller";
  }
  const GuardedPages sparse(kRows * kRowBytes);
  const Bytes ends = Random(2).Noise(kRows * 32);
  for (int64_t row = 0; row < kRows; ++row) {
    std::memcpy(&sparse.bytes()[(row + 1) * kRowBytes - 32], &ends[row * 32], 32);
  }
  const Session& session = Rig::Native().session;
  const auto source = session.Allocate(kRows * kRowBytes, CL_MEM_READ_ONLY | CL_MEM_USE_HOST_PTR,
                                       sparse.bytes().data());
  for (const char* index : {":, -32:", ":, -1", "::-1, -31::2", "::33, -7:", "[33, 0, 17], -9:"}) {
    const Bytes expected = ModelSlice(Case(kUint8, {kRows, 32}, index), ends).bytes;
    const auto out = session.Allocate(expected.size());
    ASSERT_TRUE(IsOk(Configure(Case(kUint8, {kRows, kRowBytes}, index))
                         .Enqueue(session.queue(), source.get(), out.get())));
    EXPECT_TRUE(session.Download(out.get(), expected.size()) == expected) << index;
  }
}

TEST(DevicePlan, MoreTilesThanWorkGroups) {
  const Rig& rig = Rig::Native();
  // Each of these rows is too long to share a tile.
  constexpr int64_t kRowBytes = 2049;
  constexpr int64_t kRows = 66'000;
  const Bytes source = Random(3).Noise(3 * kRowBytes);
  IndexList rows(kRows);
  for (int64_t i = 0; i < kRows; ++i) rows[i] = i % 3;
  const auto gather = Configure({{Must(TensorSpec::Make(kUint8, {3, kRowBytes}))}, {rows}});
  const auto out = rig.session.Allocate(kRows * kRowBytes);
  ASSERT_TRUE(
      IsOk(gather.Enqueue(rig.session.queue(), rig.session.Upload(source).get(), out.get())));
  Bytes three_rows(source.size());
  for (const int64_t first : {int64_t{0}, int64_t{64'998}, kRows - 3}) {
    Require(clEnqueueReadBuffer(rig.session.queue(), out.get(), CL_TRUE, first * kRowBytes,
                                three_rows.size(), three_rows.data(), 0, nullptr, nullptr));
    EXPECT_TRUE(three_rows == source) << "from row " << first;
  }
}

TEST(DevicePlan, RunsFromManyThreadsEachWithItsOwnQueue) {
  const SliceCase slice = Case(kInt16, {9, 100, 3}, "[-1, 4, 4, 0], -2::-1, ::-1");
  const opencl::DevicePlan plan = Configure(slice);
  const Session& session = Rig::Native().session;
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int seed = 0; seed < 4; ++seed) {
    threads.emplace_back([&, seed] {
      const Shared<cl_command_queue> queue(
          clCreateCommandQueue(session.context(), TestDevice(), 0, nullptr), clReleaseCommandQueue);
      Random random(seed);
      for (int run = 0; run < 20; ++run) {
        const Bytes source = random.Noise(slice.layout.spec.byte_count());
        const auto in = session.Upload(source);
        const auto out = session.Allocate(plan.result().byte_count());
        ASSERT_TRUE(IsOk(plan.Enqueue(queue.get(), in.get(), out.get())));
        Require(clFinish(queue.get()));
        EXPECT_TRUE(session.Download(out.get(), plan.result().byte_count()) ==
                    ModelSlice(slice, source).bytes);
      }
    });
  }
}

// A slice, a range that the CPU computed, and an empty result are three kinds of command.
TEST(DevicePlan, WaitsForEventsAndGivesOne) {
  const Rig& rig = Rig::PlainGpu();
  const auto source = rig.session.Upload(Bytes(64));
  const auto out = rig.session.Allocate(64);
  for (const opencl::DevicePlan& plan :
       {Configure(Case(kUint8, {64}, "::-1"), rig), Configure(Case(kUint8, {64}, ":0"), rig),
        Must(rig.kernels.Configure(Must(Plan::Make(Range{0, 8, 1, kFloat64}))))}) {
    cl_event gate = clCreateUserEvent(rig.session.context(), nullptr);
    cl_event done = nullptr;
    ASSERT_TRUE(
        IsOk(plan.Enqueue(rig.session.queue(), source.get(), out.get(), {&gate, 1}, &done)));
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    cl_int state = CL_COMPLETE;
    Require(
        clGetEventInfo(done, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof(state), &state, nullptr));
    EXPECT_GT(state, CL_RUNNING);
    Require(clSetUserEventStatus(gate, CL_COMPLETE));
    EXPECT_EQ(clWaitForEvents(1, &done), CL_SUCCESS);
    clReleaseEvent(gate);
    clReleaseEvent(done);
  }
}

TEST(DevicePlan, SlicesBetweenPartsOfOneBuffer) {
  const size_t part = DeviceProperty<cl_uint>(CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8;
  const Session& session = Rig::Native().session;
  Bytes bytes = Random(4).Noise(3 * part);
  const auto whole = session.Upload(bytes);
  const auto middle = SubBuffer(whole.get(), {part, part});
  const auto rest = SubBuffer(whole.get(), {part, 2 * part});
  const auto last = SubBuffer(whole.get(), {2 * part, part});
  const auto plan = Configure(Case(kUint8, {static_cast<int64_t>(part)}, "::-1"));
  EXPECT_THAT(plan.Enqueue(session.queue(), middle.get(), rest.get()).ToString(),
              testing::HasSubstr("overlaps"));
  ASSERT_TRUE(IsOk(plan.Enqueue(session.queue(), middle.get(), last.get())));
  std::reverse_copy(&bytes[part], &bytes[2 * part], &bytes[2 * part]);
  EXPECT_TRUE(session.Download(whole.get(), bytes.size()) == bytes);
}

TEST(DevicePlan, RefusesWhatAKernelCouldNotUse) {
  using testing::HasSubstr;
  const Session& session = Rig::Native().session;
  const Session& other = Rig::PlainGpu().session;
  const auto plan = Configure(Case(kFloat32, {16}, "::2"));
  const auto good = session.Allocate(64);
  const auto complaint = [&](const Shared<cl_mem>& source, const Shared<cl_mem>& out) {
    return plan.Enqueue(session.queue(), source.get(), out.get()).ToString();
  };
  EXPECT_THAT(complaint(nullptr, good), HasSubstr("source buffer is null"));
  EXPECT_THAT(complaint(good, nullptr), HasSubstr("output buffer is null"));
  EXPECT_THAT(complaint(good, good), HasSubstr("overlaps"));
  EXPECT_THAT(complaint(session.Allocate(63), good), HasSubstr("63 bytes, but the plan needs 64"));
  EXPECT_THAT(complaint(good, session.Allocate(31)), HasSubstr("31 bytes, but the plan needs 32"));
  EXPECT_THAT(complaint(good, other.Allocate(32)), HasSubstr("another context"));
  EXPECT_THAT(complaint(good, session.Allocate(32, CL_MEM_READ_ONLY)), HasSubstr("read-only"));
  EXPECT_THAT(complaint(session.Allocate(64, CL_MEM_WRITE_ONLY), good), HasSubstr("write-only"));
  const GuardedPages host(128);
  EXPECT_THAT(complaint(session.Allocate(64, CL_MEM_USE_HOST_PTR, &host.bytes()[4]), good),
              HasSubstr("not aligned"));
  EXPECT_THAT(plan.Enqueue(other.queue(), good.get(), good.get()).ToString(), HasSubstr("queue"));
  EXPECT_THAT(opencl::Kernels::Build(nullptr, TestDevice()).status().ToString(), HasSubstr("null"));
}

TEST(DevicePlan, TellsWhenTheCpuComputedARange) {
  const auto configure = [](const Range& range) {
    return Rig::PlainGpu().kernels.Configure(Must(Plan::Make(range)));
  };
  EXPECT_TRUE(Must(configure({0, 8, 1, kFloat32})).computed_on_device());
  EXPECT_FALSE(Must(configure({0, 8, 1, kFloat64})).computed_on_device());
  EXPECT_TRUE(Fails(configure({0.0, 1e15, 1.0, kFloat64}), ErrorReason::kLimitExceeded));
}

}  // namespace
}  // namespace tensorslice::test
