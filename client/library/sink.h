#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "tensorslice/client.h"
#include "wire/payload.h"

namespace tensorslice::client {

// The destination of one batch's results: new tensors, the caller's buffer, or the caller's
// callbacks. Copies a byte once, from the transport's memory to its place. An error from Open or
// Take ends the call.
class Sink {
 public:
  Sink() = default;  // Puts each result into a new tensor.
  // Writes the results back to back into `out`, which must outlive the sink.
  explicit Sink(std::span<std::byte> out) : out_(out) {}
  explicit Sink(Receiver receiver) : receiver_(std::move(receiver)) {}

  // Returns whether several threads may call Take at once, for any parts of the results.
  bool is_random_access() const { return !receiver_; }

  // Returns whether taking results may change any of `bytes`.
  bool Overwrites(std::span<const std::byte> bytes) const;

  // Called once, before any call of Take.
  absl::Status Open(const Manifest& manifest);

  // Consumes the next `bytes`, which lie within result number `result` from `byte_offset` on. The
  // bytes are valid only during the call.
  absl::Status Take(int64_t result, int64_t byte_offset, wire::ByteCursor bytes);

  std::vector<Tensor> TakeTensors() { return std::move(tensors_); }

 private:
  std::optional<std::span<std::byte>> out_;
  std::optional<Receiver> receiver_;
  std::vector<Tensor> tensors_;
  std::vector<std::span<std::byte>> places_;  // Of each result, if they lie in `out_`.
  Buffer aligned_;  // A receiver's chunks are copied here, since gRPC's bytes are scattered.
};

}  // namespace tensorslice::client
