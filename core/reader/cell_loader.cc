#include "cell_loader.h"

#include <algorithm>
#include <utility>

#include "budget/stop_scope.h"
#include "kept_ranges.h"
#include "tensorslice/internal/bytes.h"

namespace tensorslice {
namespace {

absl::Status ReadWanted(const WantedRange& wanted, std::span<std::byte> out) {
  if (wanted.fetch == nullptr) return wanted.blob->ReadAt(wanted.range.begin, out);
  CopyBytes(wanted.fetch->Await()->Narrowed(wanted.range).bytes(), out.data());
  return absl::OkStatus();
}

void FillRecords(const format::Chunking& chunking, std::span<std::byte> records) {
  const size_t record_bytes = chunking.bytes / chunking.RecordCount();
  std::ranges::fill(records, std::byte{0});
  for (size_t at = 0; at < records.size(); at += record_bytes)
    CopyBytes(std::as_bytes(std::span(chunking.fill)), &records[at]);
}

}  // namespace

// An element that starts in a block may end in the next.
int64_t CellLoader::MemoryBytes(const Source& source) {
  if (source.chunked() == nullptr)
    return std::min<int64_t>(Source::kBlockBytes + sizeof(Element), source.tensor().ExtentBytes());
  const format::Chunking& chunking = source.chunked()->chunking();
  return chunking.bytes + decode::ChunkDecoder::MemoryBytes(chunking);
}

// A block takes no computing, and its file may be slow or have to be read in order.
int CellLoader::MostAtOnce(const Source& source, const ReadLimits& limits) {
  if (source.chunked() == nullptr) return 1;
  return static_cast<int>(
      std::clamp<int64_t>(limits.memory_bytes / 4 / MemoryBytes(source), 1, limits.threads));
}

absl::StatusOr<CellBytes> CellLoader::Load(int64_t position, const SuppliedCell& supplied,
                                           std::span<std::byte> place) {
  held_ = nullptr;
  if (std::exchange(source_, supplied.cell.source) != supplied.cell.source) file_ = {};
  if (source_->chunked() == nullptr) return LoadBlock(supplied);
  if (!FetchWindow::LeavesToLoader(*source_)) return LoadChunk(position, supplied, place);
  TS_ASSIGN_OR_RETURN(const SuppliedCell found, FindOnDisk(supplied.cell));
  return LoadChunk(position, found, place);
}

absl::StatusOr<CellBytes> CellLoader::LoadBlock(const SuppliedCell& block) {
  const format::StoredTensor& tensor = source_->tensor();
  const int64_t start = block.cell.number * Source::kBlockBytes;
  if (!source_->mapped().empty()) return CellBytes{source_->mapped().subspan(start)};
  if (keeps_) KeepRanges(block.cell, block.ranges);
  const ByteRange hull{block.ranges.front().range.begin, block.ranges.back().range.end};
  const int64_t offset = hull.begin - tensor.byte_offset - start;
  if (block.ranges.size() == 1 && block.ranges.front().fetch != nullptr && !tensor.IsNegated())
    return CellBytes{block.ranges.front().fetch->Await()->Narrowed(hull).bytes(), offset};
  TS_ASSIGN_OR_RETURN(const std::span<std::byte> bytes, Scratch(hull.size()));
  for (const WantedRange& wanted : block.ranges) {
    TS_RETURN_IF_ERROR(StopScope::CheckWanted());
    const std::span<std::byte> span =
        bytes.subspan(wanted.range.begin - hull.begin, wanted.range.size());
    TS_RETURN_IF_ERROR(ReadWanted(wanted, span));
    tensor.FlipSigns(span);
  }
  return CellBytes{bytes, offset};
}

absl::StatusOr<CellBytes> CellLoader::LoadChunk(int64_t position, const SuppliedCell& chunk,
                                                std::span<std::byte> place) {
  const ChunkedArray& array = *source_->chunked();
  const format::Chunking& chunking = array.chunking();
  held_ = chunk.decoded;
  if (held_ != nullptr) {
    ++array.caches().counts.found_in_cache;
    return CellBytes{held_->bytes.bytes()};
  }
  if (!chunk.place) return LoadAbsentChunk();
  const ByteRange needed = decode::ChunkDecoder::DecodesInPart(chunking)
                               ? schedule_.HullOf(position)
                               : ByteRange{0, chunking.bytes};
  if (keeps_ && array.IsWorthCaching(*chunk.file, needed.size()))
    TS_RETURN_IF_ERROR(DecodeIntoCache(chunk));
  if (held_ != nullptr) return CellBytes{held_->bytes.bytes()};
  TS_ASSIGN_OR_RETURN(const std::span<std::byte> bytes,
                      place.empty() ? Scratch(chunking.bytes) : place);
  TS_RETURN_IF_ERROR(Decode(chunk, needed, bytes));
  return CellBytes{bytes};
}

absl::StatusOr<SuppliedCell> CellLoader::FindOnDisk(const Cell& cell) {
  const ChunkedArray& array = *source_->chunked();
  const format::ChunkPosition position = source_->ChunkAt(cell.number);
  if (const int64_t number = source_->grid().FileOf(cell.number); number != file_.number)
    file_ = {number};
  SuppliedCell found{cell, array.FindDecoded(cell.number)};
  if (found.decoded != nullptr) {
    if (!array.can_change()) return found;
    if (!file_.fingerprint)
      file_.fingerprint = array.folder()->FingerprintOf(array.index().PathOf(position));
    if (found.decoded->file_fingerprint == *file_.fingerprint) return found;
    found.decoded = nullptr;
  }
  if (!file_.blob) {
    const auto opening = array.folder()->StartOpen(array.index().PathOf(position), {});
    TS_ASSIGN_OR_RETURN(file_.blob, opening->Await());
    file_.fingerprint = *file_.blob != nullptr ? (*file_.blob)->description().fingerprint : "";
  }
  found.file = *file_.blob;
  TS_ASSIGN_OR_RETURN(found.place, array.Locate(found.file.get(), position));
  return found;
}

absl::Status CellLoader::DecodeIntoCache(const SuppliedCell& chunk) {
  const ChunkedArray& array = *source_->chunked();
  const int64_t bytes = array.chunking().bytes;
  const std::string& fingerprint = chunk.file->description().fingerprint;
  std::optional<absl::Status> decoding;
  const auto make = [&](const Cache::Reserve& reserve) -> absl::StatusOr<DecodedChunk> {
    TS_RETURN_IF_ERROR(reserve(bytes));
    TS_ASSIGN_OR_RETURN(Buffer buffer, Buffer::Allocate(bytes));
    decoding = Decode(chunk, {0, bytes}, buffer.bytes());
    TS_RETURN_IF_ERROR(*decoding);
    return DecodedChunk{fingerprint, std::move(buffer)};
  };
  const auto is_current = [&](const DecodedChunk& kept) {
    return kept.file_fingerprint == fingerprint;
  };
  held_ = array.caches()
              .chunks.Get<DecodedChunk>(array.KeyOf(chunk.cell.number), is_current, make)
              .value_or(nullptr);
  if (held_ != nullptr && !decoding) ++array.caches().counts.found_in_cache;
  return decoding.value_or(StopScope::CheckWanted());
}

absl::Status CellLoader::Decode(const SuppliedCell& chunk, ByteRange needed,
                                std::span<std::byte> out) {
  const ChunkedArray& array = *source_->chunked();
  const Blob& blob = *chunk.file;
  const ByteRange range = chunk.place->range;
  const PendingPointer<FetchedBytes> fetch =
      chunk.ranges.empty() ? nullptr : chunk.ranges.front().fetch;
  const auto read = [&](int64_t offset, std::span<std::byte> bytes) {
    return blob.ReadAt(offset, bytes);
  };
  const format::HeaderSource file =
      fetch != nullptr ? format::HeaderSource(fetch->Await()->Narrowed(range).bytes())
                       : format::HeaderSource(blob.description().size, read);
  ++array.caches().counts.read;
  const absl::Status status =
      decoder_.Decode(array.chunking(), file, fetch != nullptr ? ByteRange{0, range.size()} : range,
                      needed, out, chunk.place->skipped_codecs);
  if (!blob.is_far()) TS_RETURN_IF_ERROR(blob.Verify());
  if (!status.ok()) return array.Blame(source_->ChunkAt(chunk.cell.number), blob, status);
  ++array.caches().counts.decoded;
  FillUnwritten(chunk.cell, out);
  return absl::OkStatus();
}

absl::StatusOr<CellBytes> CellLoader::LoadAbsentChunk() {
  const format::Chunking& chunking = source_->chunked()->chunking();
  if (chunking.bytes == chunking.RecordCount() * ByteWidth(source_->layout().spec.type()) ||
      chunking.fill.find_first_not_of('\0') == std::string::npos)
    return CellBytes();
  TS_ASSIGN_OR_RETURN(const std::span<std::byte> bytes, Scratch(chunking.bytes));
  FillRecords(chunking, bytes);
  return CellBytes{bytes};
}

// Only row-major chunks have a written shape. Along each axis, the records beyond it form runs.
void CellLoader::FillUnwritten(const Cell& cell, std::span<std::byte> out) const {
  const format::Chunking& chunking = source_->chunked()->chunking();
  for (size_t axis = 0; axis < chunking.written_shape.size(); ++axis) {
    const int64_t start = source_->ChunkAt(cell.number)[axis] * chunking.shape[axis];
    const int64_t written =
        std::clamp<int64_t>(chunking.written_shape[axis] - start, 0, chunking.shape[axis]);
    const int64_t stride = chunking.byte_strides[axis];
    const int64_t row_bytes = chunking.shape[axis] * stride;
    for (int64_t row = 0; written * stride < row_bytes && row < chunking.bytes; row += row_bytes)
      FillRecords(chunking, out.subspan(row, row_bytes).subspan(written * stride));
  }
}

absl::StatusOr<std::span<std::byte>> CellLoader::Scratch(int64_t bytes) {
  if (std::ssize(scratch_.bytes()) < bytes) {
    scratch_ = {};
    TS_ASSIGN_OR_RETURN(scratch_, Buffer::Allocate(bytes));
  }
  return scratch_.bytes().first(bytes);
}

}  // namespace tensorslice
