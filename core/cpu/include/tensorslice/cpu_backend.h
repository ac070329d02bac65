#pragma once

#include <cstdint>

#include "tensorslice/backend.h"

namespace tensorslice {

struct CpuOptions {
  // Work is split over threads only into tasks that move at least this much memory.
  int64_t min_task_bytes = int64_t{128} << 10U;

  // An output of this size is written past the caches, which it would not stay in anyway.
  int64_t min_streamed_bytes = int64_t{8} << 20U;
};

// SIMD kernels for the best instruction set that the CPU has, chosen at run time. Large work is
// split over the threads of the caller's oneTBB arena, so the caller decides how many there are.
class CpuBackend final : public Backend {
 public:
  CpuBackend() = default;
  explicit CpuBackend(const CpuOptions& options) : options_(options) {}

  std::string Describe() const override;
  absl::Status Apply(const Transfer& transfer, std::span<const std::byte> source,
                     std::span<std::byte> out) const override;
  absl::Status Fill(const Progression& progression, ElementRange range,
                    std::span<std::byte> out) const override;
  absl::Status Summarize(const Plan& plan, const SummaryInput& input, ElementRange range,
                         std::span<std::byte> out) const override;

 private:
  CpuOptions options_;
};

}  // namespace tensorslice
