// The destinations of a batch's results. Each copies a byte once, from the transport's memory to
// its place.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "tensorslice/client.h"
#include "wire/payload.h"

namespace tensorslice::client {

// Receives the results of one call, in order unless it is_random_access. An error from Open or Take
// ends the call. Each subclass also has a type Outcome, and a function Close that makes one from
// the manifest after the call has succeeded.
class Sink {
 public:
  virtual ~Sink() = default;

  // Returns whether several threads may call Take at once, for any parts of the results.
  virtual bool is_random_access() const { return false; }

  // Returns whether taking results may change any of `bytes`.
  virtual bool Overwrites(std::span<const std::byte> /*bytes*/) const { return false; }

  // Called once, before any call of Take. The manifest's total size is known not to overflow.
  virtual absl::Status Open(const Manifest& manifest) = 0;

  // Consumes the next `bytes`, which lie within result number `result` from `byte_offset` on. The
  // bytes are valid only during the call.
  virtual absl::Status Take(int64_t result, int64_t byte_offset, wire::ByteCursor bytes) = 0;
};

// Puts each result into a new tensor.
class TensorSink final : public Sink {
 public:
  using Outcome = Results;

  bool is_random_access() const override { return true; }
  absl::Status Open(const Manifest& manifest) override;
  absl::Status Take(int64_t result, int64_t byte_offset, wire::ByteCursor bytes) override;
  Results Close(Manifest manifest) {
    return {std::move(tensors_), std::move(manifest.source_versions)};
  }

 private:
  std::vector<Tensor> tensors_;
};

// Writes the results back to back into the caller's buffer, which must outlive the sink.
class BufferSink final : public Sink {
 public:
  using Outcome = Manifest;

  explicit BufferSink(std::span<std::byte> out) : out_(out) {}

  bool is_random_access() const override { return true; }
  bool Overwrites(std::span<const std::byte> bytes) const override;
  absl::Status Open(const Manifest& manifest) override;
  absl::Status Take(int64_t result, int64_t byte_offset, wire::ByteCursor bytes) override;
  static Manifest Close(Manifest manifest) { return manifest; }

 private:
  std::span<std::byte> out_;
  std::vector<int64_t> starts_;  // The offset of each result in `out_`.
};

// Passes the results to the caller's callbacks, chunk by chunk.
class ReceiverSink final : public Sink {
 public:
  using Outcome = Manifest;

  explicit ReceiverSink(Receiver receiver) : receiver_(std::move(receiver)) {}

  absl::Status Open(const Manifest& manifest) override;
  absl::Status Take(int64_t result, int64_t byte_offset, wire::ByteCursor bytes) override;
  static Manifest Close(Manifest manifest) { return manifest; }

 private:
  Receiver receiver_;
  Buffer aligned_;  // Each chunk is copied here, since gRPC's bytes are scattered and misaligned.
};

}  // namespace tensorslice::client
