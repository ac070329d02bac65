#include "format/zip.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "field_reader.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::format {
namespace {

constexpr std::string_view kMemberMark = "PK\3\4";
constexpr std::string_view kEntryMark = "PK\1\2";
constexpr std::string_view kEndMark = "PK\5\6";
constexpr std::string_view kEnd64Mark = "PK\6\6";
constexpr std::string_view kLocatorMark = "PK\6\7";

constexpr int64_t kMemberHeaderBytes = 30;
constexpr int64_t kEntryBytes = 46;
constexpr int64_t kEndBytes = 22;
constexpr int64_t kEnd64Bytes = 56;
constexpr int64_t kLocatorBytes = 20;

constexpr uint16_t kStored = 0;
constexpr uint16_t kDeflated = 8;

absl::Status DamagedZip(std::string_view problem) {
  return Error(ErrorReason::kDamagedFile, "the zip archive is damaged: %s", problem);
}

// A field of eight bytes may come out negative, which every check of bounds refuses.
int64_t FieldAt(std::string_view record, size_t offset, size_t bytes) {
  return static_cast<int64_t>(DecodeLittleEndian(record.substr(offset, bytes)));
}

// Returns the offset and the size of the directory. A comment may follow the archive's last record.
absl::StatusOr<std::pair<int64_t, int64_t>> FindDirectory(const HeaderSource& archive) {
  std::string tail;
  size_t at = std::string::npos;
  for (const int64_t comment_bytes : {0, UINT16_MAX}) {
    const int64_t bytes = std::min(archive.size(), kLocatorBytes + kEndBytes + comment_bytes);
    if (at == kLocatorBytes || bytes < kEndBytes) break;
    TS_ASSIGN_OR_RETURN(tail, archive.Read(archive.size() - bytes, bytes));
    at = tail.rfind(kEndMark, bytes - kEndBytes);
  }
  if (at == std::string::npos) return DamagedZip("it has no directory, as when it is cut short");
  if (at < kLocatorBytes || !tail.substr(at - kLocatorBytes).starts_with(kLocatorMark))
    return std::pair(FieldAt(tail, at + 16, 4), FieldAt(tail, at + 12, 4));
  TS_ASSIGN_OR_RETURN(const std::string end,
                      archive.Read(FieldAt(tail, at - kLocatorBytes + 8, 8), kEnd64Bytes));
  if (!end.starts_with(kEnd64Mark)) return DamagedZip("its zip64 record is missing");
  return std::pair(FieldAt(end, 48, 8), FieldAt(end, 40, 8));
}

// Each field that is all ones has its real value in the extra field for zip64.
void Widen(ZipEntry& entry, std::string_view extras) {
  while (extras.size() >= 4) {
    std::string_view values = extras.substr(4, FieldAt(extras, 2, 2));
    const bool is_zip64 = FieldAt(extras, 0, 2) == 1;
    extras.remove_prefix(4 + values.size());
    for (int64_t* field : {&entry.bytes, &entry.stored_bytes, &entry.header_offset}) {
      if (!is_zip64 || *field != UINT32_MAX || values.size() < 8) continue;
      *field = FieldAt(values, 0, 8);
      values.remove_prefix(8);
    }
  }
}

}  // namespace

bool LooksLikeZip(std::string_view start) {
  return start.starts_with(kMemberMark) || start.starts_with(kEndMark);
}

absl::StatusOr<ZipDirectory> ReadZipDirectory(const HeaderSource& archive) {
  TS_ASSIGN_OR_RETURN(const auto place, FindDirectory(archive));
  const auto [offset, bytes] = place;
  TS_RETURN_IF_ERROR(archive.Require(offset, bytes));
  ZipDirectory directory;
  int64_t unclaimed_bytes = offset;
  for (FieldReader fields(archive, offset); fields.position() < offset + bytes;) {
    TS_ASSIGN_OR_RETURN(const std::string_view fixed, fields.Take(kEntryBytes));
    if (!fixed.starts_with(kEntryMark)) return DamagedZip("its directory has a stray entry");
    ZipEntry entry{.header_offset = FieldAt(fixed, 42, 4),
                   .stored_bytes = FieldAt(fixed, 20, 4),
                   .bytes = FieldAt(fixed, 24, 4),
                   .crc = static_cast<uint32_t>(FieldAt(fixed, 16, 4)),
                   .method = static_cast<uint16_t>(FieldAt(fixed, 10, 2)),
                   .is_encrypted = (FieldAt(fixed, 8, 2) & 1) != 0};
    const int64_t path_bytes = FieldAt(fixed, 28, 2);
    const int64_t extra_bytes = FieldAt(fixed, 30, 2);
    TS_ASSIGN_OR_RETURN(const std::string_view rest,
                        fields.Take(path_bytes + extra_bytes + FieldAt(fixed, 32, 2)));
    Widen(entry, rest.substr(path_bytes, extra_bytes));
    // Members that share their bytes are how a small archive claims to hold a great deal.
    if (entry.stored_bytes < 0 || entry.stored_bytes > unclaimed_bytes - kMemberHeaderBytes)
      return DamagedZip("its members overlap, or lie outside it");
    unclaimed_bytes -= kMemberHeaderBytes + entry.stored_bytes;
    TS_RETURN_IF_ERROR(archive.Reserve(sizeof(ZipDirectory::value_type) + 64 + path_bytes));
    directory.insert_or_assign(std::string(rest.substr(0, path_bytes)), entry);
  }
  return directory;
}

void AnticipateMembers(const HeaderSource& archive, const ZipDirectory& directory) {
  std::vector<int64_t> offsets;
  for (const auto& [path, entry] : directory) offsets.push_back(entry.header_offset);
  archive.Anticipate(offsets);
}

absl::StatusOr<ZipMember> LocateMember(const HeaderSource& archive, const ZipEntry& entry) {
  if (entry.is_encrypted) return Error(ErrorReason::kUnsupportedType, "it is encrypted");
  if (entry.method != kStored && entry.method != kDeflated) {
    return Error(ErrorReason::kUnsupportedType,
                 "it is compressed by zip's method %d, and only deflate is read", entry.method);
  }
  const bool is_deflated = entry.method == kDeflated;
  if (is_deflated ? entry.bytes < 0 || entry.bytes / kMaxDeflateRatio > entry.stored_bytes
                  : entry.bytes != entry.stored_bytes) {
    return Error(ErrorReason::kDamagedFile,
                 "it claims %d bytes, which its %d in the archive cannot hold",
                 static_cast<uint64_t>(entry.bytes), entry.stored_bytes);
  }
  TS_ASSIGN_OR_RETURN(const std::string header,
                      archive.Read(entry.header_offset, kMemberHeaderBytes));
  if (!header.starts_with(kMemberMark))
    return DamagedZip("a member is not where its directory says");
  // These lengths are not the directory's: writers pad the extra field to align the data.
  const int64_t offset =
      entry.header_offset + kMemberHeaderBytes + FieldAt(header, 26, 2) + FieldAt(header, 28, 2);
  TS_RETURN_IF_ERROR(archive.Require(offset, entry.stored_bytes));
  return ZipMember{offset, entry.stored_bytes, entry.bytes, entry.crc, is_deflated};
}

HeaderSource OpenMember(const HeaderSource& archive, const ZipMember& member) {
  const auto reserve = [&archive](int64_t bytes) { return archive.Reserve(bytes); };
  const auto read = [&archive, member, kept = std::make_shared<std::optional<Inflater>>()](
                        int64_t offset, std::span<std::byte> out) -> absl::Status {
    if (!member.is_deflated || out.empty())
      return archive.ReadInto(member.offset + (out.empty() ? 0 : offset), out);
    Inflater inflater =
        *kept && (*kept)->position() <= offset ? std::move(**kept) : Inflater(member);
    kept->reset();
    for (std::vector<std::byte> skipped; inflater.position() < offset;) {
      skipped.resize(std::min<int64_t>(offset - inflater.position(), 64 << 10));
      TS_RETURN_IF_ERROR(inflater.Read(archive, skipped));
    }
    TS_RETURN_IF_ERROR(inflater.Read(archive, out));
    *kept = std::move(inflater);
    return absl::OkStatus();
  };
  return {member.bytes, read, reserve};
}

StoredTensor WithinMember(StoredTensor tensor, const ZipMember& member) {
  Packing packing = tensor.packing ? *tensor.packing : Packing();
  packing.member = member;
  tensor.packing = std::make_shared<const Packing>(std::move(packing));
  return tensor;
}

StoredTensor WithinUncheckedMember(StoredTensor tensor, const ZipMember& member) {
  if (member.is_deflated) return WithinMember(std::move(tensor), member);
  tensor.byte_offset += member.offset;
  return tensor;
}

}  // namespace tensorslice::format
