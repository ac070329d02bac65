// Zip archives, zip64 included. Zip libraries hide where a member's data lies, which is what lets a
// stored member be mapped, and cannot be told how much memory they may take.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "format/stored_tensor.h"

namespace tensorslice::format {

// What an archive's directory says of a member.
struct ZipEntry {
  int64_t header_offset = 0;
  int64_t stored_bytes = 0;
  int64_t bytes = 0;
  uint32_t crc = 0;
  uint16_t method = 0;
  bool is_encrypted = false;
};

// Maps the members' paths to their entries. Of two with one path, the later counts.
using ZipDirectory = std::map<std::string, ZipEntry, std::less<>>;

bool LooksLikeZip(std::string_view start);

absl::StatusOr<ZipDirectory> ReadZipDirectory(const HeaderSource& archive);

// Says that all members are about to be located.
void AnticipateMembers(const HeaderSource& archive, const ZipDirectory& directory);

// Reads the member's own header. Fails unless the member is stored or deflated.
absl::StatusOr<ZipMember> LocateMember(const HeaderSource& archive, const ZipEntry& entry);

// Returns the member as a file, which is best read in order. `archive` must outlive that file.
HeaderSource OpenMember(const HeaderSource& archive, const ZipMember& member);

// Returns `tensor`, whose offset counts within `member`, as a tensor of the member's archive.
StoredTensor WithinMember(StoredTensor tensor, const ZipMember& member);

// Does the same for a member whose checksum means nothing unless it is deflated. torch.load checks
// none, and torch.save may write none.
StoredTensor WithinUncheckedMember(StoredTensor tensor, const ZipMember& member);

}  // namespace tensorslice::format
