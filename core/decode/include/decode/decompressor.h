#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "format/chunking.h"

struct libdeflate_decompressor;
struct ZSTD_DCtx_s;

namespace tensorslice::decode {

// Undoes compressors, and holds the libraries' states, which are worth keeping from one chunk to
// the next.
class Decompressor {
 public:
  static constexpr int64_t kMemoryBytes = 512 << 10;

  Decompressor();
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;
  ~Decompressor();

  // Returns how many bytes `in` decompresses to, which must fit `out`. Those that are not `needed`
  // may be left unwritten.
  absl::StatusOr<int64_t> Run(const format::Codec& codec, std::span<const std::byte> in,
                              ByteRange needed, std::span<std::byte> out);

 private:
  absl::StatusOr<int64_t> Inflate(bool is_gzip, std::span<const std::byte> in,
                                  std::span<std::byte> out);
  absl::StatusOr<int64_t> UndoZstd(std::span<const std::byte> in, std::span<std::byte> out);
  absl::StatusOr<int64_t> UndoBitshuffle(const format::Codec& codec, std::span<const std::byte> in,
                                         ByteRange needed, std::span<std::byte> out);

  libdeflate_decompressor* inflater_ = nullptr;
  ZSTD_DCtx_s* zstd_ = nullptr;
};

}  // namespace tensorslice::decode
