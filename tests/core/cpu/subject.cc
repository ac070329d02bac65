// Runs the conformance cases with each instruction set, whole and cut into tiny tasks.
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <iostream>
#include <stdexcept>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "core/backend/harness.h"
#include "tensorslice/cpu_backend.h"

namespace tensorslice::test {
namespace {

// Those of Highway's targets that the CPU has and that the back end was compiled for.
std::vector<int64_t> InstructionSets() {
  std::vector<int64_t> targets;
  for (int64_t left = hwy::SupportedTargets(); left != 0; left &= left - 1) {
    const int64_t target = left & -left;
    hwy::SetSupportedTargetsForTest(target);
    if (CpuBackend().Describe() == absl::StrFormat("cpu (%s)", hwy::TargetName(target))) {
      targets.push_back(target);
    }
  }
  hwy::SetSupportedTargetsForTest(0);
  if (targets.empty()) throw std::runtime_error("no instruction set could be selected");
  return targets;
}

TEST(Copy, IsTestedOnTheBestInstructionSet) {
  EXPECT_EQ(CpuBackend().Describe(),
            absl::StrFormat("cpu (%s)", hwy::TargetName(InstructionSets().front())));
  for (const int64_t target : InstructionSets()) std::cout << hwy::TargetName(target) << '\n';
}

}  // namespace

testing::AssertionResult Yields(const Plan& plan, const Bytes& source, ElementRange range,
                                std::span<const std::byte> expected, Random& random) {
  static const std::vector<int64_t> kTargets = InstructionSets();
  const absl::Cleanup restore = [] { hwy::SetSupportedTargetsForTest(0); };
  for (const int64_t target : kTargets) {
    hwy::SetSupportedTargetsForTest(target);
    for (const Place place : {Place::kFirst, Place::kLast, Place::kMisaligned}) {
      CpuOptions options;
      if (random.OneIn(2)) options.min_task_bytes = random.OneOf({1, 100, 3000});
      if (random.OneIn(2)) options.min_streamed_bytes = 0;
      auto result = YieldsAt(place, CpuBackend(options), plan, source, range, expected, random);
      if (!result) return result;
    }
  }
  return testing::AssertionSuccess();
}

const Backend& SplittingBackend() {
  static const CpuBackend kBackend({.min_task_bytes = 256});
  return kBackend;
}

}  // namespace tensorslice::test
