#include "sink.h"

#include <cassert>
#include <functional>

#include "tensorslice/internal/status_macros.h"

namespace tensorslice::client {

bool Sink::Overwrites(std::span<const std::byte> bytes) const {
  constexpr std::less<const std::byte*> kIsBefore;
  return out_ && kIsBefore(bytes.data(), out_->data() + out_->size()) &&
         kIsBefore(out_->data(), bytes.data() + bytes.size());
}

absl::Status Sink::Open(const Manifest& manifest) {
  if (receiver_) {
    if (!receiver_->on_chunk) return absl::InvalidArgumentError("the receiver has no on_chunk");
    return receiver_->on_manifest ? receiver_->on_manifest(manifest) : absl::OkStatus();
  }
  if (!out_) {
    tensors_.reserve(manifest.results.size());
    for (const TensorSpec& result : manifest.results) {
      TS_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(result));
      tensors_.push_back(std::move(tensor));
    }
    return absl::OkStatus();
  }
  TS_ASSIGN_OR_RETURN(const int64_t needed, manifest.ByteCount());
  if (needed > std::ssize(*out_)) {
    return Error(ErrorReason::kSizeMismatch,
                 "the results take %d bytes, but the buffer has only %d", needed, out_->size());
  }
  for (int64_t start = 0; const TensorSpec& result : manifest.results)
    places_.push_back(
        out_->subspan(std::exchange(start, start + result.byte_count()), result.byte_count()));
  return absl::OkStatus();
}

absl::Status Sink::Take(int64_t result, int64_t byte_offset, wire::ByteCursor bytes) {
  if (!receiver_) {
    const std::span<std::byte> place = out_ ? places_[result] : tensors_[result].bytes();
    assert(byte_offset + bytes.size() <= std::ssize(place));
    bytes.CopyTo(place.data() + byte_offset);
    return absl::OkStatus();
  }
  if (bytes.size() > std::ssize(aligned_.bytes())) {
    TS_ASSIGN_OR_RETURN(aligned_, Buffer::Allocate(bytes.size()));
  }
  const std::span<std::byte> chunk = aligned_.bytes().first(bytes.size());
  bytes.CopyTo(chunk.data());
  return receiver_->on_chunk({result, byte_offset, chunk});
}

}  // namespace tensorslice::client
