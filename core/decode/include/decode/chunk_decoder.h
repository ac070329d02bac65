#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "format/chunking.h"
#include "format/header_source.h"
#include "tensorslice/backend.h"
#include "tensorslice/tensor.h"

namespace tensorslice::decode {

class Decompressor;

// Returns how many characters of `type` a text of variable length takes.
int64_t TextLengthOf(DataType type, std::string_view text);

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

  // Reads a chunk of variable text, and returns the most characters that an element has. Its memory
  // is not known ahead, so it asks `file` for more as it goes.
  absl::StatusOr<int64_t> MeasureText(format::Chunking chunking, const format::HeaderSource& file,
                                      ByteRange stored);

 private:
  // Returns the chunk with the codecs from `first` on undone. If `chunk` is not empty, the last of
  // those steps writes its `needed` bytes there.
  absl::StatusOr<std::span<std::byte>> UndoFrom(size_t first, const format::Chunking& chunking,
                                                const format::HeaderSource& file, ByteRange stored,
                                                ByteRange needed, std::span<std::byte> chunk,
                                                uint64_t skipped_codecs);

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
