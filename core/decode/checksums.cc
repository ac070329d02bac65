#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>

#include <algorithm>
#include <cstring>

#include "steps.h"
#include "tensorslice/error.h"

namespace tensorslice::decode {
namespace {

// HDF5's kind, over big-endian words. A sum is 0 only if all of them are.
uint32_t Fletcher32(std::span<const uint8_t> bytes) {
  const auto reduce = [](uint64_t sum) { return sum == 0 ? 0 : (sum - 1) % UINT16_MAX + 1; };
  uint64_t low = 0;
  uint64_t high = 0;
  for (size_t i = 0; i < bytes.size(); i += 2) {
    low += bytes[i] << 8U | (i + 1 < bytes.size() ? bytes[i + 1] : 0);
    high += low;
    if (i % (1U << 20U) != 0) continue;
    low = reduce(low);
    high = reduce(high);
  }
  return reduce(high) << 16U | reduce(low);
}

uint32_t ChecksumOf(format::Codec::Kind kind, std::span<uint8_t> bytes) {
  using enum format::Codec::Kind;
  if (kind == kAdler32) return isal_adler32(1, bytes.data(), bytes.size());
  if (kind == kCrc32) return crc32_gzip_refl(0, bytes.data(), bytes.size());
  if (kind == kFletcher32) return Fletcher32(bytes);
  uint32_t crc = UINT32_MAX;
  for (size_t piece = 0; !bytes.empty(); bytes = bytes.subspan(piece)) {
    piece = std::min<size_t>(bytes.size(), 1U << 30U);
    crc = crc32_iscsi(bytes.data(), static_cast<int>(piece), crc);
  }
  return ~crc;
}

}  // namespace

absl::StatusOr<std::span<std::byte>> StripChecksum(const format::Codec& codec,
                                                   std::span<std::byte> in) {
  uint32_t stored = 0;
  if (in.size() < sizeof(stored)) return Error(ErrorReason::kDamagedFile, "it is cut short");
  const size_t bytes = in.size() - sizeof(stored);
  const std::span<std::byte> covered = codec.checksum_is_first ? in.last(bytes) : in.first(bytes);
  std::memcpy(&stored, &in[codec.checksum_is_first ? 0 : bytes], sizeof(stored));
  if (stored == ChecksumOf(codec.kind, {reinterpret_cast<uint8_t*>(covered.data()), bytes}))
    return covered;
  return Error(ErrorReason::kDamagedFile, "its checksum is wrong");
}

}  // namespace tensorslice::decode
