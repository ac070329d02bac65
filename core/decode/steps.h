// The steps that undo one codec each.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "decode/chunk_decoder.h"
#include "decode/decompressor.h"

namespace tensorslice::decode {

// Returns the bytes that a checksum covers, if it is right.
absl::StatusOr<std::span<std::byte>> StripChecksum(const format::Codec& codec,
                                                   std::span<std::byte> in);

// Both take the bytes of kVariableText. The first fills `out` with elements of `type`, and the
// second returns the most characters that one of `count` elements has.
absl::Status PadTexts(format::StoredType type, std::span<const std::byte> in,
                      std::span<std::byte> out);
absl::StatusOr<int64_t> LongestText(DataType type, std::span<const std::byte> in, int64_t count);

// Each fills `out`, if `in` has the size that leads there, and may change `in`.
absl::Status Unshuffle(int64_t width, std::span<const std::byte> in, std::span<std::byte> out,
                       const Backend& backend);
absl::Status UnpackBits(std::span<const std::byte> in, std::span<std::byte> out);
absl::Status ConvertElements(const format::Codec& codec, std::span<std::byte> in,
                             std::span<std::byte> out);
absl::Status UndoRowDeltas(const format::Codec& codec, std::span<std::byte> in,
                           std::span<std::byte> out);
absl::Status UndoRowByteDeltas(const format::Codec& codec, std::span<std::byte> in,
                               std::span<std::byte> out, const Backend& backend);
absl::Status UnpackRows(const format::Codec& codec, std::span<const std::byte> in,
                        std::span<std::byte> out);
absl::Status PadChunk(const format::Codec& codec, std::span<const std::byte> in,
                      std::span<std::byte> out);

// `planes` has, for each bit of an element of `width` bytes, that bit of all elements, whose count
// 8 divides. This writes the elements.
void GatherBits(std::span<const std::byte> planes, size_t width, std::byte* out);

// These return how many bytes they have written. The first two stop once `out` is full.
absl::StatusOr<int64_t> UndoLzw(std::span<const std::byte> in, std::span<std::byte> out);
int64_t UndoRunLengths(std::span<const std::byte> in, std::span<std::byte> out);
absl::StatusOr<int64_t> UndoJpeg(const format::Codec& codec, std::span<const std::byte> in,
                                 std::span<std::byte> out);

absl::Status WrongSize(int64_t bytes, int64_t expected);

}  // namespace tensorslice::decode
