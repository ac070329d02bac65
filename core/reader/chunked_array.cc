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
// written through a mapping, which leaves no trace in its file's times.
bool ChunkedArray::IsWorthCaching(const Blob& file) const {
  return !file.description().is_fleeting &&
         (file.is_far() || MakesChunks() ||
          std::ranges::any_of(chunking_->codecs, &format::Codec::compresses));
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
