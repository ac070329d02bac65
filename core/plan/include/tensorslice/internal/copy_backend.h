#pragma once

#include "tensorslice/backend.h"

namespace tensorslice {

// Copies elements in plain loops, with neither oneTBB nor Highway. Refuses ranges.
class CopyBackend final : public Backend {
 public:
  std::string Describe() const override { return "plain loops"; }
  absl::Status Apply(const Transfer& transfer, std::span<const std::byte> source,
                     std::span<std::byte> out) const override;
  absl::Status Fill(const Progression& progression, ElementRange range,
                    std::span<std::byte> out) const override;
};

}  // namespace tensorslice
