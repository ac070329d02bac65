#include "chunked_array.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice {

// Equal metadata may be one file, as in a model hub's cache, so the folder is part of the identity.
ChunkedArray::ChunkedArray(std::shared_ptr<const format::Chunking> chunking, BlobPointer file,
                           std::shared_ptr<const BlobFinder> folder, Caches& caches)
    : chunking_(std::move(chunking)),
      caches_(caches),
      has_folder_(folder != nullptr),
      folder_(index().FilesOf(file, std::move(folder))),
      identity_(absl::StrCat(file->description().fingerprint,
                             folder_ != nullptr ? folder_->location() : "", " array ", index().id(),
                             " in ", chunking_->bytes, " chunk ")),
      own_file_(folder_ != nullptr ? nullptr : std::move(file)) {}

// The page cache already holds a local chunk that is not compressed. Such a chunk can also be
// written through a mapping, which leaves no trace in its file's times. Bitshuffle's blocks are so
// small that a region of a large frame costs only its share of the decoding.
bool ChunkedArray::IsWorthCaching(const Blob& file, int64_t needed_bytes) const {
  constexpr int64_t kLargeFrameBytes = 1 << 20;
  if (file.description().is_fleeting) return false;
  if (file.is_far() || MakesChunks()) return true;
  const std::vector<format::Codec>& codecs = chunking_->codecs;
  if (std::ranges::none_of(codecs, &format::Codec::compresses)) return false;
  return codecs.front().kind != format::Codec::Kind::kBitshuffle ||
         chunking_->bytes < kLargeFrameBytes || needed_bytes > chunking_->bytes / 4;
}

absl::StatusOr<std::optional<format::ChunkPlace>> ChunkedArray::Locate(
    const Blob* file, const format::ChunkPosition& chunk) const {
  if (file == nullptr) return std::nullopt;
  TS_ASSIGN_OR_RETURN(const auto places, index().Locate(*file, {&chunk, 1}, caches_.headers));
  return places.front();
}

absl::Status ChunkedArray::Blame(const format::ChunkPosition& chunk, const Blob& file,
                                 const absl::Status& error) const {
  const std::string path = Quote(file.description().path);
  if (has_folder_ && !index().TableOfAFile()) return WithContext(error, "the chunk " + path);
  return WithContext(error, absl::StrFormat("the chunk %s in %s%s", FormatShape(chunk),
                                            has_folder_ ? "the shard " : "", path));
}

}  // namespace tensorslice
