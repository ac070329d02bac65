// The fuzz targets. Each checks an answer against an oracle, besides what the sanitizers check.
#pragma once

#include <cstddef>
#include <cstdint>
#include <source_location>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "format/chunking.h"
#include "format/contents.h"
#include "format/header_source.h"
#include "format/stored_tensor.h"
#include "tensorslice/error.h"

namespace google::protobuf {
class Message;
}

namespace tensorslice::fuzz {

struct Target {
  std::string_view name;
  void (*check)(std::string_view input);  // Aborts on a fault.
  std::vector<std::string> (*make_seeds)();

  // If set, makes some of the mutations in place of libFuzzer.
  std::string (*mutate)(std::string_view input, uint64_t seed) = nullptr;
};

Target IndexTarget();
Target NpyTarget();
Target SafetensorsTarget();
Target WireTarget();
Target RequestTarget();
Target FramesTarget();
Target ZipTarget();
Target PickleTarget();
Target TokensTarget();
Target ZarrTarget();
Target ChunksTarget();
Target NetcdfTarget();
Target FiltersTarget();
Target TextsTarget();
Target ConventionsTarget();
Target TiffTarget();
Target NiftiTarget();

// Each tensor must lie within `file`, but for that of `foreign_key`.
void CheckContents(const absl::StatusOr<format::Contents>& contents,
                   const format::HeaderSource& file, std::string_view foreign_key = "\n");

// Whatever the bytes are, a chunk is refused, or comes out the same wherever it is written.
void CheckDecoding(const format::Chunking& chunking, const format::HeaderSource& file,
                   const format::ChunkPlace& place);

// Checks each field, if the tensor has structures.
void CheckFields(const format::StoredTensor& structures);

// Returns a file of `bytes`, which must outlive it, whose parsers get little memory.
format::HeaderSource SmallFile(std::string_view bytes);

// Aborts, naming `claim`, unless it holds.
void Require(bool holds, std::string_view claim,
             std::source_location where = std::source_location::current());

// An error must have a reason of ours, and a short text that is safe to print.
void RequireClearError(const absl::Status& error,
                       std::source_location where = std::source_location::current());

// Changes, adds or removes one field at any depth.
void MutateMessage(google::protobuf::Message& message, uint64_t seed);

// Keeps a view's tables small, so that no input takes long.
inline absl::Status ReserveLittle(int64_t bytes) {
  return bytes < 100'000 ? absl::OkStatus()
                         : MakeError(ErrorReason::kLimitExceeded, "too large to fuzz");
}

inline std::string Little(uint64_t value, size_t bytes) {
  return {reinterpret_cast<const char*>(&value), bytes};
}

inline std::span<const std::byte> BytesOf(std::string_view text) {
  return std::as_bytes(std::span(text));
}

}  // namespace tensorslice::fuzz
