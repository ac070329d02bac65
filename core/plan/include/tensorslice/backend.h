#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "tensorslice/range.h"
#include "tensorslice/transfer.h"

namespace tensorslice {

class Plan;
class SummaryInput;

// Runs kernels between buffers in host memory, at any alignment. Thread-safe. Arguments come from
// a Plan and are not checked again, so only a device can fail.
class Backend {
 public:
  virtual ~Backend() = default;

  // Returns a description for people, such as "cpu (AVX2)".
  virtual std::string Describe() const = 0;

  // Returns whether a call waits for a device, and so must not take a thread that has other work.
  virtual bool Blocks() const { return false; }

  // Returns how many calls ran on the CPU instead, for want of a feature of the device.
  virtual int64_t fallback_count() const { return 0; }

  // Performs `transfer`, which must have an element, and returns when it is done. `out` reaches
  // from the first element written to the last, and the gaps are left as they are.
  virtual absl::Status Apply(const Transfer& transfer, std::span<const std::byte> source,
                             std::span<std::byte> out) const = 0;

  // Writes the elements `range` of `progression` to `out`, which must have room for exactly those.
  virtual absl::Status Fill(const Progression& progression, ElementRange range,
                            std::span<std::byte> out) const = 0;

  // Writes the elements `range` of a plan that has a summary. Whatever the back end, the CPU
  // computes those, and this fails if `input` does.
  virtual absl::Status Summarize(const Plan& /*plan*/, const SummaryInput& /*input*/,
                                 ElementRange /*range*/, std::span<std::byte> /*out*/) const {
    return absl::UnimplementedError("this back end makes no summaries");
  }
};

}  // namespace tensorslice
