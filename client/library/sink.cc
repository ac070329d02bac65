#include "sink.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <functional>

#include "tensorslice/internal/bytes.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::client {
namespace {

constexpr size_t kMinStreamedBytes = size_t{8} << 20U;

// Writes whole cache lines past the caches where the processor can, which saves reading them first.
void StreamTo(std::byte* out, wire::ByteCursor bytes) {
#ifdef __SSE2__
  constexpr size_t kLineBytes = 64;
  while (!bytes.empty()) {
    const wire::ByteCursor::Piece piece = bytes.TakePiece(bytes.size());
    const size_t begin = std::min(-reinterpret_cast<uintptr_t>(out) % kLineBytes, piece.size());
    const size_t end = piece.size() - (piece.size() - begin) % kLineBytes;
    CopyBytes(piece.first(begin), out);
    for (size_t at = begin; at < end; at += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(out + at),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(&piece[at])));
    }
    CopyBytes(piece.subspan(end), out + end);
    out += piece.size();
  }
  _mm_sfence();
#else
  bytes.CopyTo(out);
#endif
}

}  // namespace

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
    // The pages of a new tensor are in the cache already, since the system has just cleared them.
    const bool streams = out_.has_value() && place.size() >= kMinStreamedBytes;
    streams ? StreamTo(place.data() + byte_offset, bytes)
            : bytes.CopyTo(place.data() + byte_offset);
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
