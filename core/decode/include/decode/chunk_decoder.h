#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "format/chunking.h"
#include "format/header_source.h"
#include "tensorslice/backend.h"
#include "tensorslice/tensor.h"

namespace tensorslice::decode {

class Decompressor;

// Undoes the codecs of chunks, and keeps its memory from one to the next. Use it from
// one thread at a time.
class ChunkDecoder {
 public:
  // `backend` must outlive the decoder.
  explicit ChunkDecoder(const Backend& backend);
  ~ChunkDecoder();

  // Returns the most memory that a decoder takes.
  static int64_t MemoryBytes(const format::Chunking& chunking);

  // Returns the most that a sound chunk takes in its file.
  static int64_t MaxEncodedBytes(const format::Chunking& chunking);

  // Whether Decode does less work if less of the chunk is needed.
  static bool DecodesInPart(const format::Chunking& chunking);

  // Reads the chunk that lies at `stored` in `file`, and writes at least its `needed` bytes, which
  // are whole elements, to their place in `chunk`. Any size but the right one is an error.
  // Bit i of `skipped_codecs` is set if the writer left out codec i.
  absl::Status Decode(const format::Chunking& chunking, const format::HeaderSource& file,
                      ByteRange stored, ByteRange needed, std::span<std::byte> chunk,
                      uint64_t skipped_codecs = 0);

 private:
  // Returns that much of the buffer that does not hold the last step's output.
  absl::StatusOr<std::span<std::byte>> NextBuffer(const format::Chunking& chunking, int64_t bytes);

  // Returns the part of `out` that it has written, and may change `in`.
  absl::StatusOr<std::span<std::byte>> Undo(const format::Codec& codec, std::span<std::byte> in,
                                            ByteRange needed, std::span<std::byte> out);

  const Backend& backend_;
  std::unique_ptr<Decompressor> decompressor_;
  std::array<Buffer, 2> buffers_;
  size_t next_buffer_ = 0;
};

}  // namespace tensorslice::decode
