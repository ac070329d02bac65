#include "server/allowance.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"

namespace tensorslice::server {
namespace {

// Returns the file's first two words as numbers, with 0 for "max" and for what is missing.
std::pair<int64_t, int64_t> NumbersIn(const std::filesystem::path& file) {
  std::pair<int64_t, int64_t> numbers;
  std::ifstream(file) >> numbers.first >> numbers.second;
  return numbers;
}

void Restrict(Allowance& allowance, const std::filesystem::path& group) {
  for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
    const int64_t bytes = NumbersIn(group / name).first;
    if (bytes > 0) allowance.memory_bytes = std::min(allowance.memory_bytes, bytes);
  }
  const std::pair first_version(NumbersIn(group / "cpu.cfs_quota_us").first,
                                NumbersIn(group / "cpu.cfs_period_us").first);
  for (const auto& [quota, period] : {NumbersIn(group / "cpu.max"), first_version}) {
    if (quota <= 0 || period <= 0) continue;
    allowance.cores = std::min<int64_t>(allowance.cores, (quota + period - 1) / period);
  }
}

}  // namespace

Allowance MachineAllowance() {
  cpu_set_t mask;
  const bool has_mask = sched_getaffinity(0, sizeof(mask), &mask) == 0;
  return {has_mask ? CPU_COUNT(&mask) : static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN)),
          sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)};
}

// A line is ID:CONTROLLERS:PATH, with no controllers in v2. A container may have its own group
// mounted as the hierarchy's root, and then the rest of PATH leads to no files.
Allowance WithinControlGroups(Allowance machine, const std::filesystem::path& root) {
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    std::filesystem::path group = root / "sys/fs/cgroup" / fields[1];
    Restrict(machine, group);
    for (const auto& part : std::filesystem::path(fields[2]).relative_path()) {
      Restrict(machine, group /= part);
    }
  }
  return machine;
}

}  // namespace tensorslice::server
