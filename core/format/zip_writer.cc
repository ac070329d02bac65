#include "format/zip_writer.h"

#include <isa-l/crc.h>

#include <initializer_list>
#include <utility>

#include "field_reader.h"

namespace tensorslice::format {
namespace {

constexpr uint64_t kVersionOfZip64 = 45;
constexpr uint64_t kSeeZip64 = UINT32_MAX;

// Each field is a value and its width.
std::string Fields(std::initializer_list<std::pair<uint64_t, size_t>> fields) {
  std::string bytes;
  for (const auto& [value, width] : fields) bytes += EncodeLittleEndian(value, width);
  return bytes;
}

}  // namespace

std::string ZipWriter::SharedFields(size_t extra_bytes) const {
  constexpr uint64_t kUtf8WithTrailer = 0x0808;
  constexpr uint64_t kStartOf1980 = 0x00210000;
  return Fields({{kVersionOfZip64, 2},
                 {kUtf8WithTrailer, 2},
                 {0, 2},
                 {kStartOf1980, 4},
                 {crc_, 4},
                 {kSeeZip64, 4},
                 {kSeeZip64, 4},
                 {path_.size(), 2},
                 {extra_bytes, 2}});
}

std::string ZipWriter::BeginMember(std::string_view path) {
  path_ = path;
  start_ = offset_;
  bytes_ = crc_ = 0;
  const std::string extra = Fields({{1, 2}, {16, 2}, {0, 8}, {0, 8}});
  std::string header = "PK\3\4" + SharedFields(extra.size()) + path_ + extra;
  offset_ += header.size();
  return header;
}

void ZipWriter::NoteBytes(std::span<const std::byte> bytes) {
  crc_ = crc32_gzip_refl(crc_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  bytes_ += bytes.size();
}

std::string ZipWriter::EndMember() {
  const std::string extra = Fields({{1, 2}, {24, 2}, {bytes_, 8}, {bytes_, 8}, {start_, 8}});
  directory_ += "PK\1\2" + Fields({{kVersionOfZip64, 2}}) + SharedFields(extra.size()) +
                Fields({{0, 6}, {0, 4}, {kSeeZip64, 4}}) + path_ + extra;
  ++members_;
  std::string trailer = "PK\7\10" + Fields({{crc_, 4}, {bytes_, 8}, {bytes_, 8}});
  offset_ += bytes_ + trailer.size();
  return trailer;
}

// The directory is followed by its zip64 record, the way to that, and the classic record.
std::string ZipWriter::Finish() {
  const uint64_t size = directory_.size();
  return directory_ + "PK\6\6" +
         Fields({{44, 8},
                 {kVersionOfZip64, 2},
                 {kVersionOfZip64, 2},
                 {0, 8},
                 {members_, 8},
                 {members_, 8},
                 {size, 8},
                 {offset_, 8}}) +
         "PK\6\7" + Fields({{0, 4}, {offset_ + size, 8}, {1, 4}}) + "PK\5\6" +
         Fields({{0, 4}, {kSeeZip64, 4}, {kSeeZip64, 4}, {kSeeZip64, 4}, {0, 2}});
}

}  // namespace tensorslice::format
