// How much of the machine this process may use: in a container, less than it sees.
#pragma once

#include <cstdint>
#include <filesystem>

namespace tensorslice::server {

struct Allowance {
  int cores = 0;  // A fractional quota is rounded up.
  int64_t memory_bytes = 0;
};

// Returns the machine's memory, and the cores of this process's affinity mask.
Allowance MachineAllowance();

// Cuts `machine` to the limits of this process's control groups (v1 or v2) and their ancestors.
// `root` holds proc/ and sys/.
Allowance WithinControlGroups(Allowance machine, const std::filesystem::path& root = "/");

}  // namespace tensorslice::server
