// A series as a tensor. Plain pages at even distances are flat, and otherwise each segment is a
// chunk.
#include <algorithm>
#include <memory>
#include <utility>

#include "tensorslice/error.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/status_macros.h"
#include "tiff/series.h"

namespace tensorslice::format::tiff {
namespace {

using enum Along;

// One number for each kind of axis.
class PerKind {
 public:
  explicit PerKind(std::array<int64_t, 6> values) : values_(values) {}

  int64_t operator[](Along along) const { return values_[static_cast<size_t>(along)]; }

  // Takes these for lengths, and returns the row-major strides of elements of that size.
  PerKind Strides(int64_t size) const {
    PerKind strides(values_);
    for (size_t i = values_.size(); i-- > 0; size *= values_[i]) strides.values_[i] = size;
    return strides;
  }

 private:
  std::array<int64_t, 6> values_;
};

// Returns the stride of each axis. The axes of pages share theirs in row-major order.
PerAxis<int64_t> StridesOf(const Series& series, const PerKind& strides, int64_t page_stride) {
  PerAxis<int64_t> all(series.axes.size());
  for (size_t i = all.size(); i-- > 0;) {
    const SeriesAxis& axis = series.axes[i];
    all[i] = axis.along == kPages ? page_stride : strides[axis.along];
    if (axis.along == kPages) page_stride = CheckedMultiply(page_stride, axis.length).value_or(0);
  }
  return all;
}

// Returns how far apart the pages lie, if all are plain and that is always the same.
std::optional<int64_t> EvenDistanceOf(const Series& series) {
  const std::optional<ByteRange> first = series.first().PlainRange();
  if (!first) return std::nullopt;
  int64_t distance = first->size();
  for (int64_t i = 0, last = 0; const Page* page : series.pages) {
    const std::optional<ByteRange> range = page != nullptr ? page->PlainRange() : std::nullopt;
    if (!range) return std::nullopt;
    if (i == 1) distance = range->begin - last;
    if (i++ > 0 && (distance < first->size() || range->begin - last != distance))
      return std::nullopt;
    last = range->begin;
  }
  return distance;
}

class SegmentIndex final : public ChunkIndex {
 public:
  // A chunk's number is its position times `pitches`. A segment that has no bytes has no place.
  SegmentIndex(uint64_t id, PerAxis<int64_t> pitches, std::vector<ChunkPlace> places)
      : id_(id), pitches_(std::move(pitches)), places_(std::move(places)) {}

  absl::StatusOr<std::vector<std::optional<ChunkPlace>>> Locate(
      const Blob& /*file*/, std::span<const ChunkPosition> chunks,
      Cache& /*cache*/) const override {
    std::vector<std::optional<ChunkPlace>> found;
    found.reserve(chunks.size());
    for (const ChunkPosition& chunk : chunks) {
      const ChunkPlace& place =
          places_[std::inner_product(chunk.begin(), chunk.end(), pitches_.begin(), int64_t{0})];
      found.push_back(place.range.size() > 0 ? std::optional(place) : std::nullopt);
    }
    return found;
  }

  uint64_t id() const override { return id_; }

 private:
  const uint64_t id_;
  const PerAxis<int64_t> pitches_;
  const std::vector<ChunkPlace> places_;
};

absl::StatusOr<std::optional<Codec>> CompressorOf(const Series& series) {
  const Coding& coding = series.first().coding;
  switch (coding.compression) {
    case Coding::kNone:
      return std::nullopt;
    case Coding::kLzw:
      return Codec{Codec::Kind::kLzw};
    case Coding::kDeflate:
    case Coding::kOldDeflate:
      return Codec{Codec::Kind::kZlib};
    case Coding::kPackBits:
      return Codec{Codec::Kind::kRunLengths};
    case Coding::kZstd:
      return Codec{Codec::Kind::kZstd};
    case Coding::kJpeg:
      break;
    default:
      return Error(
          ErrorReason::kUnsupportedType,
          "it has TIFF's compression %d, and only deflate, LZW, PackBits, zstd and JPEG are read",
          coding.compression);
  }
  if (coding.bits != 8 || coding.segment_depth != 1)
    return Error(ErrorReason::kUnsupportedType, "only JPEG with 8 bits is read");
  Codec jpeg{
      .kind = Codec::Kind::kJpeg,
      .is_luma_and_chroma = coding.photometric == Coding::kYCbCr && coding.interleaved() == 3};
  TS_ASSIGN_OR_RETURN(jpeg.tables, series.first().directory.Bytes(Tag::kJpegTables));
  for (const Page* page : series.pages) {
    if (page != nullptr && page->directory.Bytes(Tag::kJpegTables).value_or("") != jpeg.tables)
      return Error(ErrorReason::kUnsupportedType, "its pages differ in their JPEG tables");
  }
  return jpeg;
}

// The codecs of a series. The last strip of a page may be short, so that has two of its own: one
// that pads it, and a compressor that expects no size.
struct SegmentCodecs {
  std::vector<Codec> all;
  uint64_t skipped_by_whole = 0;
  uint64_t skipped_by_short = 0;
  int64_t whole_bytes = 0;  // Both are before compression.
  int64_t short_bytes = 0;
};

absl::StatusOr<SegmentCodecs> CodecsOf(const Series& series, StoredType stored,
                                       int64_t chunk_bytes) {
  const Coding& coding = series.first().coding;
  const bool is_packed = coding.bits != 8 * stored.bytes();
  const bool can_predict = !is_packed && TraitsOf(stored.type).kind != TypeKind::kComplex;
  if (coding.predictor != 1 && (coding.predictor < 1 || coding.predictor > 3 || !can_predict))
    return Error(ErrorReason::kUnsupportedType,
                 "TIFF's predictor %d is not read for samples of %d bits", coding.predictor,
                 coding.bits);
  if (coding.bits == 24 && stored.byte_order == std::endian::big)
    return Error(ErrorReason::kUnsupportedType,
                 "writers disagree on big-endian samples of 24 bits");
  if (coding.fill_order != 1)
    return Error(ErrorReason::kUnsupportedType, "the bits of its bytes are reversed");
  TS_ASSIGN_OR_RETURN(std::optional<Codec> compressor, CompressorOf(series));
  if (coding.is_subsampled && !(compressor && compressor->is_luma_and_chroma))
    return Error(ErrorReason::kUnsupportedType,
                 "its colours are subsampled, which is read only for JPEG");

  const Codec::Rows rows{coding.segment_width * coding.interleaved(), coding.interleaved(),
                         coding.bits};
  const int64_t row_bytes = (rows.samples * coding.bits + 7) / 8;
  SegmentCodecs codecs{
      .whole_bytes = row_bytes * coding.segment_height * coding.segment_depth,
      .short_bytes = coding.is_tiled ? 0 : row_bytes * (coding.height % coding.segment_height)};
  const auto add = [&](Codec codec, std::optional<int64_t> decoded_bytes) {
    codec.decoded_bytes = decoded_bytes;
    codec.decoded = stored;
    codec.rows = rows;
    codecs.all.push_back(std::move(codec));
    return uint64_t{1} << (codecs.all.size() - 1);
  };
  if (is_packed) add({Codec::Kind::kPackedRows}, chunk_bytes);
  if (coding.predictor > 1)
    add({coding.predictor == 2 ? Codec::Kind::kRowDeltas : Codec::Kind::kRowByteDeltas},
        chunk_bytes);
  if (codecs.short_bytes > 0) {
    codecs.skipped_by_whole = add(
        {.kind = Codec::Kind::kShortChunk, .least_bytes = codecs.short_bytes}, codecs.whole_bytes);
    if (compressor) codecs.skipped_by_whole |= add(*compressor, std::nullopt);
  }
  if (compressor) codecs.skipped_by_short = add(*compressor, codecs.whole_bytes);
  return codecs;
}

absl::StatusOr<std::vector<ChunkPlace>> PlacesOf(const Series& series, const SegmentCodecs& codecs,
                                                 const HeaderSource& file) {
  const Coding& coding = series.first().coding;
  const int64_t segments = std::ssize(series.first().segments);
  const int64_t strips = (coding.height - 1) / coding.segment_height + 1;
  TS_RETURN_IF_ERROR(file.Reserve(std::ssize(series.pages) * segments * sizeof(ChunkPlace)));
  std::vector<ChunkPlace> places;
  places.reserve(series.pages.size() * segments);
  for (const Page* page : series.pages) {
    for (int64_t i = 0; i < segments; ++i) {
      const bool is_short = codecs.short_bytes > 0 && i % strips == strips - 1;
      ChunkPlace& place = places.emplace_back(
          ChunkPlace{page != nullptr ? page->segments[i] : ByteRange(),
                     is_short ? codecs.skipped_by_short : codecs.skipped_by_whole});
      if (coding.compression == Coding::kNone)
        place.range.end = std::min(place.range.end, place.range.begin + codecs.whole_bytes);
    }
  }
  return places;
}

absl::StatusOr<Chunking> ChunkingOf(const Series& series, StoredType stored,
                                    const HeaderSource& file, uint64_t id) {
  const Coding& coding = series.first().coding;
  const PerKind sides({1, 1, coding.segment_depth, coding.segment_height, coding.segment_width,
                       coding.interleaved()});
  const PerKind counts({1, coding.planes(), (coding.depth - 1) / coding.segment_depth + 1,
                        (coding.height - 1) / coding.segment_height + 1,
                        (coding.width - 1) / coding.segment_width + 1, 1});
  const int64_t bytes = sides.Strides(stored.bytes())[kPages];
  if (bytes > kMaxChunkBytes)
    return Error(ErrorReason::kLimitExceeded, "a strip or a tile has %d bytes, and may have %d",
                 bytes, kMaxChunkBytes);
  TS_ASSIGN_OR_RETURN(SegmentCodecs codecs, CodecsOf(series, stored, bytes));
  TS_ASSIGN_OR_RETURN(std::vector<ChunkPlace> places, PlacesOf(series, codecs, file));
  TS_ASSIGN_OR_RETURN(const std::optional<std::string> no_data, NoDataOf(series.first()));
  Chunking chunking{.byte_strides = StridesOf(series, sides.Strides(stored.bytes()), 0),
                    .bytes = bytes,
                    .widest_bytes = bytes,
                    .fill = no_data.value_or(std::string(stored.bytes(), '\0')),
                    .codecs = std::move(codecs.all)};
  stored.Swap(std::as_writable_bytes(std::span(chunking.fill)));
  for (const SeriesAxis& axis : series.axes) chunking.shape.push_back(sides[axis.along]);
  chunking.index = std::make_shared<const SegmentIndex>(
      id, StridesOf(series, counts.Strides(1), std::ssize(series.first().segments)),
      std::move(places));
  return chunking;
}

}  // namespace

absl::StatusOr<StoredTensor> TensorOf(const Series& series, const Header& header, uint64_t id) {
  const Coding& coding = series.first().coding;
  const auto differs = [&](const Page* page) { return page != nullptr && page->coding != coding; };
  if (std::ranges::any_of(series.pages, differs))
    return Error(ErrorReason::kUnsupportedType, "its pages differ in size, type or compression");
  TS_ASSIGN_OR_RETURN(const DataType type, coding.Type());
  const StoredType stored{type, header.byte_order};
  Shape shape;
  for (const SeriesAxis& axis : series.axes) shape.push_back(axis.length);
  TS_ASSIGN_OR_RETURN(Layout layout, stored.LayoutOf(std::move(shape)));
  StoredTensor tensor{std::move(layout)};

  const std::optional<int64_t> distance = EvenDistanceOf(series);
  if (!distance) {
    TS_ASSIGN_OR_RETURN(Chunking chunking, ChunkingOf(series, stored, *header.file, id));
    tensor.chunking = std::make_shared<const Chunking>(std::move(chunking));
    return tensor;
  }
  const ByteRange first = series.first().PlainRange().value_or(ByteRange());
  tensor.byte_offset = first.begin;
  if (*distance != first.size()) {
    const PerKind lengths(
        {1, coding.planes(), coding.depth, coding.height, coding.width, coding.interleaved()});
    tensor.packing = std::make_shared<const Packing>(
        Packing{.byte_strides = StridesOf(series, lengths.Strides(stored.bytes()), *distance)});
  }
  TS_RETURN_IF_ERROR(header.file->Require(tensor.byte_offset, tensor.ExtentBytes()));
  return tensor;
}

}  // namespace tensorslice::format::tiff
