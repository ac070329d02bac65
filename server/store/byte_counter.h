#pragma once

#include <cstdint>
#include <utility>

#include "absl/status/statusor.h"
#include "tensorslice/error.h"
#include "tensorslice/layout.h"

namespace tensorslice::server {

// Counts a tensor's bytes as they arrive.
class ByteCounter {
 public:
  explicit ByteCounter(TensorSpec spec) : spec_(std::move(spec)) {}

  const TensorSpec& spec() const { return spec_; }
  int64_t received() const { return received_; }

  absl::Status CheckRoom(int64_t bytes) const {
    if (bytes <= spec_.byte_count() - received_) return absl::OkStatus();
    return Error(ErrorReason::kSizeMismatch, "%s takes %d bytes, but more were given",
                 spec_.ToString(), spec_.byte_count());
  }

  // For bytes that passed CheckRoom and were stored.
  void Add(int64_t bytes) { received_ += bytes; }

  absl::Status CheckComplete() const { return spec_.CheckByteCount(received_); }

 private:
  TensorSpec spec_;
  int64_t received_ = 0;
};

}  // namespace tensorslice::server
