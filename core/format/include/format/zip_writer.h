#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace tensorslice::format {

// Gives the framing of a zip64 archive of stored members, so that it can be written in one pass.
// Each call returns what comes next in the file, and the caller writes the members' own bytes.
class ZipWriter {
 public:
  std::string BeginMember(std::string_view path);
  void NoteBytes(std::span<const std::byte> bytes);
  std::string EndMember();
  std::string Finish();

 private:
  // Returns the fields that a member's own header and the directory's have in common.
  std::string SharedFields(size_t extra_bytes) const;

  std::string path_;  // The present member's path, start, size and checksum.
  uint64_t start_ = 0;
  uint64_t bytes_ = 0;
  uint32_t crc_ = 0;

  uint64_t offset_ = 0;
  uint64_t members_ = 0;
  std::string directory_;
};

}  // namespace tensorslice::format
