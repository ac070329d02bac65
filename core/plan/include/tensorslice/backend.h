#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "tensorslice/range.h"
#include "tensorslice/strided_copy.h"

namespace tensorslice {

// Runs kernels between buffers in host memory, at any alignment. Thread-safe. Arguments come from
// a Plan and are not checked again, so only a device can fail.
class Backend {
 public:
  virtual ~Backend() = default;

  // For people: "cpu (AVX2)".
  virtual std::string Describe() const = 0;

  // Whether a call waits for a device, and so must not take a thread that has other work.
  virtual bool Blocks() const { return false; }

  // How many calls ran on the CPU instead, because the device lacks something that they need.
  virtual int64_t fallback_count() const { return 0; }

  // `out` has room for exactly the copy's elements, of which there is at least one.
  virtual absl::Status Copy(const StridedCopy& copy, std::span<const std::byte> source,
                            std::span<std::byte> out) const = 0;

  // `out` has room for exactly the elements of `range`.
  virtual absl::Status Fill(const Progression& progression, ElementRange range,
                            std::span<std::byte> out) const = 0;
};

}  // namespace tensorslice
