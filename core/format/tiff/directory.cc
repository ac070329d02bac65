#include "tiff/directory.h"

#include <algorithm>
#include <utility>

#include "field_reader.h"
#include "format/readers.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::format {

bool LooksLikeTiff(std::string_view start) {
  using namespace std::string_view_literals;
  return start.starts_with("II*\0"sv) || start.starts_with("MM\0*"sv) ||
         start.starts_with("II+\0\10\0"sv) || start.starts_with("MM\0+\0\10"sv);
}

namespace tiff {
namespace {

enum ValueType : uint8_t {
  kByte = 1,
  kAscii = 2,
  kShort = 3,
  kLong = 4,
  kRational = 5,
  kUndefined = 7,
  kSignedShort = 8,
  kSignedLong = 9,
  kFloat = 11,
  kDouble = 12,
  kOffset = 13,
  kLong8 = 16,
  kSignedLong8 = 17,
  kOffset8 = 18,
};

// Returns 0 for what is no integer.
int64_t IntegerWidthOf(uint16_t type) {
  if (type == kByte) return 1;
  if (type == kShort || type == kSignedShort) return 2;
  if (type == kLong || type == kSignedLong || type == kOffset) return 4;
  return type >= kLong8 && type <= kOffset8 ? 8 : 0;
}

}  // namespace

absl::Status Damaged(std::string_view problem) {
  return Error(ErrorReason::kDamagedFile, "the TIFF file is damaged: %s", problem);
}

absl::StatusOr<Header> Header::Read(const HeaderSource& file) {
  TS_ASSIGN_OR_RETURN(const std::string start, file.ReadStart());
  if (!LooksLikeTiff(start))
    return Error(ErrorReason::kUnsupportedFormat, "it is no TIFF: it starts with %s",
                 Quote(start.substr(0, 8)));
  const bool is_big = start[2] == '+' || start[3] == '+';
  Header header{&file, start[0] == 'I' ? std::endian::little : std::endian::big, is_big ? 8U : 4U};
  TS_RETURN_IF_ERROR(file.Require(0, 2 * header.offset_bytes));
  std::string_view rest = std::string_view(start).substr(header.offset_bytes);
  header.first_directory = static_cast<int64_t>(header.TakeNumber(rest, header.offset_bytes));
  return header;
}

uint64_t Header::TakeNumber(std::string_view& text, size_t bytes) const {
  const uint64_t number = DecodeLittleEndian(text.substr(0, bytes));
  text.remove_prefix(bytes);
  return byte_order == std::endian::little ? number : __builtin_bswap64(number) >> (64 - 8 * bytes);
}

absl::StatusOr<Directory> Directory::Read(const Header& header, int64_t offset) {
  constexpr uint64_t kMaxTags = 4096;
  const HeaderSource& file = *header.file;
  const auto wide = static_cast<int64_t>(header.offset_bytes);
  const int64_t count_bytes = wide == 8 ? 8 : 2;
  if (offset < 2 * wide) return Damaged("a directory is missing");
  TS_ASSIGN_OR_RETURN(std::string bytes, file.Read(offset, count_bytes));
  std::string_view rest = bytes;
  const uint64_t count = header.TakeNumber(rest, count_bytes);
  if (count > kMaxTags) return Damaged("a directory has too many tags");
  TS_RETURN_IF_ERROR(file.Reserve(static_cast<int64_t>(sizeof(Directory) + count * sizeof(Entry))));
  TS_ASSIGN_OR_RETURN(
      bytes, file.Read(offset + count_bytes, static_cast<int64_t>(count) * (4 + 2 * wide) + wide));
  rest = bytes;
  Directory directory(header);
  directory.entries_.resize(count);
  for (Entry& entry : directory.entries_) {
    entry.tag = static_cast<Tag>(header.TakeNumber(rest, 2));
    entry.type = header.TakeNumber(rest, 2);
    entry.count = static_cast<int64_t>(header.TakeNumber(rest, wide));
    entry.field = std::exchange(rest, rest.substr(wide)).substr(0, wide);
  }
  directory.next_ = static_cast<int64_t>(header.TakeNumber(rest, wide));
  return directory;
}

const Directory::Entry* Directory::Find(Tag tag) const {
  const auto found = std::ranges::find(entries_, tag, &Entry::tag);
  return found != entries_.end() ? &*found : nullptr;
}

absl::StatusOr<std::string> Directory::ValuesOf(const Entry& entry, int64_t width) const {
  const int64_t bytes = CheckedMultiply(entry.count, width).value_or(INT64_MAX);
  if (bytes >= 0 && bytes <= std::ssize(entry.field)) return entry.field.substr(0, bytes);
  std::string_view field = entry.field;
  const auto offset = static_cast<int64_t>(header_.TakeNumber(field, field.size()));
  TS_RETURN_IF_ERROR(header_.file->Require(offset, bytes));
  TS_RETURN_IF_ERROR(header_.file->Reserve(bytes));
  return header_.file->Read(offset, bytes);
}

absl::StatusOr<std::vector<int64_t>> Directory::Integers(Tag tag) const {
  const Entry* entry = Find(tag);
  const int64_t width = entry != nullptr ? IntegerWidthOf(entry->type) : 0;
  if (width == 0) return std::vector<int64_t>();
  TS_ASSIGN_OR_RETURN(const std::string bytes, ValuesOf(*entry, width));
  if (entry->count > 1) TS_RETURN_IF_ERROR(header_.file->Reserve(entry->count * sizeof(int64_t)));
  std::vector<int64_t> values(entry->count);
  std::string_view rest = bytes;
  for (int64_t& value : values) value = static_cast<int64_t>(header_.TakeNumber(rest, width));
  return values;
}

absl::StatusOr<int64_t> Directory::Integer(Tag tag, int64_t otherwise) const {
  TS_ASSIGN_OR_RETURN(const std::vector<int64_t> values, Integers(tag));
  return values.empty() ? otherwise : values.front();
}

absl::StatusOr<std::vector<double>> Directory::Reals(Tag tag) const {
  const Entry* entry = Find(tag);
  std::vector<double> values;
  if (entry == nullptr ||
      (entry->type != kRational && entry->type != kFloat && entry->type != kDouble))
    return values;
  TS_ASSIGN_OR_RETURN(const std::string bytes, ValuesOf(*entry, entry->type == kFloat ? 4 : 8));
  TS_RETURN_IF_ERROR(header_.file->Reserve(entry->count * sizeof(double)));
  values.resize(entry->count);
  std::string_view rest = bytes;
  for (double& value : values) {
    if (entry->type == kDouble) {
      value = std::bit_cast<double>(header_.TakeNumber(rest, 8));
      continue;
    }
    const auto word = static_cast<uint32_t>(header_.TakeNumber(rest, 4));
    value = entry->type == kFloat ? std::bit_cast<float>(word)
                                  : word / static_cast<double>(header_.TakeNumber(rest, 4));
  }
  return values;
}

absl::StatusOr<std::string> Directory::Bytes(Tag tag) const {
  const Entry* entry = Find(tag);
  if (entry == nullptr ||
      (entry->type != kByte && entry->type != kAscii && entry->type != kUndefined))
    return "";
  return ValuesOf(*entry, 1);
}

absl::StatusOr<std::string> Directory::Text(Tag tag) const {
  TS_ASSIGN_OR_RETURN(std::string text, Bytes(tag));
  text.resize(std::min(text.find('\0'), text.size()));
  return text;
}

}  // namespace tiff
}  // namespace tensorslice::format
