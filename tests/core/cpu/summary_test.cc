// The oracle visits each element once, and adds it to its result in a long double.
#include <gtest/gtest.h>
#include <hwy/targets.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <random>
#include <thread>
#include <vector>

#include "tensorslice/cast.h"
#include "tensorslice/cpu_backend.h"
#include "tensorslice/internal/summary_input.h"
#include "tensorslice/plan.h"

namespace tensorslice {
namespace {

struct Sample {
  Layout layout;
  std::vector<double> values;
  std::vector<std::byte> storage;  // Has one byte in front, which misaligns the rest.

  std::span<const std::byte> bytes() const { return std::span(storage).subspan(1); }
};

Sample RandomSample(DataType type, const Shape& shape, std::mt19937& random) {
  Sample sample{{*TensorSpec::Make(type, shape)}};
  const TypeKind kind = TraitsOf(type).kind;
  for (int64_t i = 0; i < sample.layout.spec.element_count(); ++i) {
    const double value =
        static_cast<double>(random() % 200) - (kind == TypeKind::kUnsigned ? 0 : 99);
    sample.values.push_back(kind != TypeKind::kFloat ? value
                            : random() % 50 == 0     ? NAN
                                                     : value / 7);
  }
  sample.storage.resize(sample.layout.spec.byte_count() + 1);
  Cast(DataType::kFloat64, type, std::as_bytes(std::span(sample.values)), &sample.storage[1]);
  Cast(type, DataType::kFloat64, sample.bytes(),
       reinterpret_cast<std::byte*>(sample.values.data()));
  return sample;
}

double StatisticOf(Statistic statistic, const std::vector<double>& values) {
  if (values.empty()) return statistic == Statistic::kSum ? 0 : NAN;
  if (statistic == Statistic::kMin) return std::ranges::min(values);
  if (statistic == Statistic::kMax) return std::ranges::max(values);
  long double sum = 0;
  for (const double value : values) sum += value;
  if (statistic == Statistic::kSum) return static_cast<double>(sum);
  const long double mean = sum / values.size();
  long double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return static_cast<double>(statistic == Statistic::kMean ? mean : squares / values.size());
}

// The sample has three axes, and NaN is left out.
std::vector<double> Expected(const Sample& sample, Statistic statistic, int64_t axis) {
  const Shape& shape = sample.layout.spec.shape();
  const int64_t inner = axis == 0 ? shape[1] * shape[2] : axis == 1 ? shape[2] : 1;
  std::vector<std::vector<double>> windows(sample.values.size() / shape[axis]);
  for (int64_t i = 0; i < std::ssize(sample.values); ++i) {
    if (!std::isnan(sample.values[i]))
      windows[i / (inner * shape[axis]) * inner + i % inner].push_back(sample.values[i]);
  }
  std::vector<double> results;
  results.reserve(windows.size());
  for (const auto& window : windows) results.push_back(StatisticOf(statistic, window));
  return results;
}

Plan PlanOf(const Sample& sample, Statistic statistic, int64_t axis) {
  return *Plan::FromSteps({ReduceStep{.statistic = statistic, .axes = {{axis}}, .skips_nan = true},
                           CastStep{DataType::kFloat64}},
                          sample.layout);
}

std::vector<double> ResultsOf(const Plan& plan, const Sample& sample, ElementRange range) {
  std::vector<double> results(range.size());
  EXPECT_TRUE(
      plan.Run(CpuBackend(), sample.bytes(), range, std::as_writable_bytes(std::span(results)))
          .ok());
  return results;
}

testing::AssertionResult AreClose(const std::vector<double>& actual,
                                  const std::vector<double>& expected) {
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::isnan(expected[i])
            ? std::isnan(actual.at(i))
            : std::abs(actual.at(i) - expected[i]) <= 1e-6 * (1 + std::abs(expected[i])))
      continue;
    return testing::AssertionFailure()
           << "result " << i << " is " << actual[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

TEST(Summary, EveryInstructionSetMatchesTheOracle) {
  using enum DataType;
  using enum Statistic;
  std::mt19937 random(1);
  for (const DataType type :
       {kInt8, kUint8, kInt16, kUint16, kInt32, kUint32, kInt64, kUint64, kFloat32, kFloat64}) {
    for (const Shape& shape : {Shape{11, 3, 331}, Shape{2, 4500, 3}}) {
      const Sample sample = RandomSample(type, shape, random);
      for (const Statistic statistic : {kSum, kMean, kMin, kMax, kVar}) {
        for (int64_t axis = 0; axis < 3; ++axis) {
          const Plan plan = PlanOf(sample, statistic, axis);
          const std::vector<double> expected = Expected(sample, statistic, axis);
          for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
            hwy::SetSupportedTargetsForTest(target);
            EXPECT_TRUE(AreClose(ResultsOf(plan, sample, {0, std::ssize(expected)}), expected))
                << plan.ToString() << " on " << hwy::TargetName(target);
          }
          hwy::SetSupportedTargetsForTest(0);
        }
      }
    }
  }
}

TEST(Summary, BitsDependOnNeitherThreadsNorRanges) {
  const tbb::global_control threads(tbb::global_control::max_allowed_parallelism, 5);
  std::mt19937 random(2);
  const Sample sample = RandomSample(DataType::kFloat64, {150, 70, 130}, random);
  for (int64_t axis = 0; axis < 3; ++axis) {
    const Plan plan = PlanOf(sample, Statistic::kVar, axis);
    const int64_t count = plan.result().element_count();
    const auto whole =
        tbb::task_arena(1).execute([&] { return ResultsOf(plan, sample, {0, count}); });
    for (const ElementRange range : {ElementRange{0, count}, {77, 78}, {131, count - 9}}) {
      const auto part = tbb::task_arena(5).execute([&] { return ResultsOf(plan, sample, range); });
      EXPECT_EQ(std::memcmp(part.data(), &whole[range.begin], part.size() * sizeof(double)), 0);
    }
  }
}

// Each block takes longer than a turn, and none is at hand.
class SlowInput final : public SummaryInput {
 public:
  SlowInput(const Plan& plan, const Sample& sample)
      : plan_(plan), sample_(sample), blocks_(*plan.view()->summary) {}

  const Plan& plan() const override { return *plan_.summary_input(); }
  const SummaryBlocks& blocks() const override { return blocks_; }
  int most_workers() const override { return 1; }
  std::span<const std::byte> BytesAtHand(const StridedCopy& /*block*/) const override { return {}; }
  absl::Status Read(const Plan& block, std::span<std::byte> out, const Backend& backend,
                    bool /*is_alone*/) const override {
    std::this_thread::sleep_for(std::chrono::milliseconds(21));
    return block.Run(backend, sample_.bytes(), out);
  }
  absl::Status OnProgress(int64_t elements) const override {
    done += elements;
    return absl::OkStatus();
  }

  mutable int64_t done = 0;

 private:
  const Plan& plan_;
  const Sample& sample_;
  const SummaryBlocks blocks_;
};

TEST(Summary, ATurnMayEndAfterAnyBlock) {
  std::mt19937 random(3);
  const Sample sample = RandomSample(DataType::kFloat64, {80, 1, 9000}, random);
  const Plan plan = PlanOf(sample, Statistic::kMean, 0);
  const SlowInput input(plan, sample);
  std::vector<double> results(9000);
  const std::span<std::byte> out = std::as_writable_bytes(std::span(results));
  ASSERT_TRUE(CpuBackend().Summarize(plan, input, {0, 9000}, out).ok());
  EXPECT_EQ(results, ResultsOf(plan, sample, {0, 9000}));
  EXPECT_EQ(input.done, 80 * 9000);
}

TEST(Summary, AStopEndsIt) {
  const Layout one{*TensorSpec::Make(DataType::kUint8, {1})};
  const auto plan = Plan::FromSteps(*ParseSteps(".pad((0, 1000000000000000)).sum()"), one);
  ASSERT_TRUE(plan.ok());
  std::stop_source stop;
  const std::jthread stopper([&stop] {
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    stop.request_stop();
  });
  const std::array<std::byte, 1> source{};
  std::array<std::byte, 8> out{};
  EXPECT_TRUE(absl::IsCancelled(plan->Run(CpuBackend(), source, out, stop.get_token())));
}

}  // namespace
}  // namespace tensorslice
