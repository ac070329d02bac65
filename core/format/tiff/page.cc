#include "tiff/page.h"

#include <algorithm>
#include <array>
#include <utility>

#include "tensorslice/error.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::format::tiff {
namespace {

// Returns the value that all samples have, or 0 if they differ.
absl::StatusOr<int64_t> CommonValue(const Directory& directory, Tag tag, int64_t samples) {
  TS_ASSIGN_OR_RETURN(std::vector<int64_t> values, directory.Integers(tag));
  if (values.empty()) return 1;
  values.resize(std::min<size_t>(values.size(), samples));
  return std::ranges::count(values, values.front()) == std::ssize(values) ? values.front() : 0;
}

absl::StatusOr<Coding> CodingOf(const Directory& directory) {
  Coding coding;
  int64_t planar_configuration = 1;
  coding.is_tiled = directory.Has(Tag::kTileWidth);
  coding.segment_height = coding.is_tiled ? 0 : INT64_MAX;
  const auto fields = std::to_array<std::pair<Tag, int64_t*>>(
      {{Tag::kWidth, &coding.width},
       {Tag::kHeight, &coding.height},
       {Tag::kDepth, &coding.depth},
       {Tag::kSamplesPerPixel, &coding.samples},
       {Tag::kPlanarConfiguration, &planar_configuration},
       {Tag::kTileWidth, &coding.segment_width},
       {coding.is_tiled ? Tag::kTileHeight : Tag::kRowsPerStrip, &coding.segment_height},
       {Tag::kTileDepth, &coding.segment_depth},
       {Tag::kCompression, &coding.compression},
       {Tag::kPredictor, &coding.predictor},
       {Tag::kPhotometric, &coding.photometric},
       {Tag::kFillOrder, &coding.fill_order}});
  for (const auto& [tag, field] : fields) {
    TS_ASSIGN_OR_RETURN(*field, directory.Integer(tag, *field));
  }
  if (!coding.is_tiled) {
    coding.segment_width = coding.width;
    coding.segment_height = std::min(coding.segment_height, coding.height);
    coding.segment_depth = 1;
  }
  // The limit leaves room for the widest sample.
  for (const auto& sides :
       {std::array{coding.width, coding.height, coding.depth},
        std::array{coding.segment_width, coding.segment_height, coding.segment_depth}}) {
    int64_t count = coding.samples;
    for (const int64_t side : sides)
      count = side < 1 ? 0 : CheckedMultiply(count, side).value_or(0);
    if (count < 1 || count > INT64_MAX / 256) return Damaged("an image has an impossible size");
  }
  coding.is_planar = planar_configuration == 2 && coding.samples > 1;
  TS_ASSIGN_OR_RETURN(coding.bits, CommonValue(directory, Tag::kBitsPerSample, coding.samples));
  TS_ASSIGN_OR_RETURN(coding.sample_format,
                      CommonValue(directory, Tag::kSampleFormat, coding.samples));
  TS_ASSIGN_OR_RETURN(const auto subsampling, directory.Integers(Tag::kSubsampling));
  coding.is_subsampled = coding.photometric == Coding::kYCbCr && coding.samples > 1 &&
                         subsampling != std::vector<int64_t>{1, 1};
  return coding;
}

absl::StatusOr<std::vector<ByteRange>> SegmentsOf(const Directory& directory, const Coding& coding,
                                                  const HeaderSource& file) {
  // Some writers list tiles under the tags of strips.
  const bool has_tile_tags = directory.Has(Tag::kTileOffsets);
  TS_ASSIGN_OR_RETURN(const auto offsets,
                      directory.Integers(has_tile_tags ? Tag::kTileOffsets : Tag::kStripOffsets));
  TS_ASSIGN_OR_RETURN(auto sizes,
                      directory.Integers(has_tile_tags ? Tag::kTileBytes : Tag::kStripBytes));
  const int64_t count = coding.planes() * ((coding.depth - 1) / coding.segment_depth + 1) *
                        ((coding.height - 1) / coding.segment_height + 1) *
                        ((coding.width - 1) / coding.segment_width + 1);
  if (sizes.empty() && count == 1 && !offsets.empty() && offsets.front() > 0 &&
      coding.compression == Coding::kNone)
    sizes.push_back(file.size() - offsets.front());
  if (std::ssize(offsets) < count || std::ssize(sizes) < count)
    return Damaged("an image lacks the places of some of its strips or tiles");
  TS_RETURN_IF_ERROR(file.Reserve(count * sizeof(ByteRange)));
  std::vector<ByteRange> segments(count);
  for (int64_t i = 0; i < count; ++i) {
    if (offsets[i] == 0 || sizes[i] == 0) continue;
    TS_RETURN_IF_ERROR(file.Require(offsets[i], sizes[i]));
    segments[i] = {offsets[i], offsets[i] + sizes[i]};
  }
  return segments;
}

}  // namespace

absl::StatusOr<DataType> Coding::Type() const {
  using enum DataType;
  enum SampleFormat : uint8_t { kUnsigned = 1, kSigned = 2, kIeee = 3, kUntyped = 4, kComplex = 6 };
  if (bits == 0 || sample_format == 0)
    return Error(ErrorReason::kUnsupportedType, "its samples differ in type");
  const bool is_unsigned = sample_format == kUnsigned || sample_format == kUntyped;
  if (is_unsigned && bits == 1) return kBool;
  if (is_unsigned && bits > 1 && bits <= 32)
    return bits <= 8 ? kUint8 : bits <= 16 ? kUint16 : kUint32;
  for (const DataType type : {kUint64, kInt8, kInt16, kInt32, kInt64, kFloat16, kFloat32, kFloat64,
                              kComplex64, kComplex128}) {
    const TypeKind kind = TraitsOf(type).kind;
    if (bits == int64_t{8} * ByteWidth(type) &&
        (kind == TypeKind::kUnsigned ? is_unsigned
                                     : sample_format == (kind == TypeKind::kSigned  ? kSigned
                                                         : kind == TypeKind::kFloat ? kIeee
                                                                                    : kComplex)))
      return type;
  }
  return Error(ErrorReason::kUnsupportedType,
               "its samples of %d bits, in TIFF's format %d, are not read", bits, sample_format);
}

std::optional<ByteRange> Page::PlainRange() const {
  const absl::StatusOr<DataType> type = coding.Type();
  if (!type.ok() || coding.bits != int64_t{8} * ByteWidth(*type) ||
      coding.compression != Coding::kNone || coding.predictor != 1 || coding.is_tiled ||
      coding.is_subsampled || coding.fill_order != 1)
    return std::nullopt;
  const int64_t row_bytes = coding.width * coding.interleaved() * ByteWidth(*type);
  ByteRange all{segments.front().begin, segments.front().begin};
  for (int64_t row = 0; const ByteRange strip : segments) {
    const int64_t rows = std::min(coding.segment_height, coding.height - row);
    if (strip.begin != all.end || strip.size() < rows * row_bytes) return std::nullopt;
    all.end += rows * row_bytes;
    row = (row + rows) % coding.height;
  }
  return all;
}

absl::Status Pages::ReadUpTo(size_t count) {
  while (chain_.size() < count && next_ != 0) {
    TS_ASSIGN_OR_RETURN(Page* const page, ReadPage(next_, next_));
    if (page == nullptr) continue;
    chain_.push_back(page);
    TS_ASSIGN_OR_RETURN(const auto offsets, page->directory.Integers(Tag::kSubdirectories));
    for (int64_t offset : offsets) {
      if (offset == 0) continue;
      TS_ASSIGN_OR_RETURN(const Page* child, ReadPage(offset, offset));
      if (child != nullptr) page->children.push_back(child);
    }
  }
  return absl::OkStatus();
}

// Returns null for a directory without an image. One that comes again ends its chain.
absl::StatusOr<Page*> Pages::ReadPage(int64_t offset, int64_t& next) {
  next = 0;
  if (!seen_.insert(offset).second) return nullptr;
  TS_RETURN_IF_ERROR(header_.file->Reserve(sizeof(Page) + 128));
  TS_ASSIGN_OR_RETURN(Directory directory, Directory::Read(header_, offset));
  next = directory.next();
  if (!directory.Has(Tag::kWidth) && !directory.Has(Tag::kHeight)) return nullptr;
  TS_ASSIGN_OR_RETURN(const Coding coding, CodingOf(directory));
  TS_ASSIGN_OR_RETURN(auto segments, SegmentsOf(directory, coding, *header_.file));
  TS_ASSIGN_OR_RETURN(const int64_t kind, directory.Integer(Tag::kSubfileType, 0));
  return &all_.emplace_back(Page{std::move(directory), coding, std::move(segments), kind % 2 == 1});
}

}  // namespace tensorslice::format::tiff
