// Where results go. Each copies a byte once, from gRPC's buffers to its place.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "tensorslice/client.h"
#include "wire/payload.h"

namespace tensorslice::client {

class Sink {
 public:
  virtual ~Sink() = default;

  // Whether taking results may change any of `bytes`.
  virtual bool Overwrites(std::span<const std::byte> /*bytes*/) const { return false; }

  // Once, before any bytes. The manifest's total size does not overflow.
  virtual absl::Status Open(const Manifest& manifest) = 0;

  // The next bytes, which lie within one result.
  virtual absl::Status Take(int64_t result, int64_t byte_offset, wire::ByteCursor bytes) = 0;
};

// Each sink has an Outcome, which Close makes of the manifest once the call has succeeded.

class TensorSink final : public Sink {
 public:
  using Outcome = Results;

  absl::Status Open(const Manifest& manifest) override;
  absl::Status Take(int64_t result, int64_t byte_offset, wire::ByteCursor bytes) override;
  Results Close(Manifest manifest) {
    return {std::move(tensors_), std::move(manifest.source_versions)};
  }

 private:
  std::vector<Tensor> tensors_;
};

class BufferSink final : public Sink {
 public:
  using Outcome = Manifest;

  explicit BufferSink(std::span<std::byte> out) : unused_(out) {}

  bool Overwrites(std::span<const std::byte> bytes) const override;
  absl::Status Open(const Manifest& manifest) override;
  absl::Status Take(int64_t result, int64_t byte_offset, wire::ByteCursor bytes) override;
  static Manifest Close(Manifest manifest) { return manifest; }

 private:
  std::span<std::byte> unused_;
};

class ReceiverSink final : public Sink {
 public:
  using Outcome = Manifest;

  explicit ReceiverSink(Receiver receiver) : receiver_(std::move(receiver)) {}

  absl::Status Open(const Manifest& manifest) override;
  absl::Status Take(int64_t result, int64_t byte_offset, wire::ByteCursor bytes) override;
  static Manifest Close(Manifest manifest) { return manifest; }

 private:
  Receiver receiver_;
  Buffer aligned_;  // What gRPC receives is scattered and misaligned.
};

}  // namespace tensorslice::client
