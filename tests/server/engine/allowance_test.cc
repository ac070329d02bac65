#include "server/allowance.h"

#include <gmock/gmock.h>

#include <map>
#include <string>

#include "core/io/scratch.h"
#include "support/status.h"

namespace tensorslice::server {
namespace {

using testing::FieldsAre;

// On a machine of 16 cores and 1,000,000 bytes.
Allowance AllowanceGiven(const std::string& groups,
                         const std::map<std::string, std::string>& files) {
  const test::Scratch root;
  root.Write("proc/self/cgroup", groups);
  for (const auto& [name, text] : files) root.Write("sys/fs/cgroup/" + name, text);
  return WithinControlGroups({16, 1'000'000}, root.path());
}

TEST(Allowance, NoLimits) {
  EXPECT_THAT(AllowanceGiven("0::/", {{"cpu.max", "max 100000"}, {"memory.max", "max"}}),
              FieldsAre(16, 1'000'000));
}

TEST(Allowance, TheTightestOfAGroupAndItsAncestors) {
  EXPECT_THAT(AllowanceGiven("0::/pod/app", {{"pod/cpu.max", "250000 100000"},
                                             {"pod/memory.max", "9000"},
                                             {"pod/app/cpu.max", "max 100000"},
                                             {"pod/app/memory.max", "5000"}}),
              FieldsAre(3, 5000));
}

TEST(Allowance, TheFirstVersionWithTheGroupMountedAsItsRoot) {
  EXPECT_THAT(AllowanceGiven("5:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n2:cpu:/",
                             {{"cpu,cpuacct/cpu.cfs_quota_us", "50000"},
                              {"cpu,cpuacct/cpu.cfs_period_us", "100000"},
                              {"cpu/cpu.cfs_quota_us", "-1"},
                              {"cpu/cpu.cfs_period_us", "100000"},
                              {"memory/memory.limit_in_bytes", "7000"}}),
              FieldsAre(1, 7000));
}

}  // namespace
}  // namespace tensorslice::server
