#include "reader/text_length.h"

#include <algorithm>
#include <deque>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "budget/stop_scope.h"
#include "chunked_array.h"
#include "decode/chunk_decoder.h"
#include "format/parse_once.h"
#include "tensorslice/internal/copy_backend.h"

namespace tensorslice {
namespace {

constexpr int64_t kMaxChunksToMeasure = int64_t{1} << 20U;
constexpr int64_t kFilesAhead = 32;
constexpr int64_t kBytesAheadOfAFile = 128 << 10;

// Visits each file of the source's chunks with its number. A file that is missing is null.
absl::Status ForEachFile(const Source& source, Portion portion,
                         absl::FunctionRef<absl::Status(int64_t, const Blob*)> visit) {
  const ChunkedArray& array = *source.chunked();
  const Grid& grid = source.grid();
  std::deque<PendingPointer<BlobPointer>> ahead;
  for (int64_t file = 0, opened = 0; file < grid.file_count(); ++file, ahead.pop_front()) {
    for (; opened < std::min(file + kFilesAhead, grid.file_count()); ++opened) {
      ahead.push_back(array.folder()->StartOpen(
          array.index().PathOf(source.ChunkAt(opened * grid.cells_of_a_file())), portion));
    }
    TS_RETURN_IF_ERROR(StopScope::CheckWanted());
    TS_ASSIGN_OR_RETURN(const BlobPointer blob, ahead.front()->Await());
    TS_RETURN_IF_ERROR(visit(file, blob.get()));
  }
  return absl::OkStatus();
}

struct Measurement {
  void Include(const Blob* file) {
    if (file != nullptr) state += file->description().fingerprint;
    state = Digest(std::as_bytes(std::span(state)));
  }

  std::string state;  // Of all the files that were measured.
  int64_t longest = 0;
};

absl::StatusOr<int64_t> MeasureChunk(const ChunkedArray& array, const Blob& file,
                                     const format::ChunkPosition& chunk) {
  TS_ASSIGN_OR_RETURN(const auto place, array.Locate(&file, chunk));
  if (!place) return 0;
  const auto ticket = array.caches().admission->Issue(Admission::Holder::kCache);
  const auto reserve = [&](int64_t bytes) { return ticket->Reserve({.memory_bytes = bytes}); };
  absl::StatusOr<int64_t> longest;
  TS_RETURN_IF_ERROR(format::Inspect(file, reserve, [&](const format::HeaderSource& bytes) {
    const CopyBackend backend;
    longest = decode::ChunkDecoder(backend).MeasureText(array.chunking(), bytes, place->range);
  }));
  return longest.ok() ? longest : array.Blame(chunk, file, longest.status());
}

absl::StatusOr<Measurement> MeasureChunks(const Source& source) {
  const ChunkedArray& array = *source.chunked();
  const auto ticket = array.caches().admission->Issue(Admission::Holder::kCache);
  const Portion portion = array.index().TableOfAFile().value_or(Portion::First(kBytesAheadOfAFile));
  if (source.is_far()) {
    TS_RETURN_IF_ERROR(ticket->Reserve(
        {.memory_bytes = std::min(kFilesAhead, source.grid().file_count()) * portion.bytes}));
  }
  Measurement all;
  const int64_t chunks = source.grid().cells_of_a_file();
  TS_RETURN_IF_ERROR(
      ForEachFile(source, portion, [&](int64_t number, const Blob* file) -> absl::Status {
        all.Include(file);
        for (int64_t i = 0; file != nullptr && i < chunks; ++i) {
          TS_ASSIGN_OR_RETURN(const int64_t longest,
                              MeasureChunk(array, *file, source.ChunkAt(number * chunks + i)));
          all.longest = std::max(all.longest, longest);
        }
        return absl::OkStatus();
      }));
  return all;
}

absl::StatusOr<int64_t> LongestInChunks(const StoredArray& stored, Caches& caches) {
  if (stored.tensor.layout.spec.element_count() == 0) return 0;
  TS_ASSIGN_OR_RETURN(const SourcePointer source, Source::Open(stored, absl::Now(), &caches));
  const ChunkedArray& array = *source->chunked();
  if (source->grid().file_count() * source->grid().cells_of_a_file() > kMaxChunksToMeasure) {
    return Error(ErrorReason::kLimitExceeded, "%s: text of variable length may have %d chunks",
                 Quote(stored.file->description().path), kMaxChunksToMeasure);
  }
  const std::string key = array.identity() + "lengths";
  Measurement now;
  if (array.can_change() && caches.headers.Find<Measurement>(key) != nullptr) {
    TS_RETURN_IF_ERROR(ForEachFile(*source, Portion(), [&](int64_t /*number*/, const Blob* file) {
      now.Include(file);
      return absl::OkStatus();
    }));
  }
  const auto is_current = [&](const Measurement& kept) {
    return now.state.empty() || kept.state == now.state;
  };
  const auto measure = [&](const Cache::Reserve& /*reserve*/) { return MeasureChunks(*source); };
  TS_ASSIGN_OR_RETURN(const auto measured,
                      caches.headers.Get<Measurement>(key, is_current, measure));
  return measured->longest;
}

// `tensor` has a length of 1 so far.
absl::Status SetLength(format::StoredTensor& tensor, int64_t length) {
  auto chunking = std::make_shared<format::Chunking>(*tensor.chunking);
  format::Codec& codec = chunking->codecs.front();
  codec.decoded.text_length = length;
  TS_ASSIGN_OR_RETURN(tensor.layout, codec.decoded.LayoutOf(tensor.layout.spec.shape()));
  if (length > format::kMaxChunkBytes / 2 / chunking->bytes) {
    return Error(
        ErrorReason::kLimitExceeded,
        "padded to its longest text, of %d characters, a chunk of %s passes the limit of %s",
        length, FormatShape(chunking->shape), FormatBytes(format::kMaxChunkBytes / 2));
  }
  for (int64_t& stride : chunking->byte_strides) stride *= length;
  codec.decoded_bytes = chunking->bytes *= length;
  chunking->widest_bytes =
      chunking->bytes + (chunking->RecordCount() + 1) * int64_t{sizeof(uint32_t)};
  if (codec.decoded.type == DataType::kUnicode) chunking->fill = format::ToUtf32(chunking->fill);
  tensor.chunking = std::move(chunking);
  return absl::OkStatus();
}

}  // namespace

absl::Status MeasureText(StoredArray& array, std::string_view pinned_version, Caches& caches) {
  const std::string start = array.version + '.';
  int64_t length = 0;
  if (!pinned_version.starts_with(start) ||
      !absl::SimpleAtoi(std::string(pinned_version.substr(start.size())), &length)) {
    TS_ASSIGN_OR_RETURN(length, LongestInChunks(array, caches));
  }
  length = std::max(
      {length, int64_t{1},
       decode::TextLengthOf(array.tensor.layout.spec.type(), array.tensor.chunking->fill)});
  array.version = absl::StrCat(start, length);
  const absl::Status status = SetLength(array.tensor, length);
  return status.ok() ? status : WithContext(status, Quote(array.file->description().path));
}

}  // namespace tensorslice
